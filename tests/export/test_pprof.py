"""Profiles, as the real pprof reads them."""

import re
import subprocess

from scripted import BASE, HOSTILE, ExportTest, Script, native, python, sampled
from settings import TIMEOUT

EVAL = "_PyEval_EvalFrameDefault"


def serving(pid=100, base=BASE):
    script = Script(pid)
    natives = [native("halMemAlloc", 1), native("at::empty(long)", 2, file="empty.cpp", line=9)]
    natives += [native(EVAL, 3), native("PyObject_Call", 4), native(EVAL, 5), native("main", 6)]
    frames = [python("forward", 12), python("<module>", 40)]
    mixed = script.stack(natives, [frame | {"entry": True} for frame in frames])
    stripped = script.stack([native(None, 0xBEEF)], [python("load", 2)])
    script.free(20, script.malloc(10, base, 700, stack=mixed))
    script.malloc(30, base, 1000, stack=mixed)
    script.malloc(40, base + 4096, 24, stack=stripped, device=1)
    script.malloc(50, base, 512, "PTA", owner="PTA@kv_cache")
    return script


class Pprof(ExportTest):
    def pprof(self, *arguments):
        self.need("go")
        command = ["go", "tool", "pprof", *arguments]
        run = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)
        self.assertEqual((run.returncode, run.stderr), (0, ""))
        return run.stdout

    def cumulative(self, *arguments):
        text = self.pprof("-top", "-unit=B", "-nodefraction=0", *arguments)
        rows = re.findall(r"^ *\S+ +\S+% +\S+% +(-?\d+)B? +\S+% +(.*)$", text, re.M)
        return {name: int(value) for value, name in rows}

    def test_the_four_sample_types_have_exact_values(self):
        out = self.export("pprof", serving(), "heap.pb.gz")
        self.assertEqual(out.read_bytes()[:2], b"\x1f\x8b")
        for kind, hal, forward in [
            ("alloc_objects", 3, 2),
            ("alloc_space", 1724, 1700),
            ("inuse_objects", 2, 1),
            ("inuse_space", 1024, 1000),
        ]:
            values = self.cumulative(f"-sample_index={kind}", out)
            self.assertEqual((values["[HAL]"], values["forward"]), (hal, forward), kind)
        self.assertIn("Type: inuse_space", self.pprof("-top", out))

    def test_python_frames_take_the_place_of_the_interpreter(self):
        text = self.pprof("-traces", self.export("pprof", serving(), "heap.pb.gz"))
        paths = [
            [line[13:] for line in part.splitlines()[1:] if line[10:11] != ":"]
            for part in text.split("-----------+")[1:-1]
        ]
        expected = [
            [
                "halMemAlloc",
                "at::empty(long)",
                "forward",
                "PyObject_Call",
                "<module>",
                "main",
                "[HAL]",
            ],
            ["libmodel.so+0xbeef", "load", "[HAL]"],
            ["[PTA]"],
        ]
        self.assertCountEqual(paths, expected)

    def test_frames_keep_their_lines(self):
        values = self.cumulative("-lines", self.export("pprof", serving(), "heap.pb.gz"))
        self.assertEqual(values["forward /srv/serve.py:12"], 1000)
        self.assertEqual(values["at::empty(long) empty.cpp:9"], 1000)

    def test_labels_select_a_pool_device_or_owner(self):
        out = self.export("pprof", serving(), "heap.pb.gz")
        self.assertEqual(self.cumulative("-tagfocus=owner=kv_cache", out), {"[PTA]": 512})
        self.assertEqual(self.cumulative("-tagfocus=device=^1$", out)["[HAL]"], 24)
        self.assertNotIn("[PTA]", self.cumulative("-tagfocus=pool=HAL", out))
        self.assertIn("count bytes twice", self.pprof("-comments", out))

    def test_profiles_of_two_runs_merge_and_subtract(self):
        first = self.export("pprof", serving(), "first.pb.gz")
        later = serving(200, BASE * 2)
        later.malloc(60, BASE, 5, stack=1)
        second = self.export("pprof", later, "second.pb.gz")
        self.assertEqual(self.cumulative(first, second)["forward"], 2005)
        self.assertEqual(self.cumulative("-base", first, second)["forward"], 5)
        self.assertEqual(self.pprof("-raw", first, second).count(" halMemAlloc "), 1)

    def addresses(self, script):
        """Each sample's stack as Alloy sees it, and its bytes."""
        text = self.pprof("-raw", self.export("pprof", script, "heap.pb.gz"))
        address = dict(re.findall(r"^ +(\d+): (0x\w+)", text, re.M))
        samples = re.findall(r" (\d+): ([\d ]+)$", text.partition("\nLocations")[0], re.M)
        return {tuple(address[id] for id in ids.split()): int(size) for size, ids in samples}

    def test_addresses_alone_tell_stacks_apart_and_are_the_same_in_every_profile(self):
        frames = [python("a", 1), python("b", 1), python("a", 2), python("a", 1, "/b.py")]
        stacks: list[tuple[list, list]] = [([], [frame]) for frame in frames]
        stacks += [([native("f", module=name)], []) for name in ("/a.so", "/b.so")]
        found = []
        for order in (1, -1):
            script = Script()
            for size, stack in list(enumerate(stacks, 1))[::order]:
                script.malloc(1, BASE * size, size, stack=script.stack(*stack))
            found.append(self.addresses(script))
        self.assertEqual(sorted(found[0].values()), [1, 2, 3, 4, 5, 6])
        self.assertEqual(found[0], found[1])

    def test_a_pod_is_a_label(self):
        script, uid = serving(), "0f0e5c1a-7d52-4a3b-9c1e-2b6f8d4e7a90"
        cgroup = f"/kubepods-pod{uid.replace('-', '_')}.slice/cri-containerd-1.scope"
        script.add("process", pid=100, state="attached", cgroup=cgroup, time_ns=script.at(60))
        out = self.export("pprof", script, "heap.pb.gz")
        self.assertIn(f"pod_uid:[{uid}]", self.pprof("-raw", out))

    def test_a_block_in_doubt_is_not_in_use(self):
        script = serving()
        script.lose(60, 2)
        script.malloc(70, BASE, 9)
        out = self.export("pprof", script, "heap.pb.gz")
        self.assertEqual(self.cumulative(out), {"[HAL]": 9})
        self.assertIn("2 records were lost; 1536 bytes", self.pprof("-comments", out))

    def test_hostile_names_arrive_unchanged(self):
        script = Script()
        script.malloc(1, BASE, 1, stack=script.stack([native(name) for name in HOSTILE]))
        text = self.pprof("-raw", self.export("pprof", script, "heap.pb.gz"))
        self.assertEqual([name for name in HOSTILE if name not in text], [])

    def test_an_empty_trace_gives_a_valid_profile(self):
        self.assertIn("inuse_space", self.pprof("-raw", self.export("pprof", Script(), "e.pb.gz")))

    def test_a_sampled_trace_is_scaled_up(self):
        out = self.export("pprof", sampled(), "heap.pb.gz")
        self.assertIn("Total samples = 1582B", self.pprof("-top", "-unit=B", out))
