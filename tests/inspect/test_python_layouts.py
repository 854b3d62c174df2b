"""The layouts of Python's objects against each version's own headers, on both CPUs.

Those that no header declares, such as a deque's, are checked by test_holders.py.
"""

import subprocess
import unittest

from holder_case import MINORS, home
from settings import ROOT

COMPILERS = ("gcc", "aarch64-linux-gnu-gcc")
# Compiles only if the optimiser finds every comparison true, so it serves for the other CPU too.
CHECK = """
#define Py_BUILD_CORE 1
#include <Python.h>
#include <frameobject.h>
#include <structmember.h>
#include <internal/pycore_interp.h>
#include <internal/pycore_object.h>
#if PY_MINOR_VERSION >= 10
#include <internal/pycore_moduleobject.h>
#endif
#if PY_MINOR_VERSION >= 11
#include <internal/pycore_dict.h>
#include <internal/pycore_frame.h>
#endif
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_genobject.h>
#include <internal/pycore_interpframe.h>
#endif
#include "inspect/python_layouts.c"
#define our object_layouts[PY_MINOR_VERSION - 9]
void differs(void) __attribute__((error("differs from the headers")));
void check(void) {
"""


def since(minor, **choices):
    return [choice for key, choice in choices.items() if int(key[1:]) <= minor][-1]


def offsets(minor):
    """For each structure, our offset and their field. None stands for one that it lacks."""
    frame = "_PyInterpreterFrame" if minor >= 11 else "PyFrameObject"
    type_fields = "name basicsize itemsize flags weaklistoffset members base dict dictoffset"
    type_offsets = "NAME BASIC_SIZE ITEM_SIZE FLAGS WEAK_LIST_OFFSET MEMBERS BASE DICT DICT_OFFSET"
    for ours, theirs in zip(type_offsets.split(), type_fields.split(), strict=True):
        yield "PyTypeObject", {f"TYPE_{ours}": f"tp_{theirs}"}
    for field in ("bases", "mro", "subclasses"):
        yield "PyTypeObject", {f"TYPE_{field.upper()}": f"tp_{field}"}
    yield "PyVarObject", {"OBJECT_TYPE": "ob_base.ob_type", "OBJECT_LENGTH": "ob_size"}
    yield "PyListObject", {"LIST_ITEMS": "ob_item", "LIST_ALLOCATED": "allocated"}
    yield "PyTupleObject", {"our.tuple_items": "ob_item"}
    yield "PyDictObject", {"OBJECT_LENGTH": "ma_used", "DICT_KEYS": "ma_keys"}
    yield "PyDictObject", {"DICT_VALUES": "ma_values"}
    yield "PySetObject", {"SET_MASK": "mask", "SET_TABLE": "table", "SET_SMALL_TABLE": "smalltable"}
    yield "PyByteArrayObject", {"BYTEARRAY_ALLOCATED": "ob_alloc", "BYTEARRAY_DATA": "ob_bytes"}
    yield "PyMemoryViewObject", {"MEMORYVIEW_OBJECT": "view.obj", "24": "mbuf"}
    yield "_PyManagedBufferObject", {"40": "master.obj"}
    yield "PyLongObject", {"INT_DIGITS": since(minor, v9="ob_digit", v12="long_value.ob_digit")}
    yield "PyMemberDef", {"8": "type", "16": "offset", "32": "doc"}
    yield "PyHeapTypeObject", {"our.type_name": "ht_name", "our.type_name + 16": "ht_qualname"}
    yield "PyHeapTypeObject", {"our.type_shared_keys": "ht_cached_keys"}
    for field in ("code", "globals", "defaults", "closure"):
        yield "PyFunctionObject", {f"our.function_{field}": f"func_{field}"}
    yield "PyFunctionObject", {"our.function_defaults + 8": "func_kwdefaults"}
    yield "PyBaseExceptionObject", {"EXCEPTION_ARGS": "args"}
    for index, field in enumerate(("traceback", "context", "cause")):
        yield "PyBaseExceptionObject", {f"our.exception_traceback + {8 * index}": field}
    yield "_PyErr_StackItem", {"our.handled_value": "exc_value"}
    yield "PyThreadState", {"our.thread_exception": "exc_info", "our.thread_dict": "dict"}
    yield "PyThreadState", {"our.thread_context": "context"}
    yield "PyFrameObject", {"our.frame_object_back": "f_back"}
    yield "PyFrameObject", {"our.frame_object_frame": since(minor, v9=None, v11="f_frame")}
    fields = {
        "our.code_flags": "co_flags",
        "our.code_stack_size": "co_stacksize",
        "our.code_constants": "co_consts",
        "our.code_names": "co_names",
        "our.code_variables": since(minor, v9="co_varnames", v11="co_localsplusnames"),
        "our.code_cells": since(minor, v9="co_cellvars", v11=None),
        "our.code_free": since(minor, v9="co_freevars", v11=None),
    }
    yield "PyCodeObject", fields
    top = since(minor, v9="f_stacktop", v10="f_stackdepth", v11="stacktop", v14="stackpointer")
    fields = {
        "our.frame_function": since(minor, v9=None, v11="f_func", v12="f_funcobj"),
        "our.frame_globals": "f_globals",
        "our.frame_namespace": "f_locals",
        "our.frame_object": since(minor, v9=None, v11="frame_obj"),
        "our.frame_state": since(minor, v9="f_executing", v10="f_state", v11=None),
        "our.frame_top": top,
        "our.frame_variables": since(minor, v9="f_localsplus", v11="localsplus"),
    }
    yield frame, fields
    fields = {
        "our.generator_frame": since(minor, v9="gi_frame", v11="gi_iframe"),
        "our.generator_state": since(minor, v9=None, v11="gi_frame_state"),
        "our.generator_exception": "gi_exc_state",
    }
    yield "PyGenObject", fields
    if minor >= 10:
        yield "PyModuleObject", {"MODULE_DICT": "md_dict"}
    if minor >= 11:
        yield "PyDictValues", {"our.values_items": "values"}
        fields = {"8": "dk_log2_size", "9": "dk_log2_index_bytes", "10": "dk_kind"}
        yield "PyDictKeysObject", fields | {"16": "dk_usable", "24": "dk_nentries"}
        yield "PyDictKeysObject", {"32": "dk_indices"}
    if minor >= 13:
        yield "PyDictValues", {"VALUES_ARE_VALID": "valid"}


def facts(minor):
    for structure, fields in offsets(minor):
        for ours, theirs in fields.items():
            yield f"{ours} == " + (f"offsetof({structure}, {theirs})" if theirs else "0")
    yield f"our.minor == {minor} && PY_MINOR_VERSION == {minor}"
    yield "our.heap_type_size == sizeof(PyHeapTypeObject)"
    yield "our.function_size == sizeof(PyFunctionObject)"
    yield "GC_HEADER == sizeof(PyGC_Head) && OBJECT_HEADER == sizeof(PyObject)"
    yield "FLAG_HEAP_TYPE == Py_TPFLAGS_HEAPTYPE && FLAG_READY == Py_TPFLAGS_READY"
    yield "FLAG_GC == Py_TPFLAGS_HAVE_GC && FLAG_TYPE_SUBCLASS == Py_TPFLAGS_TYPE_SUBCLASS"
    yield "MEMBER_OBJECT == T_OBJECT && MEMBER_OBJECT_EX == T_OBJECT_EX"
    yield "MEMBER_INT == T_INT && MEMBER_SSIZE == T_PYSSIZET"
    yield "CODE_COROUTINE == CO_COROUTINE && CODE_ASYNC_GENERATOR == CO_ASYNC_GENERATOR"
    if minor >= 11:
        yield "FLAG_MANAGED_DICT == Py_TPFLAGS_MANAGED_DICT && DICT_KEYS_GENERAL == 0"
        yield "FRAME_OWNED_BY_OBJECT == FRAME_OWNED_BY_FRAME_OBJECT"
        yield "FRAME_EXECUTING == 0 && FRAME_SUSPENDED < 0 && FRAME_COMPLETED > 0"
    if minor >= 12:
        yield "FLAG_MANAGED_WEAK_LIST == Py_TPFLAGS_MANAGED_WEAKREF"
    if minor >= 13:
        yield "FLAG_INLINE_VALUES == Py_TPFLAGS_INLINE_VALUES"
        yield "MANAGED_DICT == MANAGED_DICT_OFFSET"
    if minor >= 14:
        yield "Py_TAG_REFCNT == 1 && Py_INT_TAG == 3"


class Layouts(unittest.TestCase):
    def test_they_match_the_headers_on_both_cpus(self):
        for minor in MINORS:
            headers = home(f"python-3.{minor}") / f"include/python3.{minor}"
            checks = "".join(f'#line 1 "{f}"\nif (!({f})) differs();\n' for f in facts(minor))
            for compiler in COMPILERS:
                with self.subTest(minor=minor, compiler=compiler):
                    options = ["-O2", "-xc", "-", "-S", "-o-", f"-I{headers}", f"-I{ROOT}/user"]
                    source = f"{CHECK}{checks}}}"
                    run = subprocess.run(
                        [compiler, *options], input=source, text=True, capture_output=True
                    )
                    self.assertEqual(run.returncode, 0, run.stderr)
