"""However a compiler shapes a function, and wherever that puts its probes, the trace is exact."""

import re
import subprocess
from pathlib import Path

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

    def plan_of(self, puppet):
        """What doctor says of each library's two functions."""
        plan = subprocess.check_output([TRACER, "doctor", "-p", str(puppet.pid)], text=True)
        found = re.findall(r"shapes/(\S+)\.so\n +probe halMemAlloc: (.*)\n +probe (.*)", plan)
        self.assertEqual(len(found), len(LIBRARIES))
        return {name: (alloc, free) for name, alloc, free in found}

    def test_an_early_test_of_an_argument_takes_the_entry_probe(self):
        plan = self.plan_of(self.puppet_with(*LIBRARIES))
        stepped = [name for name, (alloc, _) in plan.items() if "entry is single-stepped" in alloc]
        self.assertEqual(stepped, [])

    @representative
    def test_the_kernel_steps_nothing_that_doctor_does_not_name(self):
        puppet = self.puppet_with(*LIBRARIES)
        plan = self.plan_of(puppet)
        tracer = self.attach(puppet)

        def has_stepped():
            """The kernel maps this page for the first instruction that it steps."""
            return "[uprobes]" in Path(f"/proc/{puppet.pid}/maps").read_text()

        def make_pairs(names):
            for name in names:
                puppet.call(f"free_{name}", puppet.call(f"alloc_{name}", OUT, 1000, abi.flag()))

        cheap = [name for name, lines in plan.items() if "single-stepped" not in str(lines)]
        self.assertTrue(cheap)
        make_pairs(cheap)
        self.assertFalse(has_stepped())
        make_pairs(plan.keys() - cheap)
        self.assertEqual(has_stepped(), len(cheap) < len(plan))
        self.assertEqual(len(tracer.stop().events(event="FREE")), len(plan))
