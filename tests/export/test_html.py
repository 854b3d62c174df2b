"""The charts of `report --html`."""

from answers import SECOND
from browser import CTRL, SHIFT
from pages import EMPTY, FREED, NEVER_FREED, OOM, SUSPECT, UNKNOWN, PageTest
from scripted import BASE, HOSTILE, MIB, Script, native, python, sampled, two_workers
from workloads import growing_pool


def quarters():
    """On the map, the lower half is held throughout, and the upper half in the second quarter."""
    script = Script()
    weights = script.stack([native("halMemAlloc"), native("main")], [python("load", 2)])
    scratch = script.stack([native("halMemAlloc"), native("main")], [python("forward", 9)])
    script.malloc(1, BASE, 4 * MIB, stack=weights, owner="CANN@APP")
    script.malloc(2, BASE, 512, "PTA")
    script.malloc(3, BASE, 64, device=1)
    script.begin_range(SECOND, "step start", 1, step=1)
    block = script.malloc(SECOND, BASE + 4 * MIB, 4 * MIB, stack=scratch, owner="CANN@GE")
    script.free(2 * SECOND, block)
    script.event(3 * SECOND, "OOM_DETAIL", "OOM_TRIGGER", device=0, attr={"req_size": 8 * MIB})
    script.time = 4 * SECOND - 1000
    return script


def leaking(name, **options):
    script = Script(**options)
    stack = script.stack([native(name, module=name)], [python(name, 1, file=name)])
    for i in range(600):
        script.malloc(i * SECOND // 10 + 1, BASE + i * MIB, MIB, name, stack=stack, owner=name)
    return script


class Html(PageTest):
    def test_it_opens_on_the_peak_of_the_largest_pool(self):
        self.show(quarters())
        self.assertEqual(self.text("#source"), "worker (pid 100) on npu-07")
        self.assertEqual(self.text("#pools > *"), "Device 0|HAL8.00 MiB|PTA512 B|Device 1|HAL64 B")
        self.assertEqual(
            self.text("#figures dd"),
            "HAL|2 blocks|8.00 MiB|at 1.000 s|4.00 MiB|1 block|0 B|0 blocks|1|first at 3.000 s",
        )
        self.assertEqual(self.text("#moment, #held"), "Live at 1.000 s|8.00 MiB in 2 blocks")
        self.browser.click(".pool", 2)
        self.assertEqual(self.text("#held"), "64 B in 1 block")

    def test_the_curve_shows_usage_steps_and_ooms(self):
        self.show(quarters())
        self.assertEqual(self.tip("#usage", 0.4, 0.5)[1:], ["HAL: 8.00 MiB", "PTA: 512 B"])
        self.assertEqual(self.tip("#usage", 0.25, 0.5)[3:], ["pid 100: step 1 begins"])
        self.assertEqual(self.tip("#usage", 0.75, 0.5)[3:], ["pid 100: OOM asking for 8.00 MiB"])
        self.assertEqual(self.pixel("#usage", 0.75, 0.2), OOM)
        self.assertNotEqual(self.pixel("#usage", 0.4, 0.2), EMPTY)
        self.assertEqual(self.pixel("#usage", 0.6, 0.2), EMPTY)

    def test_the_map_places_and_describes_blocks(self):
        self.show(quarters())
        places = (0.4, 0.25), (0.6, 0.25), (0.9, 0.75)
        self.assertEqual([self.pixel("#map", *at) for at in places], [FREED, EMPTY, NEVER_FREED])
        expected = [
            "4.00 MiB at 0x12c041600000",
            "allocated at 1.000 s, freed after 1.000 s",
            "pid 100, CANN@GE",
            "forward (serve.py:9)",
        ]
        self.assertEqual(self.tip("#map", 0.4, 0.25)[:4], expected)

    def test_the_map_zooms_pans_and_resets(self):
        self.show(quarters())
        self.browser.drag(self.point("#map", 0.3, 0.1), self.point("#map", 0.45, 0.4))
        self.assertEqual(self.text("#in-view"), "1 block in view")
        self.assertEqual(self.pixel("#map", 0.9, 0.9), FREED)
        self.browser.drag(self.point("#map", 0.9, 0.5), self.point("#map", 0.1, 0.5), SHIFT)
        self.assertEqual(self.pixel("#map", 0.9, 0.9), EMPTY)
        self.browser.click("#reset")
        self.assertEqual(self.text("#in-view"), "2 blocks in view")
        wheel = {"deltaX": 0, "deltaY": -1500, "modifiers": CTRL}
        self.browser.mouse("mouseWheel", self.point("#map", 0.9, 0.9), **wheel)
        self.assertEqual(self.text("#in-view"), "1 block in view")

    def test_the_flame_graph_follows_the_chosen_moment(self):
        self.show(quarters())
        self.assertEqual(self.text("#flame .python"), "load (serve.py:2)|forward (serve.py:9)")
        self.assertEqual(self.browser.each("#flame .python", "e.style.width"), ["50%", "50%"])
        self.group_by("both")
        self.browser.click("#flame .python", 1)
        self.assertEqual(self.text("#flame div"), "HAL|forward (serve.py:9)|main|halMemAlloc")
        self.browser.drag(*[self.point("#usage", 0.6, 0.5)] * 2)
        self.assertEqual(self.text("#held"), "4.00 MiB in 1 block")
        self.assertEqual(self.text("#flame div"), "HAL|load (serve.py:2)|main|halMemAlloc")
        self.search("memalloc")
        self.assertEqual(self.text("#flame .found"), "halMemAlloc")
        for grouping, cells in ("owner", "HAL|CANN|APP"), ("native", "HAL|main|halMemAlloc"):
            self.group_by(grouping)
            self.assertEqual(self.text("#flame div"), cells)

    def test_an_exit_lowers_the_curve_but_frees_nothing(self):
        self.show(two_workers())
        self.assertEqual(self.text("#held"), "1.32 KiB in 3 blocks")
        self.assertEqual(self.tip("#usage", 0.5, 0.5)[1:], ["HAL: 7 B"])
        self.browser.click("#at-end")
        self.assertEqual(self.text("#moment, #held"), "Never freed|1.03 KiB in 3 blocks")

    def test_a_loss_is_announced_and_is_no_leak(self):
        script = Script()
        script.malloc(1, 0xFFFF_FFFF_FFFF_0001, 100)
        script.lose(1000, 4)
        self.show(script)
        self.assertRegex(self.text(".notice"), "^The trace lost 4 records")
        self.assertIn("|0 B|0 blocks|100 B|1 block|", self.text("#figures dd"))
        self.assertEqual(self.pixel("#map", 0.25, 0.5), UNKNOWN)
        self.assertEqual(self.tip("#map", 0.25, 0.5)[0], "100 B at 0xffffffffffff0001")

    def test_a_leak_is_chosen_at_the_start(self):
        self.show(leaking("remember"))
        self.assertEqual(
            self.text(".suspect[aria-pressed=true] :is(.verdict, strong)"), "leak|remember"
        )
        self.assertEqual(self.text("#moment, #held"), "Never freed|600.00 MiB in 600 blocks")
        self.assertEqual(self.pixel("#map", 0.9, 0.9), SUSPECT)

    def test_a_fragmented_pool_is_a_suspect(self):
        self.show(growing_pool(0))
        self.assertEqual(self.browser.texts(".suspect .verdict")[0], "fragmentation")
        self.assertRegex(self.facts()["Where"], "^Device 0, PTA")
        self.assertEqual(self.text("#usage-legend > *"), "HAL|PTA|PTA reserved")

    def test_failures_are_counted_whole_and_by_device(self):
        script = Script()
        script.malloc(1, BASE, 1)
        for time, device, suppressed in (2, None, 0), (3, 0, 0), (4, 1, 0), (5, 0, 40):
            attr = {"suppressed": suppressed}
            script.event(time, "OOM_DETAIL", "OOM_TRIGGER", device=device, attr=attr)
        self.show(script)
        self.assertEqual(self.browser.texts("#figures dd")[-2:], ["42", "first at 3 ns"])

    def test_hostile_names_stay_text(self):
        name = " ".join(HOSTILE)
        shown = (
            name.replace("\n", r"\u000a").replace("\x1b", r"\u001b").replace("\u202e", r"\u202e")
        )
        self.show(leaking(name, comm=name, host=name))
        self.assertEqual(self.tip("#map", 0.9, 0.9)[2], f"pid 100, {shown}")
        self.assertEqual(self.text("#source"), f"{shown} (pid 100) on {shown}")
        for selector in ".pool .clip", ".suspect strong", "#flame div:first-child":
            self.assertEqual(self.text(selector), shown)
        self.assertEqual(self.browser.each("img, script", "e.type"), ["module"])
        self.assertRegex(self.browser.evaluate("document.title"), " - memscope-bpf$")

    def test_a_trace_without_blocks_says_so(self):
        self.show(Script())
        self.assertEqual(self.text(".notice"), "This trace holds no blocks.")

    def test_a_sampled_trace_is_scaled_up_and_says_so(self):
        self.show(sampled())
        self.assertRegex(self.text(".notice"), "^The trace is sampled")
        self.assertEqual(self.text("#held, #in-view"), "1.54 KiB in 2 blocks|2 blocks in view")
        self.assertEqual(self.tip("#map", 0.5, 0.5)[0], "1000 B at 0x12c041200000")

    def test_a_native_suspect_is_named_after_its_caller_of_the_allocator(self):
        script = Script()
        stack = script.stack([native(name) for name in ("halMemAlloc", None, "rtMalloc", "serve")])
        for i in range(600):
            script.malloc(i * SECOND // 10 + 1, BASE + i * MIB, MIB, stack=stack)
        self.show(script)
        self.assertEqual(self.text(".suspect strong"), "serve")
        self.assertIn("innermost first:\nhalMemAlloc  /opt/libmodel.so\n", self.text("#pinned"))

    def test_a_long_list_of_suspects_comes_in_parts(self):
        script = Script()
        stacks = [script.stack([native(f"f{i}")]) for i in range(31)]
        for i in range(31 * 60):
            script.malloc(i * SECOND // 31 + 1, BASE + i * MIB, MIB, stack=stacks[i % 31])
        self.show(script)
        self.assertEqual(self.text("#more"), "Show more (1 left)")
        self.browser.each("#more", "e.click()")
        self.assertEqual(len(self.browser.texts(".suspect")), 31)

    def test_the_moment_outlasts_a_reset_a_widened_frame_and_another_device(self):
        self.show(quarters())
        self.browser.drag(*[self.point("#usage", 0.4, 0.5)] * 2)
        moment = self.text("#moment")
        self.assertRegex(moment, r"Live at 1\.[56]")
        self.browser.drag(self.point("#usage", 0.7, 0.5), self.point("#usage", 0.9, 0.5))
        self.assertEqual(self.text("#in-view"), "1 block in view")
        self.browser.double_click(self.point("#usage", 0.1, 0.5))
        self.assertEqual(self.text("#moment, #in-view"), f"{moment}|2 blocks in view")
        self.browser.click("#flame .python", 1)
        self.assertEqual(self.text("#moment, #flame div"), f"{moment}|HAL|forward (serve.py:9)")
        self.browser.click(".pool", 2)
        self.assertEqual(self.text("#usage-title, #moment"), f"Device 1: usage|{moment}")

        self.browser.press("Escape")
        self.assertEqual(self.text("#flame div"), "HAL|forward (serve.py:9)")
        self.browser.click("#back")
        self.assertEqual(len(self.browser.texts("#flame div")), 3)
        self.browser.press("Escape")
        self.assertEqual(self.text("#moment, #in-view"), f"{moment}|1 block in view")

    def test_every_chart_works_by_keyboard(self):
        self.show(quarters())
        self.focus("#usage")
        self.browser.press(*["ArrowRight"] * 15)
        self.assertEqual(self.text("#moment, #held"), "Live at 2.200 s|4.00 MiB in 1 block")
        self.browser.press("+", "+", "+", "+")
        self.assertEqual(self.text("#in-view"), "1 block in view")
        self.browser.press("ArrowLeft", "ArrowLeft", modifiers=SHIFT)
        self.assertEqual(self.text("#in-view"), "2 blocks in view")
        self.browser.press("0")
        self.browser.click("#at-peak")
        self.focus("#map")
        self.browser.press("ArrowUp", "ArrowUp")
        self.assertRegex(self.text("#pinned"), "^4.00 MiB at 0x12c041600000")
        self.browser.press("ArrowDown")
        self.assertRegex(self.text("#pinned"), "^4.00 MiB at 0x12c041200000")
        self.focus("#flame-box")
        self.browser.press("ArrowDown", "ArrowRight")
        self.assertRegex(self.text("#frame"), "^forward · 4.00 MiB in 1 block, 50.0%")
        self.browser.press("ArrowUp")
        self.assertEqual(self.text("#frame"), "")

    def test_a_native_frame_gives_its_bytes_by_line(self):
        script = Script()
        for line in 7, 30:
            stack = script.stack([native("serve", 16 + line, file="/src/serve.c", line=line)])
            script.malloc(line, BASE + line * 64 * MIB, line * MIB, stack=stack)
        self.show(script)
        box = self.browser.reveal("#flame .native")
        self.browser.mouse("mouseMoved", (box["x"] + 9, box["y"] + 9))
        self.assertEqual(
            self.browser.texts("#tip *")[2:],
            ["/src/serve.c:30: 30.00 MiB", "/src/serve.c:7: 7.00 MiB"],
        )

    def test_a_filter_is_noted_and_shifts_no_time(self):
        self.show(quarters(), "--from", "0.5", "--to", "3", "--device", "0,host")
        self.assertIn("only device 0, host; from 0.5 s; until 3 s", self.text(".notice"))
        self.assertEqual(self.text("#moment"), "Live at 1.000 s")
        self.assertRegex(self.tip("#usage", 0, 0.5)[0], "^500 ms")
