"""The kinds of growth that the judge is scored on, and the right answer to each."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Case:
    program: str
    habit: str
    # The first suspect must have one of these verdicts, the marked line if there is one, and these
    # words in its `held_by` and `what`. With no verdicts, the words are sought in the conclusion.
    verdicts: tuple[str, ...] = ("leak",)
    held_by: str = ""
    what: str = ""
    preload: str = ""
    options: tuple[str, ...] = ()
    environment: str = "real"
    # Nothing grows, so `no-leak` is right.
    is_level: bool = False
    is_quick: bool = False

    @property
    def name(self) -> str:
        allocator = self.preload.removeprefix("lib").partition("malloc")[0]
        return f"{self.habit}_{allocator}" if allocator else self.habit


CASES = (
    Case("tensors.py", "summed_loss", held_by="total", is_quick=True),
    Case("tensors.py", "bursts", held_by="kept"),
    Case("tensors.py", "small_operators", held_by="kept"),
    Case("tensors.py", "cycle", held_by="<garbage>"),
    Case("tensors.py", "beside_full_cache", held_by="kept", is_quick=True),
    Case("tensors.py", "cache_by_shape", held_by="grid"),
    Case("tensors.py", "pinning_views", held_by="entries", is_quick=True),
    Case("tensors.py", "host_beside_npu", held_by="kept"),
    Case("tensors.py", "job_that_ends", held_by="kept"),
    Case("tensors.py", "old_engines", (), held_by="kept", is_level=True),
    Case("tensors.py", "kernels_by_shape", ("leak", "undecided"), what="native heap|mappings"),
    Case("tensors.py", "forked_loader", ("copy-on-write",), is_quick=True),
    Case("objects.py", "arrays", held_by="kept", is_quick=True),
    Case("objects.py", "small_objects", held_by="states", is_quick=True),
    Case("objects.py", "onnx_outputs", held_by="kept", environment="onnx"),
    Case("devices.py", "steady"),
    Case("devices.py", "rare"),
    Case("devices.py", "halving"),
    Case("devices.py", "stopping", is_quick=True),
    Case("devices.py", "limit"),
    Case("devices.py", "late", ("leak", "undecided")),
    Case("devices.py", "teardown", is_quick=True),
    Case("devices.py", "recompiling", is_quick=True),
    Case("devices.py", "full_cache", ("leak", "undecided"), options=("--sample-bytes", "512K")),
    Case("devices.py", "npu_pool", is_quick=True),
    Case("devices.py", "cuda_pool"),
    Case("devices.py", "growing_scratch", ("fragmentation",), is_quick=True),
    Case("devices.py", "second_stream", ("pending",), is_quick=True),
    Case("devices.py", "side_process"),
    Case("devices.py", "sleep_and_wake", is_quick=True),
    Case("devices.py", "inside_driver", ("leak", "undecided"), what="driver", is_quick=True),
    Case("devices.py", "neighbour", (), what="other process"),
    Case("native.cpp", "lost_malloc", is_quick=True),
    Case("native.cpp", "lost_new"),
    Case("native.cpp", "lost_new", preload="libjemalloc.so.2"),
    Case("native.cpp", "lost_new", preload="libmimalloc.so.2"),
    Case("native.cpp", "lost_new", preload="libtcmalloc_minimal.so.4"),
    Case("native.cpp", "raw_mapping"),
    Case("native.cpp", "shrunk_buffers", ("fragmentation",), is_quick=True),
    Case("servers.py", "prompt_cache", what="native heap"),
    Case("servers.py", "chat", held_by="SESSIONS", environment="field"),
    Case("servers.py", "chat_audit", held_by="AUDIT", environment="field"),
    Case("reported.py", "aborted_requests", held_by="outputs"),
    Case("reported.py", "forward_hook", held_by="activations"),
    Case("reported.py", "kept_traceback", held_by="errors"),
    Case("reported.py", "gradient_graph", held_by="model"),
    Case("reported.py", "saved_tensor_hooks", what="tensors"),
    Case("reported.py", "metric_labels", held_by="series"),
    Case("reported.py", "cached_method", held_by="cached_count"),
    Case("reported.py", "pending_tasks", held_by="message"),
    Case("reported.py", "missing_decref", what="arrays"),
    Case("native.cpp", "forgetful_deleter"),
    Case("indirect.py", "undrained_ids", held_by="new_block_ids"),
    Case("indirect.py", "exit_handlers", held_by="atexit", is_quick=True),
    Case("indirect.py", "finalizers", held_by="_registry"),
    Case("indirect.py", "idle_threads", what="thread"),
    Case("indirect.py", "shared_segments", what="shared"),
    Case("indirect.py", "logger_for_each_job", held_by="loggerDict"),
    Case("indirect.py", "captured_log", held_by="captured"),
    Case("indirect.py", "cycled_loader", held_by="batches"),
    Case("indirect.py", "concatenated", held_by="predictions"),
    Case("native.cpp", "unended_stream"),
)
