"""The providers that are only on request: launch, ops, adump and mbuf."""

import os
import signal

import abi
from abi import KIB, MIB, TOO_BIG, words
from harness import DRIVER, TraceTest, error_lines, representative
from pools import STOCK, Domain, new_tensor
from puppet import OUT
from settings import STANDIN
from traces import Block, address, pick

EVENTS = STANDIN / "events"
OLD_ABI, NEW_ABI = EVENTS / "libops-old.so", EVENTS / "libops-new.so"
MBUF, DEPLOYER = EVENTS / "libmbuf.so", EVENTS / "libmodel_deployer.so"
POOL = EVENTS / "libtorch_npu-symbols.so"

STREAM, STUB, BINARY, NOWHERE = 0x5000, 0x6000, 0x7000, 0x1234_0000
JUNK = 0xDEAD << 32
CACHE_HIT, THROW, NO_COMMAND = 1, 2, 4
NONE = 0xFFFFFFFF
MISSING = "(missing)"
TILING_KEY = 10000000000000000123
LONG_NAME = "a_name_too_long_for_the_inside_of_a_string"
STAGES = [
    *("mbuf_alloc", "copy_to_mbuf", "enqueue", "dequeue", "copy_from_mbuf"),
    *("prepare_inputs", "prepare_outputs", "dynamic_execute", "update_outputs"),
]
TENSOR = ("allocation_id", "size", "dtype", "shape")


def rows(trace, event, *keys, **fields):
    """(event_type, name, and each key, of the event or else of its attr)"""
    return [
        pick(
            e["attr"] | e | {"ptr": address(e["ptr"])},
            *("event_type", "name", *keys),
        )
        for e in trace.events(event=event, **fields)
    ]


def block_id(trace, at, **fields):
    return trace.block_records(addr=hex(at), **fields)[-1]["id"]


def span(kind, name):
    return [(f"{kind}_START", name), (f"{kind}_END", name)]


def numbered(base, block, i):
    """Tensor i of standin_atb and standin_adump."""
    return base + 512 * i, block, 8 * (i + 1), "float16", f"[{i + 1},4]"


def doubted(tracer):
    lines = [line for line in error_lines(tracer.stderr) if "not laid out" in line]
    return [line.split(": ")[2].partition(" is not")[0] for line in lines]


class EventTest(TraceTest):
    def trace_with(self, probes, *libraries):
        puppet = self.puppet_with(DRIVER, *libraries)
        return puppet, self.attach(puppet, "--probes", probes, "--snapshot-interval", 0)


class Launches(EventTest):
    def test_every_variant(self):
        puppet, tracer = self.trace_with("launch", OLD_ABI)
        kernel = puppet.result("standin_kernel", b"add", 1)
        puppet.call("rtFunctionRegister", BINARY, STUB, b"mul", 0, 0)
        puppet.result("rtFunctionRegister", 0, STUB, b"refused", 0, 0)
        names = words(0, puppet.keep(b"Where"), 0)
        count = JUNK | 8
        variants = {
            ("add", kernel, count, STREAM): "rtsLaunchKernelWithHostArgs rtsLaunchKernelWithConfig "
            "rtsLaunchKernelWithDevArgs rtsLaunchCpuKernel rtLaunchKernelWithArgsArray",
            ("add", kernel, count, 0, STREAM): "rtLaunchKernelByFuncHandle "
            "rtLaunchKernelByFuncHandleV2 rtLaunchKernelByFuncHandleV3",
            ("mul", STUB, count, 0, 0, 0, STREAM): "rtKernelLaunch",
            (None, STUB + 1, count, 0, 0, 0, STREAM): "rtKernelLaunch",
            ("mul", STUB, count, 0, 0, STREAM): "rtKernelLaunchWithFlag rtKernelLaunchWithFlagV2 "
            "rtVectorCoreKernelLaunch",
            (None, BINARY, 42, count, 0, 0, STREAM): "rtKernelLaunchWithHandle "
            "rtKernelLaunchWithHandleV2 rtVectorCoreKernelLaunchWithHandle",
            ("Sort", 0, b"Sort", count, 0, 0, STREAM): "rtAicpuKernelLaunchExWithArgs "
            "rtCpuKernelLaunchWithFlag",
            ("Where", names, count, 0, 0, STREAM): "rtAicpuKernelLaunchWithFlag",
            ("Fwk", b"Fwk", 0, 0, 0, STREAM): "rtKernelLaunchFwk",
        }
        expected: list[tuple] = []
        for (name, *arguments), calls in variants.items():
            for call in calls.split():
                puppet.call(call, *arguments)
                blocks = None if name == "Fwk" else 8
                expected.append(
                    ("KERNEL_LAUNCH", name, call, hex(STREAM), blocks, len(expected) + 1)
                )

        trace = tracer.stop()
        keys = "call", "stream", "block_count", "kernel_index"
        self.assertEqual(rows(trace, "KERNEL_LAUNCH", *keys), expected)
        self.assertEqual(
            [pick(e["attr"], "handle", "tiling_key") for e in trace.events(name=None)],
            [(MISSING, MISSING)] + [(hex(BINARY), 42)] * 3,
        )
        self.assertEqual(doubted(tracer), [])

    def test_launches_with_no_block_count(self):
        puppet, tracer = self.trace_with("launch", OLD_ABI)
        kernel = puppet.result("standin_kernel", b"add", 0)
        launches = [
            (None, "rtKernelLaunchEx", 0, 0, 0, STREAM),
            ("add", "rtLaunchKernelExByFuncHandle", kernel, 0, 0, STREAM),
            (None, "rtFftsPlusTaskLaunch", kernel, STREAM),
            (None, "rtFftsPlusTaskLaunchWithFlag", kernel, STREAM, 0),
            (None, "rtFusionLaunch", kernel, STREAM, 0),
            (None, "rtCCULaunch", kernel, STREAM),
            (None, "rtMultipleTaskInfoLaunch", kernel, STREAM),
        ]
        for _, *call in launches:
            puppet.call(*call)
        self.assertEqual(
            rows(tracer.stop(), "KERNEL_LAUNCH", "call", "stream", "block_count"),
            [("KERNEL_LAUNCH", name, call, hex(STREAM), None) for name, call, *_ in launches],
        )

    def test_a_grid_and_a_host_function_in_place_of_a_handle(self):
        puppet, tracer = self.trace_with("launch", OLD_ABI)
        code = puppet.keep(bytes(range(64)))
        expected = []
        for name, function in ("add", puppet.result("standin_kernel", b"add", 1)), (None, code):
            puppet.call("standin_launch_simt", function, 3, 5, 7, STREAM)
            puppet.call("rtLaunchKernelWithArgsArray", function, 105, STREAM)
            expected += [
                ("KERNEL_LAUNCH", name, f"rtLaunch{call}", hex(STREAM), 105)
                for call in (
                    "SIMTKernelWithArgsArray",
                    "SIMTKernelWithHostArgs",
                    "KernelWithArgsArray",
                )
            ]

        trace = tracer.stop()
        self.assertEqual(rows(trace, "KERNEL_LAUNCH", "call", "stream", "block_count"), expected)
        self.assertEqual(doubted(tracer), [])

    def test_names_in_every_layout_and_none_from_a_strange_one(self):
        puppet, tracer = self.trace_with("launch", OLD_ABI)
        handles = [puppet.result("standin_kernel", LONG_NAME.encode(), w) for w in (0, 1)]
        puppet.do("load", NEW_ABI)
        handles += [puppet.result("standin_kernel", b"short", w) for w in (0, 1)]
        puppet.do("load", OLD_ABI)
        text = puppet.keep(bytes(24) + b"printable, but no string") + 24
        for handle in *handles, puppet.keep(words(0, 0, 0, text, 3)), NOWHERE:
            puppet.call("rtsLaunchKernelWithConfig", handle, 1, 0)

        self.assertEqual(
            [event["name"] for event in tracer.stop().events()],
            [LONG_NAME, LONG_NAME, "short", "short", None, None],
        )
        self.assertEqual(doubted(tracer), ["a kernel's name"])


class Operators(EventTest):
    def test_torch_npu_in_both_abis(self):
        for library in OLD_ABI, NEW_ABI:
            with self.subTest(library=library.name):
                puppet, tracer = self.trace_with("ops", library)
                for version in 1, 2, 3:
                    puppet.result("standin_aclnn", f"aclnnV{version}".encode(), version, 0, 0, 0)
                answer = puppet.ask(
                    "call", "standin_aclnn", puppet.keep(b"aclnnBad"), 1, 0, 0, THROW
                )
                self.assertEqual(answer, "caught the operator failed")
                puppet.result("standin_aclop", LONG_NAME.encode())
                self.assertEqual(
                    [pick(event, "event_type", "name") for event in tracer.stop().events()],
                    [
                        *(edge for v in (1, 2, 3) for edge in span("ATEN", f"aclnnV{v}")),
                        ("ATEN_START", "aclnnBad"),
                        *span("ATEN", "Cast"),
                        *span("ATEN", LONG_NAME),
                    ],
                )

    def test_a_tensor_is_joined_to_the_innermost_block_that_is_live(self):
        puppet, tracer = self.trace_with("auto,ops", POOL, NEW_ABI)
        tensor, plain = new_tensor(puppet, KIB, device=1), puppet.alloc(KIB)
        puppet.result("standin_aclnn", b"aclnnMiss", 1, tensor, plain, 0)
        puppet.free(plain)
        puppet.result("standin_aclnn", b"aclnnHit", 1, tensor, plain, CACHE_HIT | NO_COMMAND)

        trace = tracer.stop()
        pooled, driver = block_id(trace, tensor, event_type="PTA"), block_id(trace, plain)
        self.assertEqual(
            rows(trace, "ACCESS", "device", "ptr", *TENSOR),
            [
                ("UNKNOWN", "aclnnMiss", 1, tensor + 16, pooled, 12, "float16", "[2,3]"),
                ("UNKNOWN", "aclnnMiss", 0, plain + 16, driver, 12, "float16", "[2,3]"),
                ("UNKNOWN", "aclnnHit", 1, tensor, pooled, MISSING, MISSING, MISSING),
                ("UNKNOWN", "aclnnHit", None, plain, None, MISSING, MISSING, MISSING),
            ],
        )
        self.assertEqual(
            [e["attr"].get("type") for e in trace.events(event="ACCESS")],
            ["PTA", "HAL", "PTA", None],
        )

    def test_atb_with_a_long_list_and_a_strange_one(self):
        puppet, tracer = self.trace_with("ops", NEW_ABI)
        puppet.result("standin_atb", b"Layer", NOWHERE, 70, 2)
        puppet.result("standin_atb", b"Strange", NOWHERE, 2, 9)

        trace = tracer.stop()
        self.assertEqual(
            rows(trace, "ACCESS", "ptr", *TENSOR),
            [("READ", "Layer", *numbered(NOWHERE, None, i)) for i in range(27)]
            + [("WRITE", "Layer", *numbered(NOWHERE, None, 70))],
        )
        self.assertEqual(rows(trace, "OP_LAUNCH"), span("ATB", "Layer") + span("ATB", "Strange"))
        self.assertEqual(trace.events()[0]["attr"]["tensors_omitted"], 70 - 27)
        self.assertEqual(doubted(tracer), ["ATB's list of tensors"])

    def test_the_marks_of_msmemscope(self):
        puppet, tracer = self.trace_with("auto", STOCK)
        block, name = puppet.alloc(KIB), "torch._ops.aten.add.Tensor"
        for text in (
            f"memscope-aten-b: name={name}",
            f"memscope-aten-ac:ptr={block + 8};is_write=True;is_read=False;is_output=True;"
            f"name={name};shape=torch.Size([2, 3]);dtype=torch.float16;tensor_size=12;device=npu:0",
            f"memscope-aten-e: name={name}",
            "memscope-aten-ac:ptr=nonsense",
        ):
            Domain(puppet).mark(text)

        trace = tracer.stop()
        self.assertEqual(rows(trace, "OP_LAUNCH"), span("ATEN", name))
        self.assertEqual(
            rows(trace, "ACCESS", "ptr", *TENSOR),
            [("WRITE", name, block + 8, block_id(trace, block), 12, "float16", "[2,3]")],
        )
        self.assertEqual(rows(trace, "MSTX"), [("Mark", "memscope-aten-ac:ptr=nonsense")])


class Adump(EventTest):
    def test_records_and_their_deletion_in_both_abis(self):
        for library in OLD_ABI, NEW_ABI:
            with self.subTest(library=library.name):
                puppet, tracer = self.trace_with("adump", library)
                puppet.result("standin_adump", LONG_NAME.encode(), 9, NOWHERE, 0, 0, 2)
                puppet.result("standin_adump", b"static", 3, NOWHERE, 0, 0, 1)
                puppet.result("standin_adump", b"aging", 4, NOWHERE, 0, 1, 1)
                for stream in 8, 7, 7:
                    puppet.call("AdumpDelExceptionOperatorInfo", JUNK | 1, JUNK | stream)

                keys = "device", "stream_id", "task_id", "op_type"
                args, nothing = ("0x2000", 64), (MISSING,) * 3
                self.assertEqual(
                    rows(tracer.stop(), "ADUMP", *keys, "tiling_key", "args_ptr", "args_size"),
                    [
                        ("ADD", LONG_NAME, 1, 7, 9, "MatMulV2", TILING_KEY, *args),
                        ("ADD", "static", 1, 7, 3, "MatMulV2", MISSING, *args),
                        ("ADD", "aging", 1, 7, 4, "MatMulV2", MISSING, *args),
                        ("DELETE", None, 1, 8, None, None, *nothing),
                        ("DELETE", "static", 1, 7, 3, "MatMulV2", *nothing),
                        ("DELETE", LONG_NAME, 1, 7, 9, "MatMulV2", *nothing),
                        ("DELETE", None, 1, 7, None, None, *nothing),
                    ],
                )
                self.assertEqual(doubted(tracer), [])

    def test_a_long_list_and_strange_records(self):
        puppet, tracer = self.trace_with("adump", OLD_ABI)
        puppet.result("standin_adump", b"long", 1, NOWHERE, 30, 0, 2)
        strange = words(2 << 32, 7, 0, *[NOWHERE + 8 * i for i in range(20)])
        for info in NOWHERE, b"\xff" * 200, strange:
            puppet.call("AdumpAddExceptionOperatorInfoV2", info)

        trace = tracer.stop()
        self.assertEqual(
            rows(trace, "ADUMP", "index", "shape", event_type="INPUT"),
            [("INPUT", "long", i, f"[{i + 1},4]" if i < 12 else MISSING) for i in range(24)],
        )
        long, unnamed = trace.events(event_type="ADD")
        self.assertEqual(long["attr"]["tensors_omitted"], 6)
        self.assertEqual(
            (unnamed["name"], unnamed["attr"]),
            (None, {"stream_id": 7, "task_id": 2, "op_type": None}),
        )
        self.assertEqual(
            [what.removeprefix("Adump's ") for what in doubted(tracer)],
            [
                "operator record",
                "operator name or type",
                "list of tensors",
                "list of device buffers",
            ],
        )


class Queues(EventTest):
    def test_the_profilers_points(self):
        puppet, tracer = self.trace_with("mbuf", MBUF, DEPLOYER)
        for stage in range(9):
            for point in 0, 1:
                puppet.result("standin_profile", point, stage, 1, 5)
        for _ in range(100):
            for point, queue in (0, 6), (0, 7), (0, 6), (1, 6), (1, 7), (1, 6):
                puppet.result("standin_profile", point, 2, NONE, queue)
        puppet.result("standin_profile", 0, 3, 9, NONE)
        puppet.invoke("standin_profile", 1, 3, 9, NONE, under=("thread",))
        puppet.result("standin_profile", 1, 3, 9, NONE)
        puppet.result("standin_profile", 0, 9, 0, 0)
        mbuf = puppet.call("halMbufAlloc", 100, OUT)

        trace = tracer.stop()
        self.assertEqual(
            rows(trace, "QUEUE", "queue", device=1),
            [(point, stage, 5) for stage in STAGES for point in ("START", "END")],
        )
        self.assertEqual(len(trace.events(event="QUEUE")), 18 + 600 + 3)
        summary = {pick(q, "stage", "device", "queue"): q for q in trace.summary["queues"]}
        self.assertEqual(
            {key: figures["count"] for key, figures in summary.items()},
            {(stage, 1, 5): 1 for stage in STAGES}
            | {("enqueue", None, 6): 100, ("enqueue", None, 7): 100, ("dequeue", None, 9): 1},
        )
        events = [e for e in trace.events(name="enqueue") if e["attr"]["queue"] == 6]
        durations = [end["attr"]["duration_ns"] for end in events[2::4]]
        self.assertEqual(
            durations,
            [b["time_ns"] - a["time_ns"] for a, b in zip(events[1::4], events[2::4], strict=True)],
        )
        figures = summary["enqueue", None, 6]
        self.assertEqual(
            pick(figures, "mean_ns", "max_ns"), (sum(durations) // 100, max(durations))
        )
        for key, exact in ("p50_ns", sorted(durations)[49]), ("p99_ns", sorted(durations)[98]):
            self.assertAlmostEqual(figures[key], exact, delta=exact / 100)
        self.assertEqual(trace.blocks(), [Block("MBUF", None, mbuf, 100, "live")])
        self.assertEqual(doubted(tracer), ["a point of GE's profiler"])

    def test_the_drivers_calls_where_there_is_no_profiler(self):
        puppet, tracer = self.trace_with("mbuf", MBUF)
        sent = puppet.call("halMbufAlloc", 100, OUT)
        refused = puppet.call("halMbufAllocEx", 200, 64, 0, 0, OUT)
        built = puppet.call("halMbufBuild", NOWHERE, 300, OUT)
        freed = puppet.call("halMbufAlloc", 400, OUT)
        puppet.call("halMbufAllocByPool", 0, OUT)
        puppet.call("halMbufUnBuild", built, OUT, bytes(8))
        puppet.call("halMbufFree", freed)
        self.assertEqual(puppet.status("halQueueDeQueue", 1, 5, OUT), 75)
        puppet.call("halQueueEnQueue", JUNK | 1, JUNK | 5, sent)
        self.assertEqual(puppet.status("halQueueEnQueue", 1, 5, refused), 76)
        puppet.call("halQueueDeQueue", 1, 5, OUT)
        for call in "halQueueEnQueueBuff", "halQueueDeQueueBuff":
            puppet.call(call, 1, 5, 0, 0)

        trace = tracer.stop()
        self.assertEqual(
            [(block.addr, block.size, block.state) for block in trace.blocks()],
            [
                (sent, 100, "freed"),
                (refused, 200, "live"),
                (built, 300, "freed"),
                (freed, 400, "freed"),
            ],
        )
        self.assertEqual(
            [pick(q, "stage", "device", "queue", "count") for q in trace.summary["queues"]],
            [("mbuf_alloc", None, None, 4), ("enqueue", 1, 5, 2), ("dequeue", 1, 5, 2)],
        )
        start, end = trace.events(name="enqueue")[:2]
        self.assertEqual(end["attr"]["duration_ns"], end["time_ns"] - start["time_ns"])
        self.assertEqual(
            [(e["name"], e["attr"]) for e in trace.events() if "code" in e["attr"]],
            [("dequeue", {"queue": 5, "code": 75}), ("enqueue", {"queue": 5, "code": 76})],
        )


class Together(EventTest):
    def test_a_provider_that_is_off_places_no_probe(self):
        puppet, tracer = self.trace_with("auto", OLD_ABI, MBUF, DEPLOYER)
        self.assertEqual(tracer.wait_for("process")["probes"], ["ascend"])
        # A probe makes a private copy of the page that it is on.
        with open(f"/proc/{puppet.pid}/smaps") as smaps:
            lines = [line.split() for line in smaps]
        copied = {}
        for line in lines:
            if not line[0].endswith(":"):
                code = os.path.basename(line[-1]) if line[1] == "r-xp" else None
            elif line[0] == "Anonymous:":
                copied[code] = int(line[1]) > 0
        self.assertEqual(
            [copied[library.name] for library in (DRIVER, OLD_ABI, MBUF, DEPLOYER)],
            [True, False, False, False],
        )

    @representative
    def test_every_kind_of_record_in_one_run(self):
        puppet, tracer = self.trace_with(
            "auto,launch,ops,adump,mbuf", POOL, OLD_ABI, MBUF, DEPLOYER
        )
        base = new_tensor(puppet, 4 * KIB, device=1)
        puppet.call(
            "rtsLaunchKernelWithConfig", puppet.result("standin_kernel", b"add", 1), 8, STREAM
        )
        puppet.result("standin_fail_allocs", 4, abi.DRV_OUT_OF_MEMORY)
        later = new_tensor(puppet, 30 * MIB, device=1)
        puppet.result("standin_aclnn", b"aclnnAdd", 3, base, 0, 0)
        puppet.result("standin_atb", b"Linear", base, 1, 2)
        puppet.result("standin_adump", b"matmul", 5, base, 3, 0, 2)
        puppet.result("standin_profile", 0, 2, 1, 5)
        mbuf = puppet.call("halMbufAlloc", 100, OUT)
        puppet.call("halQueueEnQueue", 1, 5, mbuf)
        puppet.result("standin_profile", 1, 2, 1, 5)
        answer = puppet.ask("call", "standin_tensor_new", TOO_BIG - 32, 1)
        self.assertEqual(answer, "caught NPU out of memory")
        os.kill(puppet.pid, signal.SIGKILL)

        trace = tracer.finish()
        block = block_id(trace, base, event_type="PTA")
        self.assertEqual(
            rows(trace, "KERNEL_LAUNCH", "stream", "block_count"),
            [("KERNEL_LAUNCH", "add", hex(STREAM), 8)],
        )
        self.assertEqual(
            [b["attr"].get("kernel_index") for b in trace.block_records(event_type="PTA")],
            [None, 1],
        )
        self.assertEqual(rows(trace, "OP_LAUNCH"), span("ATEN", "aclnnAdd") + span("ATB", "Linear"))
        self.assertEqual(
            [e["attr"] for e in trace.events(event="OP_LAUNCH", name="Linear")],
            [{"workspace_ptr": hex(base), "workspace_size": 4096}] * 2,
        )
        self.assertEqual(
            rows(trace, "ACCESS", "ptr", *TENSOR),
            [
                ("UNKNOWN", "aclnnAdd", base + 16, block, 12, "float16", "[2,3]"),
                ("READ", "Linear", *numbered(base, block, 0)),
                ("WRITE", "Linear", *numbered(base, block, 1)),
            ],
        )
        self.assertEqual(
            rows(trace, "ADUMP", "task_id", "index", "ptr", *TENSOR)[1:],
            [
                ("INPUT", "matmul", 5, 0, *numbered(base, block, 0)),
                ("OUTPUT", "matmul", 5, 0, *numbered(base, block, 1)),
                ("WORKSPACE", "matmul", 5, 0, base + 1024, block, 24, MISSING, MISSING),
            ],
        )
        self.assertEqual(trace.events(event_type="ADD")[0]["attr"]["tiling_key"], TILING_KEY)
        self.assertEqual(trace.blocks(event_type="MBUF"), [Block("MBUF", None, mbuf, 100, "freed")])
        self.assertEqual(
            [pick(q, "stage", "device", "queue", "count") for q in trace.summary["queues"]],
            [("enqueue", 1, 5, 1)],
        )
        (trigger,) = trace.of_type("event", event_type="OOM_TRIGGER")
        self.assertEqual(pick(trigger["attr"], "req_size", "code"), (TOO_BIG, abi.RT_OUT_OF_MEMORY))
        self.assertIn("standin_tensor_new", trace.functions(trigger))
        newest = trace.of_type("event", event_type="OOM_RECENT_ALLOC")[0]
        self.assertEqual((newest["ptr"], newest["attr"]["pool"]), (hex(later), "PTA"))
