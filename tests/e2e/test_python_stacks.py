"""Python stacks and owners, on Debian's interpreter. tests/real has the other versions."""

import subprocess

from harness import DRIVER, error_lines, representative
from python_checks import DEBIAN_PYTHON, MAX_FRAMES, PythonTest, python_stacks
from traces import Trace

WORKER = "/x/site-packages/vllm_ascend/worker/worker_v1.py"
RUNNER = "/x/site-packages/vllm/v1/worker/gpu_model_runner.py"


class PythonStacks(PythonTest):
    @representative
    def test_every_frame_is_what_python_sees(self):
        self.check_interpreter()

    def test_entry_frames_match_the_native_calls_of_the_interpreter(self):
        target = self.target()
        tracer = self.attach(target)
        self.ask(target, "deep 2", "deep_through_c 2")

        trace = tracer.stop()
        for block, entries in zip(trace.block_records(), ([3, 5], [1, 2, 3, 5]), strict=True):
            frames = trace.stack(block)["python"]
            self.assertEqual([i for i, frame in enumerate(frames) if frame.get("entry")], entries)
            self.assertEqual(trace.functions(block).count("_PyEval_EvalFrameDefault"), len(entries))

    def test_each_kind_of_stack_can_be_had_alone(self):
        target = self.target()
        for kind, other in (("python", "native"), ("native", "python")):
            tracer = self.attach(target, "--stacks", kind)
            self.ask(target, "deep 1")
            trace = tracer.stop()
            (stack,) = trace.of_type("stack")
            self.assertEqual(trace.header["options"]["stacks"], [kind])
            self.assertEqual((bool(stack[kind]), stack[other]), (True, []))

    def test_truncated_only_beyond_the_limit(self):
        target = self.target()
        tracer = self.attach(target, "--stacks", "python")
        expected = self.ask(target, f"deep {MAX_FRAMES - 4}", f"deep {MAX_FRAMES - 3}")

        trace = tracer.stop()
        self.assertEqual([len(stack) for stack in expected.values()], [MAX_FRAMES, MAX_FRAMES + 1])
        self.assertEqual(
            [trace.stack(b)["truncated"] for b in trace.block_records()], [False, True]
        )

    def test_a_forked_worker_and_the_loss_of_its_main_thread(self):
        target = self.target()
        tracer = self.attach(target)
        expected = self.ask(target, "reused 20", "fork")
        worker = tracer.wait_for("process", state="attached", count=2)["pid"]
        expected |= self.ask(target, "reused 20", "leave_main")
        tracer.wait_for("process", state="attached", pid=worker, count=2)
        expected |= self.ask(target, "reused 20", "last")
        self.assert_stacks(tracer.finish(lossy=True), expected)

    def test_in_other_namespaces(self):
        self.need("unshare")
        target = self.target("unshare", "--pid", "--mount", "--kill-child", DEBIAN_PYTHON)
        tracer = self.attach(target)
        expected = self.ask(target, "varied 10", "foreign")
        self.assert_stacks(tracer.stop(), expected)

    def test_an_interpreter_that_comes_by_exec(self):
        output = self.directory / "trace.jsonl"
        script = f"""import ctypes
ctypes.CDLL("{DRIVER}").halMemAlloc(ctypes.byref(ctypes.c_void_p()), 4096, 0)"""
        run = self.run_tracer("-o", output, "--", "env", DEBIAN_PYTHON, "-c", script)
        self.assertEqual(run.returncode, 0, run.stderr)
        trace = Trace(output.read_text().splitlines()).check()
        self.assertEqual(python_stacks(trace), {4096: [["<module>", "<string>", 2]]})

    def test_a_name_on_a_page_that_is_not_resident(self):
        target = self.target()
        tracer = self.attach(target)
        self.ask(target, "evicted")
        tracer.wait_for("event", event="MALLOC")
        self.assertEqual(python_stacks(tracer.stop())[1][-1], ["<lambda>", "evicted.py", 1])

    def test_line_tables_beyond_the_bound_cost_only_their_lines(self):
        target = self.target()
        tracer = self.attach(target)
        self.ask(target, "bloated 6")
        tracer.wait_for("event", event="MALLOC")
        frames = python_stacks(tracer.stop())[1][-6:]
        self.assertEqual(frames, [["<lambda>", "bloated.py", n] for n in (None, None, 1, 1, 1, 1)])

    def test_an_unknown_version_gets_native_stacks_and_one_warning(self):
        query = "import sys; print(sys.hexversion)"
        version = int(subprocess.check_output([DEBIAN_PYTHON, "-c", query]))
        old, new = (number.to_bytes(8, "little") for number in (version, 0x036300F0))
        target = self.target(*self.altered_python(old, new))
        tracer = self.attach(target)
        self.ask(target, "deep 1")

        (stack,) = tracer.stop().of_type("stack")
        self.assertEqual((bool(stack["native"]), stack["python"]), (True, []))
        (warning,) = error_lines(tracer.stderr)
        self.assertRegex(warning, "no Python stacks, because .* is not a release of CPython 3.9 to")

    def test_the_summary_leads_with_the_users_own_line(self):
        target = self.target()
        tracer = self.attach(target)
        self.ask(target, "inside /app/a.py:main /app/b.py:load /x/site-packages/t.py:empty")

        tracer.stop()
        shown = [line.strip() for line in tracer.stderr.splitlines() if line.startswith(" " * 6)]
        self.assertEqual(shown[:2], ["load  /app/b.py:1", "main  /app/a.py:1"])
        self.assertEqual(shown[-1], "by way of empty  /x/site-packages/t.py:1")

    def test_whole_stacks_are_in_call_order_in_the_summary_and_the_report(self):
        output = self.directory / "trace.jsonl"
        script = f"""import ctypes
def inner(size):
    ctypes.CDLL("{DRIVER}").halMemAlloc(ctypes.byref(ctypes.c_void_p()), size, 0)
def outer():
    sorted([4096], key=inner)
outer()"""
        run = self.run_tracer("--whole-stacks", "-o", output, "--", DEBIAN_PYTHON, "-c", script)
        report = self.run_tracer("report", "--whole-stacks", output)
        wanted = ["halMemAlloc", "ffi_call", "inner", "_PyFunction_Vectorcall", "outer", "<module>"]
        for text in run.stderr, report.stdout:
            names = [line.split()[0] for line in text.splitlines() if line.startswith(" " * 6)]
            names = names[: names.index("_start")]
            self.assertEqual([name for name in names if name in wanted], wanted)
            self.assertNotIn("_PyEval_EvalFrameDefault", names)


class Owners(PythonTest):
    def check(self, owners, *arguments):
        target = self.target()
        tracer = self.attach(target, *arguments)
        self.ask(target, *(f"inside {places}" for places in owners))

        trace = tracer.stop()
        expected = [labels and f"TORCH_CPU@{labels}" for labels in owners.values()]
        self.assertEqual([block["owner"] for block in trace.block_records()], expected)
        self.assertEqual([event["attr"].get("owner") for event in trace.events()], expected)

    def test_built_in_rules(self):
        self.check(
            {
                "/x/torch/optim/adam.py:step": "optimizer_state",
                "/x/torch/optim/optimizer.py:wrapper /app/lion.py:step": "optimizer_state",
                f"{WORKER}:load_model {RUNNER}:load_model": "vllm@weights",
                f"{RUNNER}:initialize_kv_cache": "vllm@kv_cache",
                f"{RUNNER}:profile_run {RUNNER}:execute_model": "vllm@profile",
                f"{WORKER}:compile_or_warm_up_model {RUNNER}:capture_model": (
                    "vllm@warmup@graph_pool"
                ),
                f"{WORKER}:execute_model {RUNNER}:execute_model": "vllm@serve",
                f"{WORKER}:sample_tokens {RUNNER}:sample_tokens": "vllm@serve",
                f"{WORKER}:execute_dummy_batch {RUNNER}:_dummy_run": "vllm@serve",
                f"{WORKER}:wake_up": "vllm@wake_up",
                "/app/engine.py:execute_model /app/engine.py:step": None,
            }
        )

    def test_a_users_rules_add_and_override(self):
        rules = self.directory / "rules"
        rules.write_text("# ours\n\ncache@hot  fill_*  */app/*.py \r\nmine load_model *\n")
        self.check(
            {
                f"{RUNNER}:execute_model /app/c.py:fill_up": "vllm@serve@cache@hot",
                f"{RUNNER}:load_model": "mine",
                "/lib/c.py:fill_up": None,
            },
            *("--owners", rules),
        )

    def test_bad_rules_are_refused(self):
        rules = self.directory / "rules"
        self.assert_refused(self.run_tracer("--owners", rules, "--", "true"), 2, "No such file")
        rules.write_text("cache fill app.py\n", encoding="utf-16")
        self.assert_refused(self.run_tracer("--owners", rules, "--", "true"), 2, "UTF-16")
        for text in ("a b c\nlabel\n", "a b c\nlabel function \n"):
            rules.write_text(text)
            run = self.run_tracer("--owners", rules, "--", "true")
            self.assert_refused(run, 2, "rules:2: not a rule; write LABEL FUNCTION FILE")
