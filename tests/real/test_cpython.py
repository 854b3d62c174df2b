"""Each supported CPython, as conda-forge builds it, and the layouts against its own headers."""

import subprocess

from harness import C10, error_lines
from programs import python_home
from python_checks import PythonTest, python_stacks
from settings import ROOT
from traces import Trace

MINORS = range(9, 15)
COMPILERS = ("gcc", "aarch64-linux-gnu-gcc")
EMBEDDER = """
int Py_BytesMain(int, char **);
int main(int argc, char **argv) { return Py_BytesMain(argc, argv); }
"""
LATE_EMBEDDER = """
#include <dlfcn.h>
int main(int argc, char **argv) {
    dlopen(argv[argc - 1], RTLD_NOW);
    int (*run)(int, char **) = dlsym(dlopen(LIBPYTHON, RTLD_NOW | RTLD_GLOBAL), "Py_BytesMain");
    return run(argc, argv);
}
"""
# One C thread that goes in and out of Python, getting a new thread state each time.
ALTERNATOR = """
#include <pthread.h>
static void *(*alloc)(long);
static void *work(void *callback) {
    for (long i = 0; i < 40; i++)
        i % 4 < 2 ? (void)alloc(1000 + i) : ((void (*)(void))callback)();
    return 0;
}
void alternate(void *alloc_cpu, void *callback) {
    pthread_t thread;
    alloc = alloc_cpu;
    pthread_create(&thread, 0, work, callback);
    pthread_join(thread, 0);
}
"""

# Compiles only if the optimiser finds every comparison true, so it serves for the other CPU too.
LAYOUT_CHECK = """
#define Py_BUILD_CORE 1
#include <Python.h>
#include <frameobject.h>
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe.h>
#elif PY_MINOR_VERSION >= 11
#include <internal/pycore_frame.h>
#endif
#include "python/versions.c"
#define version versions[PY_MINOR_VERSION - OLDEST_PYTHON_MINOR]
#define layout version.layout
#define STATE(field, value) \\
    ({ union { PyASCIIObject text; unsigned char bytes[64]; } u = { .bytes = { 0 } }; \\
       u.text.state.field = value; u.bytes[PY_STR_STATE]; })
void differs(void) __attribute__((error("differs from the headers")));
void check(void) {
"""


def facts(minor):
    """C expressions that must hold."""
    frame = "_PyInterpreterFrame" if minor >= 11 else "PyFrameObject"

    def since(**choices):
        return [choice for key, choice in choices.items() if int(key[1:]) <= minor][-1]

    offsets = {
        "PyThreadState": {
            "PY_THREAD_PREVIOUS": "prev",
            "PY_THREAD_NEXT": "next",
            "PY_THREAD_INTERPRETER": "interp",
            "layout.thread_frame": since(v9="frame", v11="cframe", v13="current_frame"),
            "layout.thread_uses": "gilstate_counter",
            "layout.thread_pthread": "thread_id",
            "layout.thread_serial": "id",
        },
        frame: {
            "layout.frame_back": since(v9="f_back", v11="previous"),
            "layout.frame_code": since(v9="f_code", v13="f_executable"),
            "layout.frame_position": since(v9="f_lasti", v11="prev_instr", v13="instr_ptr"),
            "layout.frame_is_entry": since(v9=None, v11="is_entry", v12=None),
            "layout.frame_owner": since(v9=None, v11="owner"),
        },
        "PyCodeObject": {
            "layout.code_first_line": "co_firstlineno",
            "layout.code_file": "co_filename",
            "layout.code_name": "co_name",
            "layout.code_lines": since(v9="co_lnotab", v10="co_linetable"),
            "layout.code_first_traceable": since(v9=None, v11="_co_firsttraceable"),
        },
        "_PyCFrame": {"layout.cframe_frame": since(v9=None, v11="current_frame", v13=None)},
        "PyASCIIObject": {"PY_OBJECT_LENGTH": "length", "PY_STR_STATE": "state"},
        "PyBytesObject": {"PY_OBJECT_LENGTH": "ob_base.ob_size", "PY_BYTES_DATA": "ob_sval"},
        "PyUnicodeObject": {"layout.compact_data": "data"},
        "PyTypeObject": {"PY_TYPE_BASIC_SIZE": "tp_basicsize", "PY_TYPE_DEALLOC": "tp_dealloc"},
    }
    if minor >= 13:
        offsets["_PyRuntimeState"] = {
            f"version.published.{ours}": f"debug_offsets.{theirs}"
            for ours, theirs in (
                ("runtime_interpreters", "runtime_state.interpreters_head"),
                ("interpreter_next", "interpreter_state.next"),
                ("interpreter_threads", "interpreter_state.threads_head"),
            )
        }
    else:
        offsets["_PyRuntimeState"] = {"layout.runtime_interpreters": "interpreters.head"}
        offsets["PyInterpreterState"] = {
            "layout.interpreter_next": "next",
            "layout.interpreter_threads": since(v9="tstate_head", v11="threads.head"),
        }
    for structure, fields in offsets.items():
        for ours, theirs in fields.items():
            yield f"{ours} == " + (f"offsetof({structure}, {theirs})" if theirs else "0")
    yield f"version.minor == {minor} && PY_MINOR_VERSION == {minor}"
    yield f"layout.has_cframe == {since(v9=0, v11=1, v13=0)}"
    yield "layout.frame_size >= layout.frame_position + 8 && layout.frame_size > layout.frame_owner"
    yield "layout.code_size == " + since(
        v9="sizeof(PyCodeObject)", v11="offsetof(PyCodeObject, co_code_adaptive)"
    )
    yield "layout.ascii_data == sizeof(PyASCIIObject)"
    yield "layout.compact_data == sizeof(PyCompactUnicodeObject)"
    yield "STATE(compact, 1) == PY_STR_COMPACT && STATE(ascii, 1) == PY_STR_ASCII"
    yield "PY_STR_WIDTH(STATE(kind, PyUnicode_4BYTE_KIND)) == 4"
    if minor >= 11:
        yield "PY_OWNED_BY_THREAD == FRAME_OWNED_BY_THREAD"
        yield "PY_OWNED_BY_GENERATOR == FRAME_OWNED_BY_GENERATOR"
    if minor >= 12:
        yield "PY_OWNED_BY_C == FRAME_OWNED_BY_" + since(v12="CSTACK", v14="INTERPRETER")


class CPython(PythonTest):
    def compile(self, compiler, source, *options):
        command = [compiler, "-O2", "-xc", "-", *options]
        run = subprocess.run(command, input=source, text=True, capture_output=True)
        self.assertEqual(run.returncode, 0, run.stderr)

    def test_layouts_match_the_headers_on_both_cpus(self):
        self.need(*COMPILERS)
        for minor in MINORS:
            headers = python_home(f"3.{minor}") / f"include/python3.{minor}"
            checks = "".join(
                f'#line 1 "{fact}"\nif (!({fact})) differs();\n' for fact in facts(minor)
            )
            includes = [f"-I{path}" for path in (headers, ROOT / "include", ROOT / "user")]
            for compiler in COMPILERS:
                with self.subTest(minor=minor, compiler=compiler):
                    self.compile(compiler, f"{LAYOUT_CHECK}{checks}}}", "-S", "-o-", *includes)

    def test_static_interpreters(self):
        for minor in MINORS:
            with self.subTest(minor=minor):
                trace = self.check_interpreter(python_home(f"3.{minor}") / "bin/python")
                for stack in trace.of_type("stack", truncated=False):
                    names = (frame["function"] or "" for frame in stack["native"])
                    self.assertEqual(
                        sum(name.startswith("_PyEval_EvalFrameDefault") for name in names),
                        sum("entry" in frame for frame in stack["python"]),
                    )

    def test_builds_without_probes_are_sampled(self):
        for minor in MINORS[1::2]:
            with self.subTest(minor=minor):
                self.check_sampling(python_home(f"3.{minor}") / "bin/python")

    def test_stripped_shared_libraries(self):
        for minor in (MINORS[0], MINORS[-1]):
            with self.subTest(minor=minor):
                home, name = python_home(f"3.{minor}"), f"libpython3.{minor}.so.1.0"
                library, program = self.directory / name, self.directory / f"embeds-{minor}"
                subprocess.run(["strip", "-o", library, home / "lib" / name], check=True)
                self.compile(
                    "gcc", EMBEDDER, "-xnone", library, "-Wl,-rpath,$ORIGIN", "-o", program
                )
                self.check_interpreter("env", f"PYTHONHOME={home}", program)

    def test_a_thread_that_is_only_at_times_in_python(self):
        library = self.directory / "alternator.so"
        self.compile("gcc", ALTERNATOR, "-shared", "-fPIC", "-o", library)
        for minor in MINORS[::2]:
            with self.subTest(minor=minor):
                target = self.target(python_home(f"3.{minor}") / "bin/python")
                tracer = self.attach(target)
                expected = self.ask(target, f"alternate {library}")
                outside: dict = {1000 + i: [] for i in range(40) if i % 4 < 2}
                self.assert_stacks(tracer.stop(), expected | outside)

    def test_an_interpreter_that_comes_by_dlopen(self):
        home, program = python_home("3.12"), self.directory / "embeds"
        library = home / "lib/libpython3.12.so.1.0"
        self.compile("gcc", LATE_EMBEDDER, f'-DLIBPYTHON="{library}"', "-o", program)
        script = "import ctypes, sys\nctypes.CDLL(sys.argv[1])._ZN3c109alloc_cpuEm(7)"
        run = self.run_tracer("--", "env", f"PYTHONHOME={home}", program, "-c", script, C10)
        trace = Trace(run.stdout.splitlines()).check()
        self.assertEqual(python_stacks(trace), {7: [["<module>", "<string>", 2]]})

    def test_a_free_threaded_build_gets_native_stacks_and_one_warning(self):
        targets = [self.target(python_home("3.13t") / "bin/python") for _ in range(2)]
        tracer = self.tracer("-p", ",".join(str(target.pid) for target in targets))
        self.ask(targets[0], "deep 1")

        trace = tracer.stop()
        (block,) = trace.block_records()
        self.assertEqual(trace.stack(block)["python"], [])
        self.assertIn("Py_RunMain", trace.functions(block))
        (warning,) = error_lines(tracer.stderr)
        self.assertRegex(warning, "no Python stacks, because .* is a free-threaded build")
