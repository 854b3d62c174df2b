"""Each way to get the tracer gives one that works away from the checkout."""

import json
import os
import platform
import shutil
import struct
import subprocess

from harness import TraceTest
from settings import BUILD, ROOT, STANDIN, TIMEOUT, TRACER
from traces import Trace

HOST = platform.machine()
DEBIAN_ARCH = {"x86_64": "amd64", "aarch64": "arm64"}
ELF_MACHINE = {"x86_64": 62, "aarch64": 183}
PT_INTERP = 3
LEAK_SIZE = 256 * 1024
FILES = {
    "bin/memscope-bpf",
    "lib/memscope-bpf/libascend_kernel_hook.so",
    "lib/memscope-bpf/libmemscope-mstx.so",
    "share/bash-completion/completions/memscope-bpf",
    "share/doc/memscope-bpf/README.md",
    "share/man/man8/memscope-bpf.8",
}


def run(*command, **options):
    result = subprocess.run(
        [str(word) for word in command], capture_output=True, text=True, **options
    )
    assert result.returncode == 0, f"{command}:\n{result.stdout}{result.stderr}"
    return result.stdout


def version():
    return run(TRACER, "--version").split()[1]


class Installed(TraceTest):
    def unpack_tarball(self, arch):
        name = f"memscope-bpf-{version()}-{arch}"
        run("tar", "-C", self.directory, "-xf", BUILD / f"dist/{name}.tar.gz")
        return self.directory / name

    def unpack_deb(self, arch):
        package = BUILD / f"dist/memscope-bpf_{version()}_{DEBIAN_ARCH[arch]}.deb"
        self.assertEqual(run("dpkg-deb", "-f", package, "Architecture").strip(), DEBIAN_ARCH[arch])
        run("dpkg-deb", "--extract", package, self.directory / arch)
        return self.directory / arch / "usr"

    def assert_complete(self, prefix):
        files = (path for path in prefix.rglob("*") if path.is_file())
        self.assertEqual({str(f.relative_to(prefix)).removesuffix(".gz") for f in files}, FILES)

    def assert_static(self, prefix, arch):
        image = (prefix / "bin/memscope-bpf").read_bytes()
        machine, table, entry_size, entries = struct.unpack_from("<18xH12xQ14xHH", image)
        kinds = [struct.unpack_from("<I", image, table + i * entry_size)[0] for i in range(entries)]
        self.assertEqual(machine, ELF_MACHINE[arch])
        self.assertNotIn(PT_INTERP, kinds)

    def assert_traces(self, prefix):
        server = self.program(STANDIN / "v2/server", "-w", "-t", 2, "-n", 400, "-p", 0, "-k", 50)
        tracer = self.start(
            *(prefix / "bin/memscope-bpf", "-p", server.pid, "-d", int(TIMEOUT)),
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env={},
        )
        header = tracer.stdout.readline()
        self.assertEqual(json.loads(header)["type"], "header")
        self.assertEqual(server.ask("start"), f"done 400 8 {8 * LEAK_SIZE}")

        trace = Trace([header, *tracer.stdout]).check()
        self.assertEqual(tracer.wait(TIMEOUT), 0)
        self.assertEqual(len(trace.blocks()), 400)
        leaked = trace.block_records(state="live")
        self.assertEqual([block["size"] for block in leaked], [LEAK_SIZE] * 8)
        self.assertIn("leak_kv_cache_block", trace.functions(leaked[0]))

    def test_every_package_is_complete_and_static(self):
        for arch in DEBIAN_ARCH:
            for prefix in (self.unpack_tarball(arch), self.unpack_deb(arch)):
                with self.subTest(prefix=prefix):
                    self.assert_complete(prefix)
                    self.assert_static(prefix, arch)

    def test_the_tarball_traces(self):
        self.assert_traces(self.unpack_tarball(HOST))

    def test_the_deb_traces(self):
        self.assert_traces(self.unpack_deb(HOST))

    def test_a_clone_that_root_installs_traces_and_stays_its_owners(self):
        clone, destination = self.directory / "clone", self.directory / "root"
        nobody = 65534
        # Nothing may come from the make that runs this test.
        plain = {"PATH": os.environ["PATH"]}
        run("git", "clone", "--quiet", "--no-hardlinks", ROOT, clone)
        run("chown", "-R", f"{nobody}:{nobody}", self.directory)
        install = ("install", f"DESTDIR={destination}", "PREFIX=/opt/memscope")
        run("make", f"-j{os.cpu_count()}", *install, cwd=clone, env=plain)

        self.assertEqual([path for path in clone.rglob("*") if path.lstat().st_uid != nobody], [])
        (clone / "user/cli/main.c").touch()
        self.assertIn("LINK", run("make", cwd=clone, env=plain, user=nobody, group=nobody))

        shutil.rmtree(clone)
        self.assert_complete(destination / "opt/memscope")
        self.assert_traces(destination / "opt/memscope")
