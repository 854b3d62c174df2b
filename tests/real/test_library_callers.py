"""The allocating functions of the real libc10 and libggml give their callers."""

from abi import ALLOC_CPU, FREE_CPU
from programs import environment
from test_callers import CallersTest


class RealLibraries(CallersTest):
    def test_c10(self):
        # It needs a newer C++ library than the system's.
        self.environment["LD_LIBRARY_PATH"] = str(environment() / "lib")
        puppet = self.puppet_with("libc10.so")
        tracer = self.attach(puppet)
        sizes = [64, 4000, 64 << 20] * 2
        addresses = [puppet.result(ALLOC_CPU, size) for size in sizes]
        for address in addresses:
            puppet.result(FREE_CPU, address)

        trace = tracer.stop()
        self.assertEqual(
            [(block.addr, block.size, block.state) for block in trace.blocks()],
            [(address, size, "freed") for address, size in zip(addresses, sizes, strict=True)],
        )
        self.check_callers(trace, trace.block_records(), r"libc10\.so")

    def test_ggml(self):
        libraries = [environment() / "lib" / name for name in ("libggml-base.so", "libggml-cpu.so")]
        puppet = self.puppet_with(*libraries)
        backend = puppet.result("ggml_backend_cpu_init")
        device = puppet.result("ggml_backend_get_device", backend)
        kind = puppet.result("ggml_backend_cpu_buffer_type")
        memory = puppet.result("valloc", 4096)
        tracer = self.attach(puppet)
        calls = [
            ("ggml_backend_buft_alloc_buffer", kind, 1024),
            ("ggml_backend_alloc_buffer", backend, 2048),
            ("ggml_backend_dev_buffer_from_host_ptr", device, memory, 4096),
        ] * 2
        expected = [(call[0], puppet.result(*call), call[-1]) for call in calls]

        trace = tracer.stop()
        self.assertEqual([(call.name, call.ptr, call.size) for call in trace.calls()], expected)
        # The block is counted further in, where the backend initialises its buffer.
        for event in trace.events():
            self.assertEqual(trace.functions(event)[0], "ggml_backend_buffer_init")
            self.check_puppet_frames(trace, event)
