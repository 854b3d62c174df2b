"""The target survives, with right results, whatever happens to it or to the tracer."""

import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import abi
from abi import ALLOC_CPU
from harness import C10, DRIVER, TraceTest, freed, live, representative
from puppet import OUT
from settings import STANDIN, TIMEOUT, eventually, scaled
from tracer import Tracer
from traces import Call


def code_of(pid):
    """The bytes of every executable file mapping, as the process would run them."""
    code = {}
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            span, permissions, *_, path = line.split(maxsplit=5)
            if "x" in permissions and path.startswith("/"):
                start, end = (int(bound, 16) for bound in span.split("-"))
                memory.seek(start)
                code[span] = memory.read(end - start)
    return code


class ServerTest(TraceTest):
    def busy_server(self, pause_us):
        """It checks every result, and at the end its books against the driver's."""
        server = self.program(STANDIN / "v2/server", "-w", "-f", "-t", 4, "-k", 0, "-p", pause_us)
        server.send("start")
        return server

    def check_unharmed(self, server, original):
        eventually(lambda: code_of(server.pid) == original, "the probes to go")
        self.assertRegex(server.ask("stop"), r"\Adone \d+ 0 0\Z")
        self.assertEqual(server.finish(), 0)


class TracerDeath(ServerTest):
    def test_sigkill_at_each_stage(self):
        server = self.busy_server(100)
        original = code_of(server.pid)

        def starting(tracer):
            pass

        def attaching(tracer):
            eventually(lambda: code_of(server.pid) != original, "the first probe")

        def tracing(tracer):
            tracer.wait_for("event", event="FREE", count=100)
            self.assertTrue(code_of(server.pid) != original)

        def detaching(tracer):
            tracing(tracer)
            probed = code_of(server.pid)
            tracer.process.send_signal(signal.SIGINT)
            eventually(lambda: code_of(server.pid) != probed, "the first probe to go")

        # The two in between are a few milliseconds wide, so they get more tries.
        for reach in starting, tracing, *[attaching, detaching] * 6:
            tracer = self.launch_tracer("-p", server.pid)
            reach(tracer)
            tracer.process.kill()
            tracer.process.wait(TIMEOUT)
            eventually(lambda: code_of(server.pid) == original, f"no probe after {reach.__name__}")
        self.check_unharmed(server, original)

    def test_a_call_in_flight_outlives_the_tracer(self):
        puppet = self.puppet()
        for how in signal.SIGKILL, signal.SIGINT:
            tracer = self.attach(puppet)
            puppet.pause_in(abi.DRIVER_ALLOC, "aclrtMalloc", OUT, 1000, 0)
            tracer.process.send_signal(how)
            tracer.process.wait(TIMEOUT)
            puppet.call("aclrtFree", puppet.resume())

    def test_a_launched_command_outlives_the_tracer(self):
        tracer = self.tracer("--", STANDIN / "v2/puppet")
        puppet = self.stage.accept()
        tracer.process.kill()
        tracer.process.wait(TIMEOUT)
        puppet.churn(100, 64)
        puppet.call("aclrtMalloc", OUT, 1000, 0)


class Cycles(ServerTest):
    def cycle(self, server, count):
        for _ in range(count):
            tracer = Tracer(["-p", server.pid])
            try:
                tracer.wait_for("event", event="FREE", count=20)
                trace = tracer.stop()
            finally:
                tracer.close()
            # A block whose free went unseen would be unknown, or one more than the server can hold.
            self.assertEqual(trace.blocks(state="unknown"), [])
            self.assertLessEqual(len(trace.blocks(state="live")), 4 * 16)

    def test_200_attaches_under_load(self):
        # Most of a detach is waiting for the kernel, so several servers share the cycles.
        servers = [self.busy_server(10000) for _ in range(8)]
        originals = [code_of(server.pid) for server in servers]
        with ThreadPoolExecutor(len(servers)) as pool:
            list(pool.map(lambda server: self.cycle(server, scaled(200 // 8)), servers))
        for server, original in zip(servers, originals, strict=True):
            self.check_unharmed(server, original)

    def test_two_tracers_at_once(self):
        puppet = self.puppet()
        first, second = self.attach(puppet), self.attach(puppet)
        both = puppet.call("aclrtMalloc", OUT, 1000, 0)
        puppet.churn(500, 8192)
        early = first.stop()
        puppet.call("aclrtFree", both)
        late = second.stop()

        self.assertEqual(early.pools(), {("HAL", 0): (501, 9248, 1, 1056)})
        self.assertEqual(late.pools(), {("HAL", 0): (501, 9248, 0, 0)})
        self.assertEqual(late.calls()[:-1], early.calls())
        for index in 0, 1, 500:
            stacks = [trace.functions(trace.block_records()[index]) for trace in (early, late)]
            self.assertEqual(stacks[0], stacks[1])
            self.assertEqual(stacks[0][-1], "_start")


class Unwinding(TraceTest):
    def check_recovers(self, puppet, tracer, interrupt, lossy=False):
        """No abandoned call may make a block, or lend its name to a later one."""
        # More than any stack of pending calls has room for.
        for _ in range(40):
            interrupt()
        ptr = puppet.alloc(4096)
        calls = [Call("MALLOC", "HAL", "halMemAlloc", 0, ptr, 4096)]
        interrupt()
        ptr = puppet.call("rtMalloc", OUT, 8192, 0, abi.APP, under=["deep", 20])
        calls.append(Call("MALLOC", "HAL", "rtMalloc", 0, ptr, 8192))
        interrupt()
        puppet.call("aclrtFree", ptr)
        calls.append(Call("FREE", "HAL", "aclrtFree", 0, ptr, 8192))

        trace = tracer.stop(lossy=lossy)
        self.assertEqual(trace.calls(), calls)
        for event in trace.events(event="MALLOC"):
            self.assertEqual(trace.functions(event)[-1], "_start")

    def interrupter(self, puppet, point, action, answer, under=()):
        def interrupt():
            puppet.do("arm", point, action)
            self.assertRegex(puppet.ask(*under, "call", "aclrtMalloc", OUT, 1000, 0), answer)

        return interrupt

    @representative
    def test_exceptions(self):
        puppet = self.puppet()
        puppet.do("load", C10)
        tracer = self.attach(puppet, "--probes", "ascend,torch-cpu")
        throw = self.interrupter(puppet, abi.RUNTIME_ALLOC, "throw", "caught std::bad_alloc")

        def interrupt():
            self.assertRegex(puppet.ask("call", ALLOC_CPU, 1 << 60), "caught DefaultCPUAllocator")
            throw()

        self.check_recovers(puppet, tracer, interrupt)

    def test_an_exception_changes_nothing_that_the_driver_did(self):
        puppet = self.puppet()
        tracer = self.attach(puppet)
        kept = puppet.alloc(8192)
        puppet.do("arm", abi.RUNTIME_FREE, "throw")
        self.assertEqual(puppet.ask("call", "aclrtFree", kept), "caught std::bad_alloc")
        self.interrupter(puppet, abi.RUNTIME_ALLOCATED, "throw", "caught std::bad_alloc")()
        self.assertEqual(
            [(block.size, block.state) for block in tracer.stop().blocks()],
            [(8192, "live"), (1056, "live")],
        )

    def test_longjmp_out_of_the_runtime(self):
        puppet = self.puppet()
        jump = self.interrupter(puppet, abi.RUNTIME_ALLOC, "longjmp", "jumped")
        self.check_recovers(puppet, self.attach(puppet), jump)

    def test_longjmp_out_of_the_driver(self):
        puppet = self.puppet()
        jump = self.interrupter(puppet, abi.DRIVER_ALLOC, "longjmp", "jumped")
        self.check_recovers(puppet, self.attach(puppet), jump)

    def test_cancellation_runs_destructors(self):
        puppet = self.puppet(self.private_copy("v2") / "puppet-cancel")
        cancels = [
            self.interrupter(puppet, point, "cancel", r"\d+ cancelled cleanly", ["thread"])
            for point in (abi.RUNTIME_ALLOC, abi.DRIVER_ALLOC)
        ]
        self.check_recovers(
            puppet, self.attach(puppet), lambda: [cancel() for cancel in cancels], lossy=True
        )


class FragileTargets(TraceTest):
    def check_confined(self, puppet, tracer):
        kept, released = puppet.alloc(1024), puppet.alloc(2048)
        puppet.free(released)
        self.assertEqual(tracer.stop().blocks(), [live(kept, 1024), freed(released, 2048)])
        puppet.churn(10, 64)

    def test_a_seccomp_allow_list(self):
        puppet = self.puppet_with(DRIVER)
        puppet.do("confine")
        self.check_confined(puppet, self.attach(puppet))

    def test_a_seccomp_allow_list_installed_after_the_attach(self):
        puppet = self.puppet_with(DRIVER)
        tracer = self.attach(puppet)
        puppet.do("confine")
        self.check_confined(puppet, tracer)

    def test_go_through_cgo(self):
        path = self.private_copy("v2") / "cgo-caller"
        if not path.exists():
            self.skipTest("the Go caller was not built: install golang-go")
        program = self.program(path)
        tracer = self.attach(program)
        self.assertEqual(program.ask(1000), "4000")
        self.assertEqual(program.finish(), 0)
        self.assertEqual(
            sorted((block.size, block.state) for block in tracer.finish().blocks()),
            [(size, "freed") for size in (1024, 2048, 3072, 4096) for _ in range(1000)],
        )
