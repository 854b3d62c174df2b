"""The runtime's error paths, which end in a jump, and its first call, which may open a device."""

import abi
from abi import MIB, TOO_BIG
from harness import TraceTest, representative
from puppet import OUT
from settings import STANDIN
from traces import pick

# Each with its arguments after the size. Those that try huge pages and then normal ones come first.
RETRYING = [
    ("aclrtMalloc", (abi.HUGE_FIRST,)),
    ("aclrtMallocAlign32", (abi.HUGE_FIRST,)),
    ("aclrtMallocCached", (abi.HUGE_FIRST,)),
    ("aclrtMallocWithCfg", (abi.HUGE_FIRST, 0)),
    ("rtMalloc", (0, abi.APP)),
    ("rtsMalloc", (abi.HUGE_FIRST, 0, 0)),
]
ALLOCATORS = [
    *RETRYING,
    ("aclrtMallocHost", ()),
    ("aclrtMallocHostWithCfg", (0,)),
    ("aclrtMemAllocManaged", (0,)),
    ("rtDvppMalloc", (6,)),
]
OPENING = [("MALLOC", "halMemAlloc", 2 * MIB), ("MALLOC", "halMemAlloc", 2)]


def requests(trace):
    """Each allocation and failed allocation, with the size that its caller asked for."""
    return [
        (e["event"], e["name"], e["attr"].get("requested_size", e["attr"]["size"]))
        for e in trace.events()
        if e["event"].startswith("MALLOC")
    ]


def codes(trace):
    return [event["attr"]["code"] for event in trace.events(event="MALLOC_FAILED")]


def ooms(trace):
    return [event["attr"] for event in trace.of_type("event", event_type="OOM_TRIGGER")]


class ErrorPaths(TraceTest):
    variant = "v2"

    def setUp(self):
        super().setUp()
        self.target = self.puppet(STANDIN / self.variant / "puppet")

    @representative
    def test_a_good_retry_is_one_malloc_by_its_caller(self):
        tracer = self.attach(self.target)
        for name, arguments in RETRYING:
            self.target.result("standin_fail_allocs", 1, abi.DRV_OUT_OF_MEMORY)
            self.target.call(name, OUT, 4 * MIB, *arguments)

        trace = tracer.stop()
        self.assertEqual(requests(trace), [("MALLOC", name, 4 * MIB) for name, _ in RETRYING])
        self.assertEqual(ooms(trace), [])

    @representative
    def test_running_out_is_one_failure_with_the_runtimes_code(self):
        tracer = self.attach(self.target)
        calls = [*ALLOCATORS, ("aclrtMallocPhysical", (abi.acl_prop(), 0))]
        for name, arguments in calls:
            status = self.target.status(name, OUT, TOO_BIG, *arguments)
            self.assertEqual(status, abi.RT_OUT_OF_MEMORY, name)

        trace = tracer.stop()
        self.assertEqual(requests(trace), [("MALLOC_FAILED", name, TOO_BIG) for name, _ in calls])
        self.assertEqual(set(codes(trace)), {abi.RT_OUT_OF_MEMORY})
        self.assertEqual({oom["code"] for oom in ooms(trace)}, {abi.RT_OUT_OF_MEMORY})
        self.assertEqual(sum(1 + oom["suppressed"] for oom in ooms(trace)), len(calls))

    def test_a_call_that_never_reaches_the_driver_is_a_failure_and_no_oom(self):
        self.target.call("aclrtResetDevice", 0)
        tracer = self.attach(self.target)
        for name, arguments in ALLOCATORS:
            self.assertEqual(self.target.status(name, OUT, MIB, *arguments), abi.RT_NO_CONTEXT)

        trace = tracer.stop()
        self.assertEqual(requests(trace), [("MALLOC_FAILED", name, MIB) for name, _ in ALLOCATORS])
        self.assertEqual(set(codes(trace)), {abi.RT_NO_CONTEXT})
        self.assertEqual(ooms(trace), [])

    def test_the_error_of_a_call_that_is_not_probed_is_no_event(self):
        tracer = self.attach(self.target)
        self.target.call("aclrtMalloc", OUT, 1000, 0)
        self.assertNotEqual(self.target.status("aclrtSetDevice", 99), 0)
        self.assertEqual([event["event"] for event in tracer.stop().events()], ["MALLOC"])


class HardenedErrorPaths(ErrorPaths):
    variant = "hardened"


class LazyOpen(TraceTest):
    """The runtime allocates for itself inside the first call, and only then for its caller."""

    def setUp(self):
        super().setUp()
        self.target = self.puppet()
        self.tracing = self.attach(self.target)

    def default_to(self, device):
        self.target.call("rtSetDefaultDeviceId", device)

    def test_only_the_callers_block_has_the_callers_name(self):
        first_calls = [
            ("aclrtMalloc", 1000, 0),
            ("aclrtMalloc", 64 * MIB, 0),
            ("aclrtMallocAlign32", 2 * MIB, 0),
            ("aclrtMallocWithCfg", 2 * MIB, 0, 0),
            ("aclrtMallocHost", 2),
        ]
        expected = []
        for device, (name, size, *arguments) in enumerate(first_calls):
            self.default_to(device)
            self.target.call(name, OUT, size, *arguments, under=["thread"])
            expected += [*OPENING, ("MALLOC", name, size)]

        trace = self.tracing.stop()
        self.assertEqual(requests(trace), expected)
        self.assertEqual(
            [block["owner"] for block in trace.block_records()],
            ["CANN@RUNTIME", "CANN@RUNTIME", "CANN@APP"] * len(first_calls),
        )

    def test_a_first_call_that_runs_out_is_one_failure(self):
        self.default_to(1)
        self.assertEqual(self.target.status("aclrtMalloc", OUT, TOO_BIG, 0), abi.RT_OUT_OF_MEMORY)

        trace = self.tracing.stop()
        self.assertEqual(requests(trace), [*OPENING, ("MALLOC_FAILED", "aclrtMalloc", TOO_BIG)])
        self.assertEqual(
            [pick(oom, "func", "code") for oom in ooms(trace)],
            [("aclrtMalloc", abi.RT_OUT_OF_MEMORY)],
        )
