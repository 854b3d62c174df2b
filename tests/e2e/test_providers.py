"""ggml, torch-cpu, and which providers a process gets."""

import abi
from abi import ALLOC_CPU, FREE_CPU, MIB
from harness import C10, DRIVER, GGML, TraceTest, live, representative
from puppet import OUT
from traces import Block, Call

IMPOSSIBLE = 1 << 60


def alloc_buffer(puppet, size):
    kind = puppet.result("ggml_backend_cpu_buffer_type")
    return puppet.result("ggml_backend_buft_alloc_buffer", kind, size)


class Ggml(TraceTest):
    def test_buffers_by_handle(self):
        puppet = self.puppet_with(GGML)
        tracer = self.attach(puppet)
        kept, released = alloc_buffer(puppet, 524288), alloc_buffer(puppet, 1000)
        puppet.result("ggml_backend_buffer_free", released)
        puppet.result("ggml_backend_buffer_free", 0)

        trace = tracer.stop()
        self.assertEqual(
            trace.calls(),
            [
                Call("MALLOC", "GGML", "ggml_backend_buft_alloc_buffer", None, kept, 524288),
                Call("MALLOC", "GGML", "ggml_backend_buft_alloc_buffer", None, released, 1000),
                Call("FREE", "GGML", "ggml_backend_buffer_free", None, released, 1000),
            ],
        )
        self.assertEqual(trace.pools(), {("GGML", None): (2, 525288, 1, 524288)})

    def test_an_empty_buffer_is_no_block_and_no_event(self):
        puppet = self.puppet_with(GGML)
        tracer = self.attach(puppet)
        puppet.result("ggml_backend_buffer_free", alloc_buffer(puppet, 0))
        alloc_buffer(puppet, 0)

        trace = tracer.stop()
        self.assertEqual((trace.calls(), trace.blocks(), trace.pools()), ([], [], {}))

    def test_wrappers_and_mapped_files_are_not_allocations(self):
        puppet = self.puppet_with(GGML)
        tracer = self.attach(puppet)
        parts = [alloc_buffer(puppet, 1000), alloc_buffer(puppet, 2000)]
        self.assertEqual(alloc_buffer(puppet, IMPOSSIBLE), 0)
        wrapper = puppet.result("ggml_backend_multi_buffer_alloc_buffer", abi.words(*parts), 2)
        device = puppet.result("ggml_backend_dev_get", 0)
        mapped = puppet.result("ggml_backend_dev_buffer_from_host_ptr", device, b"\0", MIB, 64)
        puppet.result("ggml_backend_buffer_free", wrapper)

        self.assertEqual(
            tracer.stop().blocks(),
            [
                Block("GGML", None, parts[0], 1000, "freed"),
                Block("GGML", None, parts[1], 2000, "freed"),
                Block("GGML_MAPPED", None, mapped, MIB, "live"),
            ],
        )


class TorchCpu(TraceTest):
    def test_tensors_and_a_caught_out_of_memory_error(self):
        puppet = self.puppet_with(C10)
        tracer = self.attach(puppet)
        first = puppet.result(ALLOC_CPU, 4000)
        self.assertEqual(
            puppet.ask("call", ALLOC_CPU, IMPOSSIBLE),
            "caught DefaultCPUAllocator: can't allocate memory",
        )
        second = puppet.result(ALLOC_CPU, 12)
        puppet.result(FREE_CPU, first)
        puppet.result(FREE_CPU, puppet.result(ALLOC_CPU, 0))

        trace = tracer.stop()
        self.assertEqual(
            trace.calls(event="MALLOC") + trace.calls(event="FREE"),
            [
                Call("MALLOC", "TORCH_CPU", "c10::alloc_cpu", None, first, 4000),
                Call("MALLOC", "TORCH_CPU", "c10::alloc_cpu", None, second, 12),
                Call("FREE", "TORCH_CPU", "c10::free_cpu", None, first, 4000),
            ],
        )
        self.assertEqual(trace.pools(), {("TORCH_CPU", None): (2, 4012, 1, 12)})


class Selection(TraceTest):
    def check_selection(self, libraries, arguments, probes, types):
        puppet = self.puppet_with(*libraries)
        tracer = self.attach(puppet, *arguments)
        if DRIVER in libraries:
            puppet.alloc(1024)
        alloc_buffer(puppet, 2048)
        puppet.result(ALLOC_CPU, 4096)

        trace = tracer.stop()
        self.assertEqual([p["probes"] for p in trace.of_type("process")], [probes])
        self.assertEqual([block.event_type for block in trace.blocks()], types)

    def test_auto_takes_torch_cpu_beside_an_accelerator(self):
        self.check_selection(
            [DRIVER, GGML, C10], [], ["ascend", "ggml", "torch-cpu"], ["HAL", "GGML", "TORCH_CPU"]
        )

    def test_auto_takes_torch_cpu_elsewhere(self):
        self.check_selection([GGML, C10], [], ["ggml", "torch-cpu"], ["GGML", "TORCH_CPU"])

    def test_only_the_named_provider(self):
        self.check_selection(
            [DRIVER, GGML, C10], ["--probes", "torch-cpu"], ["torch-cpu"], ["TORCH_CPU"]
        )

    @representative
    def test_every_provider_in_one_process(self):
        puppet = self.puppet()
        puppet.do("load", GGML)
        puppet.do("load", C10)
        tracer = self.attach(puppet, "--probes", "ascend,ggml,torch-cpu")
        puppet.result("standin_fail_allocs", 1, abi.DRV_OUT_OF_MEMORY)
        device = puppet.call("aclrtMalloc", OUT, 1000, 0)
        self.assertEqual(puppet.status("aclrtMallocHost", OUT, abi.TOO_BIG), abi.RT_OUT_OF_MEMORY)
        handle = puppet.call("aclrtMallocPhysical", OUT, 2 * MIB, abi.acl_prop(device=1), 0)
        buffer = alloc_buffer(puppet, 524288)
        tensor = puppet.result(ALLOC_CPU, 4000)
        puppet.call("aclrtFreePhysical", handle)
        puppet.result("ggml_backend_buffer_free", buffer)
        puppet.result(FREE_CPU, tensor)

        trace = tracer.stop()
        self.assertEqual(
            trace.blocks(),
            [
                live(device, 1056),
                Block("HAL", 1, handle, 2 * MIB, "freed"),
                Block("GGML", None, buffer, 524288, "freed"),
                Block("TORCH_CPU", None, tensor, 4000, "freed"),
            ],
        )
        self.assertEqual(
            [(e["event"], e["name"]) for e in trace.events()],
            [
                ("MALLOC", "aclrtMalloc"),
                ("MALLOC_FAILED", "aclrtMallocHost"),
                ("MALLOC", "aclrtMallocPhysical"),
                ("MALLOC", "ggml_backend_buft_alloc_buffer"),
                ("MALLOC", "c10::alloc_cpu"),
                ("FREE", "aclrtFreePhysical"),
                ("FREE", "ggml_backend_buffer_free"),
                ("FREE", "c10::free_cpu"),
            ],
        )
        for block in trace.block_records():
            self.assertEqual(trace.functions(block)[-1], "_start")
