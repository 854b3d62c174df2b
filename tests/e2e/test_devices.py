"""Tensors get the driver's device numbers, however the program came by its own."""

import struct
from pathlib import Path

from abi import MIB, TOO_BIG, flag
from harness import DRIVER
from pools import TORCH_NPU, PoolTest, new_tensor, place
from puppet import OUT

VISIBLE = "ASCEND_RT_VISIBLE_DEVICES"


def set_process_title(puppet):
    """As setproctitle does, moves the environment to the heap and overwrites the original."""
    original = Path(f"/proc/{puppet.pid}/environ").read_bytes()
    copy = place(puppet, original)
    starts = [0] + [at + 1 for at, byte in enumerate(original[:-1]) if not byte]
    pointers = struct.pack(f"<{len(starts) + 1}Q", *(copy + at for at in starts), 0)
    environ = puppet.result("dlsym", 0, b"environ\0")
    puppet.result("memcpy", environ, struct.pack("<Q", place(puppet, pointers)), 8)
    start = int(Path(f"/proc/{puppet.pid}/stat").read_text().split()[-3])
    puppet.result("memset", start, 0, len(original))
    assert VISIBLE.encode() not in Path(f"/proc/{puppet.pid}/environ").read_bytes()


class VisibleDevices(PoolTest):
    def warm_target(self):
        """Its segment is older than the attach, so no driver block tells a tensor's device."""
        puppet = self.puppet_under({VISIBLE: "2,3"})
        set_process_title(puppet)
        puppet.do("load", DRIVER)
        puppet.do("load", TORCH_NPU)
        new_tensor(puppet, 1000, device=1)
        return puppet

    def test_after_setproctitle_the_oom_record_has_the_tensors(self):
        puppet = self.warm_target()
        tracer = self.attach(puppet)
        tensor = new_tensor(puppet, 2000, device=1)
        puppet.status("halMemAlloc", OUT, TOO_BIG, flag(device=3))

        trace = tracer.stop()
        self.assertEqual([(b.device, b.addr) for b in trace.blocks()], [(3, tensor)])
        largest = trace.of_type("event", event_type="OOM_TOP_ALLOC")
        self.assertEqual([event["ptr"] for event in largest], [hex(tensor)])

    def test_with_the_pools_probes_alone(self):
        self.environment["STANDIN_PROC_ROOT"] = str(self.directory)
        puppet = self.warm_target()
        tracer = self.attach(puppet, "--probes", "torch-npu", "--proc-root", self.directory)
        new_tensor(puppet, 2000, device=1)

        trace = tracer.stop()
        self.assertEqual([block.device for block in trace.blocks()], [3])
        (line,) = (s for s in trace.snapshots(name="stop", device=3) if "pool" not in s["attr"])
        self.assertGreaterEqual(line["attr"]["driver_total"], 2 * MIB)

    def test_a_variable_that_is_set_after_the_attach(self):
        puppet = self.puppet_with(TORCH_NPU)
        tracer = self.attach(puppet, "--probes", "torch-npu")
        puppet.call("setenv", f"{VISIBLE}\0".encode(), b"2,3\0", 1)
        new_tensor(puppet, 2000, device=0)
        self.assertEqual([block.device for block in tracer.stop().blocks()], [2])
