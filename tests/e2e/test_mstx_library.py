"""libmemscope-mstx.so by itself: its ids and handles, forwarding, and its probes under bpftrace."""

import os
import re
import select
import shutil
import subprocess

from abi import MIB
from pools import (
    ATB,
    BASE,
    BY_HANDLE,
    GATE,
    LIBRARY,
    MINDSPORE,
    POOLS,
    READ,
    STOCK,
    TORCH_NPU,
    UNWRITTEN,
    WRITE,
    Domain,
    PoolTest,
    delete_tensor,
    new_tensor,
    spans,
)
from puppet import OUT
from settings import TIMEOUT, eventually

PROFILER = POOLS / "npu/libprofapi.so"
MSPROF_ID = 0x1000
GAUGE_DOMAINS = ("ptaCaching", "ptaWorkspace", "msleaks", "mindsporeMemPool")
DOMAINS_MAX = 4096
OWN_RANGE = 1 << 31

# The format and arguments that bpftrace prints for each probe.
PROBES = {
    "domain_create": '%s", str(arg0)',
    "domain_destroy": '%s", str(arg0)',
    "get_tool_id": '%d", arg0',
    "heap_register": '%s %d %lx %d", str(arg0), arg1, arg2, arg3',
    "heap_unregister": '%s %lx", str(arg0), arg1',
    "mark": '%s %s %d", str(arg0), str(arg1), arg2',
    "permissions_assign": '%s %d %d %lx %d", str(arg0), *(uint32 *)arg1, *(uint32 *)(arg1 + 8),'
    " *(uint64 *)(arg1 + 16), arg2",
    "range_end": '%s %d", str(arg0), arg1',
    "range_start": '%s %s %d %d", str(arg0), str(arg1), arg2, arg3',
    "regions_register": '%s %lx %d", str(arg0), *(uint64 *)(arg1 + 8), arg2',
    "regions_unregister": '%s %d %lx %d", str(arg0), *(uint32 *)arg1, *(uint64 *)(arg1 + 8), arg2',
}


def output(*command):
    return subprocess.check_output(command, text=True, timeout=TIMEOUT)


def tool_id(puppet):
    return puppet.invoke("mstxGetToolId", OUT)[1]


class Library(PoolTest):
    def test_needs_only_libc_and_exports_one_function(self):
        dynamic = output("readelf", "--dynamic", LIBRARY)
        self.assertEqual(re.findall(r"NEEDED.*\[(.*)\]", dynamic), ["libc.so.6"])
        self.assertEqual(output("nm", "-Dj", "--defined-only", LIBRARY), "InitInjectionMstx\n")
        self.assertFalse(GATE.is_symlink())
        self.assertEqual(GATE.read_bytes(), LIBRARY.read_bytes())

    def test_ids_and_handles_by_either_variable(self):
        for variable in "MSTX_INJECTION_PATH", "LD_PRELOAD":
            with self.subTest(variable):
                puppet = self.puppet_under({variable: LIBRARY}, STOCK)
                kv, other = Domain(puppet, "kv"), Domain(puppet, "other")
                self.assertEqual([d.start("a") for d in (kv, Domain(puppet), other)], [1, 2, 3])
                self.assertEqual(len({0, kv.handle, other.handle}), 3)
                kv.destroy()
                self.assertEqual(Domain(puppet, "kv").handle, kv.handle)
                self.assertEqual(kv.heap(BASE, MIB), BASE)
                self.assertNotEqual(kv.heap(0, 0), 0)
                self.assertEqual(kv.register(spans(70)), [address for address, _ in spans(70)])
                self.assertEqual(tool_id(puppet), 0)

    def test_null_arguments_and_a_stale_domain(self):
        puppet = self.injected()
        Domain(puppet).mark(None)
        self.assertEqual(puppet.result("mstxDomainCreateA", 0), 0)
        self.assertEqual(puppet.result("mstxMemHeapRegister", 0, 0), 0)
        self.assertEqual(puppet.result("mstxDomainRangeStartA", 0x1234, b"a", 0), 0)
        for function in "RegionsRegister", "RegionsUnregister", "PermissionsAssign":
            puppet.result(f"mstxMem{function}", 0, 0)
        self.assertEqual(Domain(puppet).start(None), 1)

    def test_the_frameworks_handle_arrays_stay_unwritten_even_with_no_room(self):
        puppet = self.injected()
        handles = [Domain(puppet, f"d{i}").handle for i in range(DOMAINS_MAX + 1)]
        self.assertEqual((len(set(handles)), handles[-1]), (DOMAINS_MAX + 1, 0))
        for name in GAUGE_DOMAINS:
            self.assertEqual(Domain(puppet, name).register(spans(2)), [UNWRITTEN] * 2, name)

    def test_each_header_only_copy_is_served(self):
        execute = ("standin_atb_execute", 0, 0, 0, 4)
        self.assertEqual(self.puppet_with(ATB).result(*execute), 0)
        puppet = self.injected(ATB)
        self.assertEqual(Domain(puppet).start("first copy"), 1)
        self.assertEqual(puppet.result(*execute), 4)


class Forwarding(PoolTest):
    def setUp(self):
        super().setUp()
        self.log = self.directory / "profiler.log"
        self.environment["STANDIN_PROFILER_LOG"] = str(self.log)

    def forwarded(self):
        self.log.touch()
        lines = self.log.read_text().splitlines()
        self.log.unlink()
        return lines

    def forwarding(self, *libraries, preload=GATE):
        variables = {"LD_PRELOAD": preload, "MEMSCOPE_MSTX_FORWARD": PROFILER}
        return self.puppet_under(variables, *libraries)

    def test_every_call_arrives_with_the_peers_own_handles(self):
        puppet = self.forwarding(STOCK)
        default, kv = Domain(puppet), Domain(puppet, "kv")
        for domain in default, kv:
            domain.mark("tick", 0x10)
            domain.end(domain.start("phase", 0x20))
        heap = kv.heap(BASE, MIB)
        regions = spans(40)
        handles = kv.register(regions, heap=heap)
        kv.permit(READ | WRITE, handles[:1], BY_HANDLE)
        kv.unregister([BASE])
        kv.unregister(handles[1:], BY_HANDLE)
        kv.drop_heap(heap)
        kv.destroy()

        self.assertEqual(tool_id(puppet), MSPROF_ID)
        self.assertEqual(
            self.forwarded(),
            [
                "domain_create kv",
                *("mark (nil) tick 0x10", "range_start (nil) phase 0x20", "range_end (nil) 500"),
                *("mark 0xd0 tick 0x10", "range_start 0xd0 phase 0x20", "range_end 0xd0 501"),
                f"heap_register 0xd0 {BASE:#x}",
                *(f"region 0xd0 0x4ea9 {address:#x}" for address, _ in regions),
                f"permit 0xd0 3 1 {BASE + 7:#x}",
                f"release 0xd0 0 {BASE:#x}",
                *(f"release 0xd0 1 {address + 7:#x}" for address, _ in regions[1:]),
                "heap_unregister 0xd0 0x4ea9",
                "domain_destroy 0xd0",
            ],
        )

    def test_ranges_have_ids_while_the_peer_gives_none(self):
        puppet = self.forwarding(STOCK, PROFILER)
        puppet.result("standin_set_next_range", 0)
        default = Domain(puppet)
        self.assertEqual([default.start("a"), default.start("b")], [OWN_RANGE + 1, OWN_RANGE + 2])
        default.end(OWN_RANGE + 1)
        self.assertEqual(self.forwarded()[-1], "range_end (nil) 0")

    def test_a_displaced_injector_is_found_and_called_once(self):
        for variables in (
            {"LD_PRELOAD": f"{LIBRARY}:{PROFILER}"},
            {"LD_PRELOAD": PROFILER, "MSTX_INJECTION_PATH": LIBRARY},
            {"LD_PRELOAD": f"{GATE}:{PROFILER}", "MSTX_INJECTION_PATH": LIBRARY},
            {"LD_PRELOAD": f"{LIBRARY}:{PROFILER}", "MEMSCOPE_MSTX_FORWARD": LIBRARY},
        ):
            with self.subTest(variables):
                puppet = self.puppet_under(variables, STOCK)
                Domain(puppet).mark("tick")
                self.assertEqual(self.forwarded(), ["mark (nil) tick (nil)"])
                self.assertEqual(Domain(puppet).heap(BASE, MIB), BASE)
                self.forwarded()

    def test_a_bad_peer_costs_one_line(self):
        for peer, cause in ("/no/such.so", "/no/such.so"), (ATB, "no InitInjectionMstx"):
            run = subprocess.run(
                [POOLS.parent / "host/puppet", f"load {STOCK}", "call mstxRangeStartA 0 0"],
                env={"LD_PRELOAD": str(LIBRARY), "MEMSCOPE_MSTX_FORWARD": str(peer)},
                input="",
                capture_output=True,
                text=True,
                timeout=TIMEOUT,
            )
            self.assertEqual((run.returncode, run.stdout.split()[:2]), (0, ["ok", "1"]))
            self.assertRegex(run.stderr, rf"\Alibmemscope-mstx: .*{cause}.*_FORWARD.*\n\Z")

    def test_only_a_real_file_opens_the_gate_and_the_peer_gets_no_wild_pointer(self):
        link = self.directory / GATE.name
        link.symlink_to(LIBRARY)
        for framework in TORCH_NPU, MINDSPORE:
            for preload, is_open in (GATE, True), (LIBRARY, False), (link, False):
                with self.subTest(framework=framework.name, preload=preload):
                    puppet = self.forwarding(framework, preload=preload)
                    tensor = new_tensor(puppet, 1000)
                    delete_tensor(puppet, tensor)
                    self.assertEqual(
                        [line for line in self.forwarded() if line.startswith("re")],
                        [f"region 0xd0 0 {tensor:#x}", f"release 0xd0 0 {tensor:#x}"] * is_open,
                    )


class Bpftrace(PoolTest):
    def setUp(self):
        super().setUp()
        self.need("bpftrace")
        self.library = shutil.copy(LIBRARY, self.directory)

    def test_lists_the_probes(self):
        listed = output("bpftrace", "-l", f"usdt:{self.library}:*").split()
        self.assertEqual(sorted(listed), [f"usdt:{self.library}:mstx:{name}" for name in PROBES])

    def watch(self, puppet):
        script = "\n".join(
            f'usdt:{self.library}:mstx:{name} {{ printf("{name} {arguments}); printf("\\n"); }}'
            for name, arguments in PROBES.items()
        )
        command = ("bpftrace", "-q", "-B", "line", "-p", puppet.pid, "-e", script)
        # Without tracefs it complains of every probe that it detaches.
        errors = self.directory / "errors"
        with errors.open("w") as stderr:
            bpftrace = self.start(*command, stdout=subprocess.PIPE, stderr=stderr, text=True)

        def has_printed():
            self.assertIsNone(bpftrace.poll(), errors.read_text())
            tool_id(puppet)
            return select.select([bpftrace.stdout], [], [], 0.05)[0]

        # It prints nothing until every probe is attached.
        eventually(has_printed, "bpftrace's first line")
        return bpftrace

    def test_uses_the_probes(self):
        # Its buffers are per CPU, so only one CPU's lines keep their order.
        puppet = self.puppet_under({"LD_PRELOAD": self.library}, STOCK)
        os.sched_setaffinity(puppet.pid, [min(os.sched_getaffinity(0))])
        early = Domain(puppet, "early")
        bpftrace = self.watch(puppet)
        kv = Domain(puppet, "kv")
        early.mark("tick", 7)
        kv.end(kv.start("phase", 8))
        heap = kv.heap(BASE, MIB, device=3)
        handles = kv.register(spans(33))
        kv.permit(WRITE, handles[1:2], BY_HANDLE)
        kv.unregister(handles, BY_HANDLE)
        kv.drop_heap(heap)
        kv.destroy()
        puppet.exit()

        lines = bpftrace.communicate(timeout=TIMEOUT)[0].strip().splitlines()
        self.assertEqual(lines[0], "get_tool_id 0")
        self.assertEqual(
            [line for line in lines if line != lines[0]],
            [
                "domain_create kv",
                "mark early tick 7",
                "range_start kv phase 8 1",
                "range_end kv 1",
                f"heap_register kv 3 {BASE:x} {MIB}",
                f"regions_register kv {BASE:x} 32",
                f"regions_register kv {handles[32]:x} 1",
                f"permissions_assign kv 2 0 {handles[1]:x} 1",
                f"regions_unregister kv 0 {BASE:x} 32",
                f"regions_unregister kv 0 {handles[32]:x} 1",
                f"heap_unregister kv {BASE:x}",
                "domain_destroy kv",
            ],
        )
