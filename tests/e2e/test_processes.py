"""Following the work: descendants, exec, late libraries, cgroups and reused process ids."""

import contextlib
import os
import signal
import uuid
from pathlib import Path

import abi
from harness import (
    BARE_PUPPET,
    DRIVER,
    GGML,
    TraceTest,
    error_lines,
    freed,
    live,
    representative,
    unknown,
)
from puppet import OUT
from settings import STANDIN, scaled
from traces import pick

V3_DRIVER = STANDIN / "v3/libascend_hal.so"
CALLERS = ["puppet::invoke", "puppet::call", "puppet::execute", "puppet::serve"]


def attached(trace):
    return {process["pid"] for process in trace.of_type("process", state="attached")}


class Descendants(TraceTest):
    @representative
    def test_existing_workers_on_one_library(self):
        launcher = self.puppet_with()
        first = launcher.fork()
        first.do("load", DRIVER)
        workers = [first, first.fork(), first.fork()]
        stranger = self.puppet_with(DRIVER)
        tracer = self.attach(launcher)
        count = scaled(2000)
        # One call first: a flood from a stack that is not yet known may cost stacks, by design.
        for index, worker in enumerate(workers):
            worker.churn(1, 100 + index)
            tracer.wait_for("event", pid=worker.pid, event="FREE")
        for index, worker in enumerate([*workers, stranger]):
            worker.send("churn", count - 1, 100 + index)
        kept = []
        for worker in *workers, stranger:
            self.assertEqual(worker.answer(), str(count - 1))
            kept.append(worker.alloc(4096))

        trace = tracer.stop()
        self.assertEqual(attached(trace), {worker.pid for worker in workers})
        self.assertEqual([r["type"] for r in trace.records[1:4]], ["process"] * 3)
        for index, worker in enumerate(workers):
            self.assertEqual(
                trace.blocks(pid=worker.pid),
                [freed(kept[index], 100 + index)] * count + [live(kept[index], 4096)],
            )
        self.assertEqual(len(trace.events()), 3 * (2 * count + 1))

    def test_a_forked_child_does_not_inherit_blocks(self):
        parent = self.puppet()
        tracer = self.attach(parent)
        shared = parent.alloc(1024)
        child = parent.fork()
        covered = tracer.wait_for_probes(child.pid, "ascend")
        child.free(shared)
        own = child.call("aclrtMalloc", OUT, 2000, 0)
        child.exit()
        later = parent.alloc(4096)

        trace = tracer.stop()
        self.assertEqual(trace.blocks(pid=parent.pid), [live(shared, 1024), live(later, 4096)])
        self.assertEqual(trace.blocks(pid=child.pid), [live(own, 2048)])
        free, malloc = trace.events(pid=child.pid)
        self.assertEqual(pick(free["attr"], "size", "allocation_id"), (None, None))
        self.assertEqual((malloc["name"], malloc["attr"]["used"]), ("aclrtMalloc", 2048))
        self.assertLess(covered["time_ns"], free["time_ns"])

    def test_a_spawned_grandchild_that_outlives_its_ancestors(self):
        launcher = self.puppet_with()
        tracer = self.attach(launcher)
        middle = launcher.spawn(BARE_PUPPET)
        worker = middle.spawn(BARE_PUPPET)
        middle.exit()
        launcher.exit()
        worker.do("load", DRIVER)
        tracer.wait_for_probes(worker.pid, "ascend")
        ptr = worker.alloc(1024)
        worker.exit()

        trace = tracer.finish()
        self.assertEqual(trace.blocks(), [live(ptr, 1024)])
        self.assertEqual(
            [pick(process, "pid", "state") for process in trace.of_type("process")],
            [(worker.pid, "attached"), (worker.pid, "exited")],
        )

    def test_no_children(self):
        parent = self.puppet_with(DRIVER)
        older = parent.fork()
        tracer = self.attach(parent, "--no-children")
        younger = parent.fork()
        ptr = parent.alloc(1024)
        tracer.wait_for_malloc(ptr)
        older.alloc(2048)
        younger.alloc(4096)
        parent.exit()

        trace = tracer.finish()
        self.assertEqual((attached(trace), trace.blocks()), ({parent.pid}, [live(ptr, 1024)]))


class Lifecycle(TraceTest):
    def check_exec(self, before, tracer, lossy=False):
        old = before.alloc(1024)
        tracer.wait_for_malloc(old)
        lines = len(tracer.trace.of_type("process", state="attached"))
        after = before.exec(BARE_PUPPET)
        after.do("load", V3_DRIVER)
        tracer.wait_for_probes(after.pid, "ascend", count=lines + 1)
        self.assertEqual(after.alloc(2048), old)
        after.free(old)

        trace = tracer.stop(lossy=lossy)
        self.assertEqual(trace.blocks(), [live(old, 1024), freed(old, 2048)])
        event = trace.events(event="MALLOC")[1]
        self.assertEqual(event["attr"]["used"], 2048)
        self.assertEqual(trace.functions(event)[:6], ["halMemAllocInner", *CALLERS, "main"])

    def test_exec_starts_a_new_address_space(self):
        puppet = self.puppet_with(DRIVER)
        self.check_exec(puppet, self.attach(puppet))

    def test_exec_by_a_thread_that_is_not_the_main_one(self):
        puppet = self.puppet_with(DRIVER)
        puppet.ask("retire")
        self.check_exec(puppet, self.attach(puppet), lossy=True)

    @representative
    def test_the_main_thread_exits_early(self):
        puppet = self.puppet_with(DRIVER)
        tracer = self.attach(puppet)
        before = puppet.alloc(1024)
        tid = int(puppet.ask("retire"))
        tracer.wait_for_probes(puppet.pid, "ascend", count=2)
        puppet.free(before)
        after = puppet.alloc(8192)
        puppet.exit()

        trace = tracer.finish(lossy=True)
        self.assertEqual(
            [(e["event"], e["ptr"], e["pid"], e["tid"]) for e in trace.events()],
            [
                ("MALLOC", hex(before), puppet.pid, puppet.pid),
                ("FREE", hex(before), puppet.pid, tid),
                ("MALLOC", hex(after), puppet.pid, tid),
            ],
        )
        # During the gap, that address may have been freed and handed out again.
        self.assertEqual(trace.blocks(), [unknown(before, 1024), live(after, 8192)])
        self.assertEqual([call.size for call in trace.calls()], [1024, None, 8192])
        self.assertEqual([line["cause"] for line in trace.of_type("lost")], ["thread_exit"])
        self.assertEqual(len(trace.of_type("process", state="exited")), 1)

    def test_the_main_thread_exited_before_the_attach(self):
        puppet = self.puppet_with(DRIVER)
        puppet.ask("retire")
        tracer = self.attach(puppet)
        ptr = puppet.alloc(1024)

        trace = tracer.stop()
        self.assertEqual(trace.blocks(pid=puppet.pid), [live(ptr, 1024)])
        self.assertEqual(trace.functions(trace.events()[0])[2:6], CALLERS)

    def test_names_survive_an_exit_straight_after_allocating(self):
        puppet = self.puppet()
        tracer = self.attach(puppet)
        ptr = int(puppet.exit(0, "call", "aclrtMalloc", OUT, 1000, 0).split()[1])

        trace = tracer.finish()
        self.assertEqual(trace.blocks(), [live(ptr, 1056)])
        functions = trace.functions(trace.events()[0])
        self.assertEqual(
            functions[functions.index("rtMalloc") : functions.index("main")],
            ["rtMalloc", "aclrtMallocImpl", *CALLERS[:3], "puppet::exit_after", *CALLERS[2:]],
        )

    def exited_child(self, parent, tracer):
        child = parent.fork()
        tracer.wait_for_probes(child.pid, "ascend")
        ptr = child.alloc(1024)
        child.exit()
        self.assertEqual(parent.ask("reap"), "0")
        return child.pid, ptr

    def test_a_pid_reused_by_a_descendant(self):
        parent = self.puppet_with(DRIVER)
        tracer = self.attach(parent)
        pid, ptr = self.exited_child(parent, tracer)
        heir = parent.fork(pid)
        tracer.wait_for_probes(pid, "ascend", count=2)
        self.assertEqual(heir.alloc(2048), ptr)
        heir.free(ptr)

        trace = tracer.stop()
        self.assertEqual(trace.blocks(pid=pid), [live(ptr, 1024), freed(ptr, 2048)])
        self.assertEqual(
            [process["state"] for process in trace.of_type("process", pid=pid)],
            ["attached", "exited", "attached"],
        )

    def test_threads_whose_ids_name_one_slot(self):
        """BPF looks for a thread first at its id modulo 1,024."""
        parent = self.puppet_with(DRIVER)
        tracer = self.attach(parent)
        first = parent.fork()
        alike = range(first.pid % 1024 + 2048, 32768, 1024)
        ids = [pid for pid in alike if not os.path.exists(f"/proc/{pid}")]
        second, third = parent.fork(ids[-1]), parent.fork(ids[-2])
        for child in first, second, third:
            tracer.wait_for_probes(child.pid, "ascend")
        ptr = first.alloc(1024)
        second.pause_in(abi.DRIVER_FREED, "halMemFree", second.alloc(2048))
        # It leaves the slot with a call still open.
        first.pause_in(abi.DRIVER_FREED, "halMemFree", ptr)
        os.kill(first.pid, signal.SIGKILL)
        tracer.wait_for("process", pid=first.pid, state="exited")
        self.assertEqual(third.alloc(512), ptr)
        second.resume()

        trace = tracer.stop()
        self.assertEqual(trace.blocks(pid=second.pid), [freed(ptr, 2048)])
        self.assertEqual(trace.blocks(pid=third.pid), [live(ptr, 512)])
        self.assertEqual([e["tid"] for e in trace.events(pid=third.pid)], [third.pid])

    def test_a_pid_reused_by_a_stranger(self):
        parent, outsider = self.puppet_with(DRIVER), self.puppet_with(DRIVER)
        tracer = self.attach(parent)
        pid, ptr = self.exited_child(parent, tracer)
        stranger = outsider.fork(pid)
        tracer.snapshot(parent.pid)
        stranger.churn(10, 2048)
        parent.exit()
        self.assertEqual(tracer.finish().blocks(), [live(ptr, 1024)])


class LateLibraries(TraceTest):
    @representative
    def test_nothing_to_probe_until_a_dlopen(self):
        puppet = self.puppet_with()
        tracer = self.attach(puppet)
        puppet.do("load", DRIVER)
        tracer.wait_for_probes(puppet.pid, "ascend")
        ptr = puppet.alloc(1024)
        puppet.do("load", GGML)
        tracer.wait_for_probes(puppet.pid, "ascend", "ggml")
        kind = puppet.result("ggml_backend_cpu_buffer_type")
        buffer = puppet.result("ggml_backend_buft_alloc_buffer", kind, 2048)

        trace = tracer.stop()
        self.assertEqual([(b.addr, b.size) for b in trace.blocks()], [(ptr, 1024), (buffer, 2048)])
        self.assertEqual(trace.functions(trace.events()[0])[2:6], CALLERS)
        self.assertEqual(len(error_lines(tracer.stderr)), 1, tracer.stderr)

    def test_another_library_where_an_unloaded_one_was(self):
        puppet = self.puppet_with(DRIVER)
        tracer = self.attach(puppet)
        ptr = puppet.alloc(1024)
        puppet.free(ptr)
        puppet.do("unload")
        puppet.do("load", V3_DRIVER)
        tracer.wait_for_probes(puppet.pid, "ascend", count=2)
        puppet.alloc(2048)

        trace = tracer.stop()
        self.assertEqual(trace.blocks(), [freed(ptr, 1024), live(ptr, 2048)])
        old, new = trace.block_records()
        self.assertEqual(trace.functions(old)[:6], ["halMemAllocInner", "halMemAlloc", *CALLERS])
        self.assertEqual(trace.functions(new)[:5], ["halMemAllocInner", *CALLERS])
        self.assertEqual(
            [trace.stack(block)["native"][0]["module"] for block in (old, new)],
            [str(DRIVER), str(V3_DRIVER)],
        )

    def test_the_same_library_loaded_again(self):
        puppet = self.puppet_with(DRIVER)
        tracer = self.attach(puppet)
        puppet.do("unload")
        # Something else takes the old place, so the driver's addresses change.
        puppet.do("touch", 64 * abi.MIB)
        puppet.do("load", DRIVER)
        puppet.do("load", GGML)
        tracer.wait_for_probes(puppet.pid, "ascend", "ggml")
        ptr = puppet.alloc(1024)

        trace = tracer.stop()
        self.assertEqual([(call.ptr, call.size) for call in trace.calls()], [(ptr, 1024)])
        self.assertEqual(trace.functions(trace.events()[0])[2:6], CALLERS)


class Cgroups(TraceTest):
    def make_cgroup(self, path):
        path.mkdir()
        self.cgroups.callback(path.rmdir)
        return path

    def setUp(self):
        # Entered first, so that it unwinds when the processes are gone.
        self.cgroups = self.enterContext(contextlib.ExitStack())
        super().setUp()
        mounts = [line.split() for line in Path("/proc/self/mounts").read_text().splitlines()]
        roots = [mount[1] for mount in mounts if mount[2] == "cgroup2"]
        if not roots or not os.access(roots[0], os.W_OK):
            self.skipTest("no writable cgroup2 mount")
        own = Path("/proc/self/cgroup").read_text().rpartition("0::")[2].strip()
        self.container_id = uuid.uuid4().hex * 2
        self.name = f"{own.rstrip('/')}/docker-{self.container_id}.scope"
        self.cgroup = self.make_cgroup(Path(roots[0] + self.name))

    def member(self, cgroup, *libraries):
        puppet = self.puppet_with()
        (cgroup / "cgroup.procs").write_text(str(puppet.pid))
        for library in libraries:
            puppet.do("load", library)
        return puppet

    def test_selects_members_and_names_the_container(self):
        member = self.member(self.cgroup, DRIVER)
        nested = self.member(self.make_cgroup(self.cgroup / "inner"), DRIVER)
        outsider = self.puppet_with(DRIVER)
        tracer = self.tracer("--cgroup", self.cgroup)
        newcomer = self.member(self.cgroup, DRIVER)
        tracer.wait_for_probes(newcomer.pid, "ascend")
        for size, puppet in enumerate([member, nested, newcomer, outsider], 1):
            puppet.alloc(size)

        trace = tracer.stop()
        self.assertEqual(
            [pick(block, "pid", "size") for block in trace.block_records()],
            [(member.pid, 1), (nested.pid, 2), (newcomer.pid, 3)],
        )
        self.assertEqual(
            {p["pid"]: pick(p, "cgroup", "container_id") for p in trace.of_type("process")},
            {
                member.pid: (self.name, self.container_id),
                nested.pid: (self.name + "/inner", self.container_id),
                newcomer.pid: (self.name, self.container_id),
            },
        )
