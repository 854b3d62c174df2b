"""The page of `report --html` opens on the answer, and leads from there to the blocks."""

from answers import SECOND
from pages import NEVER_FREED, SUSPECT, PageTest
from scripted import BASE, MIB, Script, native
from served import SESSIONS, reading, server

NEXT_FRAMES = "main (serve.py:9)|generate (serve.py:41)|41 library frames"


class Answer(PageTest):
    def assert_on_the_first_screen(self, *selectors):
        for selector in selectors:
            self.assertLessEqual(self.browser.box(selector)["bottom"], 720, selector)

    def test_the_first_screen_says_what_the_report_says(self):
        self.show(server())
        report = self.report(server())
        self.assertEqual(self.text("#result, #conclusion"), f"leak|{report['conclusion']['text']}")
        facts = self.facts()
        self.assertEqual(facts["Allocated by"], "generate  /srv/serve.py:41")
        self.assertEqual(facts["Held by"], SESSIONS)
        rate = report["suspects"][0]["bytes_per_second"] / MIB
        self.assertRegex(facts["Size"], f"^60.00 MiB in 60 blocks, growing by {rate:.2f} MiB/s$")
        self.assertEqual(facts["Where"], "Device 0, PTA, pid 100")
        self.assert_on_the_first_screen("#chosen", "#flame div:last-child", "#usage-legend")

    def test_eight_devices_push_no_verdict_out_of_view(self):
        script = server()
        for device in range(8):
            for pool in "HAL", "PTA", "ATB":
                script.malloc(script.time, BASE - MIB, 512, pool, device=device)
        self.show(script)
        self.assert_on_the_first_screen("#result", "#chosen", ".suspect")

    def test_every_panel_zooms_to_a_small_leak_beside_the_weights(self):
        self.show(server())
        self.assertEqual(self.text("#flame div"), f"PTA|{NEXT_FRAMES}")
        self.assertEqual(self.text("#held"), "60.00 MiB in 60 blocks")
        self.assertEqual(self.pixel("#map", 0.9, 0.5), SUSPECT)
        self.assertNotEqual(self.pixel("#usage", 0.9, 0.6)[3], 0)
        expected = "Its traced blocks", "Its holder, as inspected", "Growth of driver total"
        self.assertEqual(self.browser.texts("#usage-legend > *")[:3], list(expected))
        self.browser.click("#only")
        self.assertEqual(self.text("#held"), "14.06 GiB in 61 blocks")
        self.assertEqual(self.pixel("#map", 0.9, 0.5), NEVER_FREED)
        self.assertEqual(
            self.tip("#usage", 0.999, 0.5)[1:],
            ["PTA: 14.06 GiB", "driver total: 14.06 GiB", "PTA reserved: 14.06 GiB"],
        )

    def test_search_counts_and_jumps_to_what_is_too_narrow_to_see(self):
        self.show(server())
        self.browser.click("#only")
        self.search("MAIN")
        self.assertEqual(self.text("#matches, .widened"), "1 of 2 found|main (serve.py:8)")
        self.browser.press("Enter")
        self.assertEqual(self.text("#matches, #flame div"), f"2 of 2 found|PTA|{NEXT_FRAMES}")
        self.search("x")
        self.assertEqual(self.text("#matches"), "No match")

    def test_search_looks_beyond_the_chosen_suspect(self):
        self.show(server())
        self.search("load")
        self.assertEqual(self.text("#matches, .widened"), "1 of 1 found|load (serve.py:3)")

    def test_the_flame_graph_by_holder_and_the_books(self):
        self.show(server())
        self.group_by("holder")
        self.assertEqual(self.text("#flame div"), "Device 0|server|SESSIONS[*]|past|PTA")
        self.assertEqual(self.text("#books strong"), "Device 0, pid 100: +59.00 MiB")
        self.assertEqual(self.text("#books .hint"), "PTA +59.00 MiB, 100% explained")

    def test_a_block_gives_the_users_frames_and_is_pinned_whole(self):
        self.show(server())
        tip = self.tip("#map", 0.999, 0.5)
        self.assertEqual(tip[3], "generate (serve.py:41)")
        self.assertRegex(tip[-1], r"^and 4\d more frames; click")
        self.browser.drag(*[self.point("#map", 0.999, 0.5)] * 2)
        copied = self.copied("#copy-stack")
        self.assertEqual(copied.splitlines()[:3], tip[:3])
        self.assertEqual(len(copied.partition("innermost first:\n")[2].splitlines()), 44)

    def test_a_tip_keeps_its_width_at_the_right_edge(self):
        self.show(server())
        self.addCleanup(self.browser.resize, 1280, 720)
        self.browser.resize(700, 720)
        self.browser.settle()
        self.tip("#map", 0.999, 0.5)
        box = self.browser.box("#tip")
        self.assertTrue(box["width"] > 200 and box["right"] <= 700, box)

    def test_the_answer_can_be_copied(self):
        self.show(server())
        lines = self.copied("#copy-answer").splitlines()
        self.assertEqual(lines[0], self.text("#conclusion"))
        self.assertIn(f"Held by: {SESSIONS}", lines)

    def test_the_blocks_never_freed_are_listed(self):
        self.show(server())
        self.browser.click("#only")
        self.browser.click("#unfreed-panel summary")
        self.assertEqual(
            self.browser.texts("#unfreed .clip")[:2],
            ["load (serve.py:3)", "generate (serve.py:41)"],
        )
        self.assertEqual(len(self.browser.texts("#unfreed button")), 61)
        self.browser.click("#unfreed button")
        self.assertRegex(self.text("#pinned"), "^14.00 GiB at 0x12c041200000")

    def test_without_stacks_a_suspect_is_its_owners_blocks(self):
        script = Script()
        script.malloc(1, BASE, 768 * MIB, owner="CANN@APP")
        for i in range(160):
            script.malloc((i + 1) * SECOND // 4, BASE + (768 + i) * MIB, MIB, owner="CANN@HCCL")
        self.show(script)
        self.assertEqual(self.facts()["Owner"], "CANN@HCCL")
        self.assertEqual(self.text("#held, #flame div"), "160.00 MiB in 160 blocks|HAL|CANN|HCCL")
        self.browser.click("#only")
        self.assertEqual([self.pixel("#map", 0.99, y) for y in (0.1, 0.5)], [SUSPECT, NEVER_FREED])

    def test_a_holder_without_traced_blocks_has_a_curve_and_a_flame_graph(self):
        script = Script()
        for i in range(1, 31):
            script.at(i * SECOND)
            reading(
                script,
                "holder",
                "NUMPY",
                path="app.frames[*]",
                kind="array",
                bytes=i * MIB,
                blocks=i,
            )
            reading(script, "total", bytes=(100 + i) * MIB)
            reading(script, "inspection")
        self.show(script)
        self.assertEqual(self.text("#flame div"), "Host|app|frames[*]|NUMPY")
        self.assertEqual(
            self.tip("#usage", 0.51, 0.5)[1:],
            ["Its holder, as inspected: 15.00 MiB", "Growth of RSS: 14.00 MiB"],
        )

    def test_a_function_that_allocates_by_name_is_still_the_title(self):
        script = Script()
        stack = script.stack([native(name) for name in ("aclrtMalloc", "AllocateKvCache", "main")])
        for i in range(60):
            script.malloc(i * SECOND + 1, BASE + i * MIB, MIB, stack=stack)
        self.show(script)
        self.assertEqual(self.text(".suspect strong"), "AllocateKvCache")

    def test_it_follows_a_dark_desktop_and_can_be_switched(self):
        dark = [{"name": "prefers-color-scheme", "value": "dark"}]
        self.browser.call("Emulation.setEmulatedMedia", features=dark)
        self.addCleanup(self.browser.call, "Emulation.setEmulatedMedia", features=[])
        self.show(server())
        ground = "getComputedStyle(e).backgroundColor"
        self.assertEqual(self.browser.each("body", ground), ["rgb(16, 21, 30)"])
        self.browser.click("#theme")
        self.assertEqual(self.browser.each("body", ground), ["rgb(243, 245, 249)"])

    def test_nothing_scrolls_sideways_at_850_pixels(self):
        self.addCleanup(self.browser.resize, 1280, 720)
        self.browser.resize(850, 720)
        self.show(server("x" * 500))
        self.assertEqual(self.browser.each("html", "e.scrollWidth"), [850])
