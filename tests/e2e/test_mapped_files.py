"""Probing the file that the target really mapped, wherever it is and however it was linked."""

import mmap
import os
import shutil

import abi
from harness import BARE_PUPPET, DRIVER, GGML, TraceTest, freed, live
from puppet import OUT
from settings import STANDIN, eventually
from traces import pick

V3_DRIVER = STANDIN / "v3/libascend_hal.so"
V2_FRAMES = ["halMemAllocInner", "halMemAlloc", "puppet::invoke", "puppet::call"]
NEW_PID_NAMESPACE = ("unshare", "--pid", "--fork", "--kill-child", "--mount-proc")


class FileTest(TraceTest):
    def copy(self, source, name):
        path = self.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, path)
        return path

    def check_traced(self, puppet, module, tracer=None, lossy=False):
        tracer = tracer or self.attach(puppet)
        kept, released = puppet.alloc(1024), puppet.alloc(2048)
        puppet.free(released)

        trace = tracer.stop(lossy=lossy)
        self.assertEqual(trace.blocks(pid=puppet.pid), [live(kept, 1024), freed(released, 2048)])
        event = trace.events()[0]
        self.assertEqual(trace.functions(event)[:4], V2_FRAMES)
        self.assertEqual(trace.functions(event)[-1], "_start")
        self.assertEqual(trace.stack(event)["native"][0]["module"], str(module))
        return trace


class Files(FileTest):
    def test_a_path_with_spaces_and_an_unrelated_name(self):
        path = self.copy(DRIVER, 'CANN 9.0 "beta"/lib vendor.so.1')
        self.check_traced(self.puppet_with(path), path)

    def test_deleted_library_and_executable(self):
        library, program = self.copy(DRIVER, DRIVER.name), self.copy(BARE_PUPPET, "puppet")
        puppet = self.puppet(program)
        puppet.do("load", library)
        library.unlink()
        program.unlink()
        self.check_traced(puppet, library)

    def test_replaced_library(self):
        library = self.copy(DRIVER, DRIVER.name)
        puppet = self.puppet_with(library)
        self.copy(V3_DRIVER, "upgrade").replace(library)
        self.check_traced(puppet, library)

    def test_two_copies_in_one_process(self):
        paths = [self.copy(DRIVER, f"{name}/{DRIVER.name}") for name in ("a", "b")]
        puppet = self.puppet_with(*paths)
        tracer = self.attach(puppet)
        second = puppet.alloc(8192)
        puppet.do("unload")
        first = puppet.alloc(1024)

        trace = tracer.stop()
        self.assertEqual(trace.blocks(), [live(second, 8192), live(first, 1024)])
        self.assertEqual(
            [trace.stack(event)["native"][0]["module"] for event in trace.events()],
            [str(paths[1]), str(paths[0])],
        )

    def test_a_library_overwritten_in_place_between_two_processes(self):
        library = self.copy(V3_DRIVER, DRIVER.name)
        first, second = self.puppet_with(library), self.puppet_with()
        tracer = self.tracer("-p", f"{first.pid},{second.pid}")
        first.do("unload")
        self.copy(DRIVER, DRIVER.name)
        second.do("load", library)
        tracer.wait_for_probes(second.pid, "ascend")
        self.check_traced(second, library, tracer)

    def wait_for_no_breakpoints(self, puppet, path):
        """The kernel puts a file's breakpoints into every private mapping of it, code or not."""
        content = path.read_bytes()
        file = puppet.status("open", bytes(path), os.O_RDONLY)
        address = puppet.result("mmap", 0, len(content), mmap.PROT_READ, mmap.MAP_PRIVATE, file, 0)
        with open(f"/proc/{puppet.pid}/mem", "rb", buffering=0) as memory:
            eventually(
                lambda: os.pread(memory.fileno(), len(content), address) == content,
                "the probes to leave an unloaded file",
            )
        puppet.result("munmap", address, len(content))

    def test_a_library_overwritten_in_place_and_loaded_again(self):
        library = self.copy(V3_DRIVER, DRIVER.name)
        puppet = self.puppet_with(library)
        tracer = self.attach(puppet)
        puppet.do("unload")
        self.wait_for_no_breakpoints(puppet, library)
        self.copy(DRIVER, DRIVER.name)
        puppet.do("load", library)
        tracer.wait_for_probes(puppet.pid, "ascend", count=2)
        self.check_traced(puppet, library, tracer)


class Linking(TraceTest):
    def test_every_version_of_a_symbol(self):
        puppet = self.puppet_with(STANDIN / "versioned/libascend_hal.so")
        tracer = self.attach(puppet)
        blocks = []
        for size, version in (1024, "HAL_1"), (2048, "HAL_2"):
            ptr = puppet.call(f"halMemAlloc@{version}", OUT, size, abi.flag())
            puppet.call(f"halMemFree@{version}", ptr)
            blocks.append(freed(ptr, size))

        trace = tracer.stop()
        self.assertEqual(trace.blocks(), blocks)
        self.assertEqual([call.name for call in trace.calls()], ["halMemAlloc", "halMemFree"] * 2)

    def test_ifunc(self):
        puppet = self.puppet_with(STANDIN / "ifunc/libascend_hal.so")
        puppet.free(puppet.alloc(64))
        tracer = self.attach(puppet)
        kept, released = puppet.alloc(1024), puppet.alloc(2048)
        puppet.free(released)

        trace = tracer.stop()
        self.assertEqual(trace.blocks(), [live(kept, 1024), freed(released, 2048)])
        self.assertEqual(len(trace.events()), 3)

    def test_static_link(self):
        program = self.program(STANDIN / "host/static-leaker")
        tracer = self.attach(program)
        ptr = int(program.ask(1024), 16)
        self.assertEqual(program.finish(), 0)

        trace = tracer.finish()
        self.assertEqual(trace.blocks(), [live(ptr, 1024)])
        functions = trace.functions(trace.events()[0])
        self.assertEqual(
            functions[:3] + functions[-1:], ["halMemAllocInner", "halMemAlloc", "main", "_start"]
        )


class Containers(FileTest):
    def setUp(self):
        super().setUp()
        self.need("unshare", "nsenter")

    def contained(self, setup):
        """A puppet with its own mounts and process ids, after a script run in the directory."""
        script = f'cd "$0" && {setup} && exec "$@"'
        return self.puppet(
            BARE_PUPPET, prefix=(*NEW_PID_NAMESPACE, "sh", "-c", script, self.directory)
        )

    def test_the_same_path_is_another_file_outside(self):
        path = self.copy(GGML, f"lib/{DRIVER.name}")
        self.copy(DRIVER, f"image/{DRIVER.name}")
        puppet = self.contained("mount -t tmpfs tmpfs lib && cp image/* lib")
        puppet.do("load", path)

        (process,) = self.check_traced(puppet, path).of_type("process")
        self.assertEqual(pick(process, "pid", "ns_pid", "probes"), (puppet.pid, 1, ["ascend"]))

    def overlay(self):
        self.copy(DRIVER, f"image/{DRIVER.name}")
        puppet = self.contained(
            "mkdir layers root && mount -t tmpfs tmpfs layers && mkdir layers/upper layers/work && "
            "mount -t overlay -o lowerdir=image,upperdir=layers/upper,workdir=layers/work "
            "overlay root"
        )
        return puppet, self.directory / "root" / DRIVER.name

    def test_overlayfs(self):
        puppet, path = self.overlay()
        puppet.do("load", path)
        self.check_traced(puppet, path)

    def test_overlayfs_library_loaded_after_the_attach(self):
        puppet, path = self.overlay()
        tracer = self.attach(puppet)
        puppet.do("load", path)
        tracer.wait_for_probes(puppet.pid, "ascend")
        self.check_traced(puppet, path, tracer)

    def test_the_tracer_inside_a_pid_namespace(self):
        init = self.contained("true")
        init.do("load", DRIVER)
        pid = int(init.ask("fork"))
        target = self.stage.accept()
        tracer = self.tracer("-p", pid, prefix=("nsenter", "-t", init.pid, "--pid", "--mount"))
        tid = int(target.ask("thread", "call", "halMemAlloc", OUT, 1024, abi.flag()).split()[0])
        child_pid = int(target.ask("fork"))
        child = self.stage.accept()
        tracer.wait_for_probes(child_pid, "ascend")
        child.alloc(2048)
        child.exit()
        target.exit()

        trace = tracer.finish()
        self.assertEqual(
            [pick(block, "pid", "tid", "size") for block in trace.block_records()],
            [(pid, tid, 1024), (child_pid, child_pid, 2048)],
        )
        self.assertEqual(trace.functions(trace.events()[1])[:4], V2_FRAMES)
