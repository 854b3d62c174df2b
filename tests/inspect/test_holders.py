"""The paths to Python's objects, and their bytes, on every CPython."""

import json
import os
import re

from holder_case import MINORS, TARGETS, HolderCase, bytes_under, home, python, rows_of
from inspector import inspect


def holders_of_bytearrays(inspection):
    rows = inspection["retained"]
    return [row for row in rows if row["types"][:1] == ["bytearray"] and row["bytes"] >= 100_000]


def paths_of_bytearrays(inspection):
    return sorted(row["path"] for row in holders_of_bytearrays(inspection))


class Paths(HolderCase):
    def test_every_kind_of_holder(self):
        for minor in MINORS:
            with self.subTest(minor=minor):
                target = self.start(python(minor), TARGETS / "every_holder.py")
                inspection = inspect(target.pid)
                # Python's objects in a member's members are counted with the member.
                paths = [re.sub(r"(\[\*\])+$", "[*]", path) for path in json.loads(target.ask())]
                rows = holders_of_bytearrays(inspection)
                self.assertEqual(
                    {row["bytes"] // 100_000: row["path"] for row in rows},
                    dict(enumerate(paths, 1)),
                )
                self.assertEqual(inspection["declined"], {})
                self.assertEqual(
                    {row["path"]: (row["bound_by"], row["bound"]) for row in rows if row["bound"]},
                    {
                        "__main__.in_deque[*]": ("maxlen", 500),
                        "__main__.bounded.<cache>[*]": ("maxsize", 8),
                        "__main__.waiting.queue[*]": ("maxsize", 7),
                    },
                )
                (cycle,) = (row["cycle"] for row in rows if row["cycle"])
                self.assertRegex(cycle, "^Request, (dict, )?functools.partial, tuple$")

    def test_the_users_own_names_come_before_a_librarys(self):
        self.write("site-packages/library.py", "registry = []\nown = [[bytearray(300_000)]]")
        self.write("server.py", "engine = [bytearray(400_000)]")
        source = """
            import atexit, sys, threading
            sys.path.append(sys.path[0] + "/site-packages")
            import library
            from server import engine

            deep = [[[[bytearray(100_000)]]]]
            library.registry.append(deep[0][0][0][0])
            sys.shortcut = library.own[0][0]

            def main():
                model = [[bytearray(200_000)]]
                library.registry.append(model[0][0])
                print("ready", flush=True)
                sys.stdin.read()

            main()
        """
        for minor in (MINORS[0], MINORS[-1]):
            with self.subTest(minor=minor):
                self.assertEqual(
                    paths_of_bytearrays(inspect(self.run_source(python(minor), source).pid)),
                    [
                        "<thread>.main().model[*]",
                        "__main__.deep[*]",
                        "library.own[*]",
                        "server.engine[*]",
                    ],
                )

    def test_no_key_or_value_is_in_any_output(self):
        source = """
            import argparse, collections, json, os, pickle, threading, types

            class Plain:
                pass

            class Attributes(dict):
                def __init__(self, **entries):
                    super().__init__(entries)
                    self.__dict__ = self

            def secret():
                return os.environ["WORD"] + str(next(numbers))

            def data():
                return bytearray(100_000 + 1000 * next(numbers))

            numbers = iter(range(100))
            by_key = {secret(): data(), "value": secret()}
            updated, assigned, local = Plain(), Plain(), threading.local()
            vars(updated).update({secret(): data()})
            setattr(assigned, secret(), data())
            setattr(local, secret(), data())
            setattr(Plain, secret(), data())
            unpickled = pickle.loads(pickle.dumps(assigned))
            unpickled.__dict__[secret()] = unpickled.__dict__.popitem()[1] + b"more"
            namespace = types.SimpleNamespace(**{secret(): data()})
            options = argparse.Namespace(**{secret(): data()})
            both = Attributes(**{secret(): data()})
            row = collections.namedtuple("Row", [secret()])(data())
            globals()[secret()] = data()
            worker = threading.Thread(name=secret())
        """
        for minor in MINORS:
            with self.subTest(minor=minor):
                environment = os.environ | {"WORD": "hunter"}
                target = self.run_source(python(minor), source, env=environment)
                trace = self.directory / f"{minor}.jsonl"
                inspection = inspect(target.pid, "-o", trace)
                self.assertNotIn("hunter", json.dumps(inspection) + trace.read_text())
                hidden = [
                    "Plain",
                    "assigned",
                    "local",
                    "namespace",
                    "options",
                    "unpickled",
                    "updated",
                ]
                self.assertEqual(
                    paths_of_bytearrays(inspection),
                    sorted(
                        ["__main__.*", "__main__.both[*]", "__main__.by_key[*]", "__main__.row[*]"]
                        + [f"__main__.{name}.*" for name in hidden]
                    ),
                )

    def test_imported_code_is_one_row(self):
        source = "import asyncio, email.message, json, typing, unittest, zipfile"
        rows = rows_of(inspect(self.run_source(python(12), source).pid), "python")
        others = [path for path in rows if not path.startswith(("<native>", "__main__"))]
        self.assertEqual([path for path in others if "[*]" not in path][:1], ["<other modules>"])
        self.assertLess(len(others), 10, others)

    def test_a_long_chain_is_one_holder(self):
        source = """
            class Link:
                def __init__(self, rest):
                    self.rest, self.text = rest, bytes(100)

            head = None
            for _ in range(200_000):
                head = Link(head)
        """
        rows = rows_of(inspect(self.run_source(python(12), source).pid), "python")
        self.assertEqual(
            {path: row["blocks"] for path, row in rows.items() if ".head" in path},
            {"__main__.head": 2, "__main__.head.rest": 199_999, "__main__.head.rest.text": 199_999},
        )

    def test_a_shared_and_stripped_library_inside_another_program(self):
        library = self.directory / "libpython3.11.so.1.0"
        source = self.write(
            "embeds.c",
            """
            int Py_BytesMain(int, char **);
            int main(int argc, char **argv) { return Py_BytesMain(argc, argv); }
            """,
        )
        program, prefix = self.directory / "server", home("python-3.11")
        self.run_tool("strip", "-o", library, prefix / "lib" / library.name)
        self.run_tool("gcc", source, library, "-Wl,-rpath,$ORIGIN", "-o", program)
        environment = os.environ | {"PYTHONHOME": str(prefix)}
        target = self.run_source(program, "kept = [bytearray(100_000)]", env=environment)
        self.assertEqual(paths_of_bytearrays(inspect(target.pid)), ["__main__.kept[*]"])


class Bytes(HolderCase):
    def test_random_graphs_match_a_walk_from_inside(self):
        for minor in MINORS:
            for seed in (minor, 100 + minor):
                with self.subTest(minor=minor, seed=seed):
                    target = self.start(python(minor), TARGETS / "random_graph.py", seed)
                    inspection = inspect(target.pid)
                    expected = json.loads(target.ask())
                    found = {holder: bytes_under(inspection, holder) for holder in expected}
                    self.assertEqual(found, expected)

    def test_a_stream_in_memory_has_its_buffer(self):
        for minor in MINORS:
            with self.subTest(minor=minor):
                target = self.run_source(
                    python(minor),
                    """
                    import io
                    appended, rewound, binary = io.StringIO(), io.StringIO(), io.BytesIO()
                    for stream in appended, rewound:
                        stream.write("".join(["x" * 1000] * 1000))
                    rewound.seek(0)
                    rewound.read(1)
                    binary.write(bytes(1_000_000))
                    del stream
                    """,
                )
                inspection = inspect(target.pid)
                # Once it is read, a StringIO keeps four bytes for each character.
                for name, least in ("appended", 1e6), ("rewound", 4e6), ("binary", 1e6):
                    found = bytes_under(inspection, f"__main__.{name}")
                    self.assertTrue(least <= found < 1.3 * least, (name, found))
