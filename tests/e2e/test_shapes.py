"""However a compiler shapes a function, and wherever that puts its probes, the trace is exact."""

import re
import subprocess

import abi
from harness import TraceTest, representative
from puppet import OUT
from settings import GUEST, STANDIN, TRACER

# An old kernel under emulation takes seconds for each library.
LIBRARIES = sorted((STANDIN / "shapes").glob("*.so"))[:: 7 if GUEST else 1]
BAD_MODULE, NO_MEMORY, NO_SIZE = 3, 6, 8
BAD_REQUESTS = (5, 255, BAD_MODULE), (1 << 41, 7, NO_MEMORY), (0, 7, NO_SIZE)


class Shapes(TraceTest):
    @representative
    def test_every_way_through_every_shape(self):
        puppet = self.puppet_with(*LIBRARIES)
        tracer = self.attach(puppet)
        expected = []
        for number, library in enumerate(LIBRARIES):
            alloc, free = f"alloc_{library.stem}", f"free_{library.stem}"
            for size in 1000 + 2 * number, 1001 + 2 * number:
                address = puppet.call(alloc, OUT, size, abi.flag(device=1))
                self.assertEqual(address, size << 12)
                self.assertEqual(puppet.status(free, address + 1), BAD_MODULE)
                puppet.call(free, address)
                expected += [
                    ("MALLOC", 1, size, None),
                    ("FREE_FAILED", None, None, BAD_MODULE),
                    ("FREE", 1, size, None),
                ]
            for size, module, code in BAD_REQUESTS:
                self.assertEqual(puppet.status(alloc, OUT, size, abi.flag(module=module)), code)
                expected.append(("MALLOC_FAILED", 0, size, code))

        trace = tracer.stop()
        self.assertEqual(
            [
                (e["event"], e["device"], e["attr"].get("size"), e["attr"].get("code"))
                for e in trace.events()
            ],
            expected,
        )
        stacks = [trace.stack(event) for event in trace.events(event="MALLOC")]
        self.assertEqual(len({str(stack["native"][1:]) for stack in stacks}), 1)
        self.assertFalse(any(stack["truncated"] for stack in stacks))

    def test_an_early_test_of_an_argument_takes_the_entry_probe(self):
        # In the other shapes, a compiler may overwrite a needed argument before the first branch.
        libraries = [path for path in LIBRARIES if path.name[0] in "125"]
        puppet = self.puppet_with(*libraries)
        plan = subprocess.check_output([TRACER, "doctor", "-p", str(puppet.pid)], text=True)
        probes = re.findall(r"shapes/(\S+)\n +probe halMemAlloc: (.*)", plan)
        self.assertEqual(len(probes), len(libraries))
        self.assertEqual([name for name, line in probes if "entry is single-stepped" in line], [])
