#!/usr/bin/env python3
"""Run a command on one of Debian's kernels, under QEMU's software emulation.

The command runs as root in /src, which holds tests/ and, as build/, the static tracer and the
stand-ins for the guest's CPU. Its output and exit status become this script's. A kernel warning,
an oops or a timeout gives status 125. Without a command, the end-to-end subset runs.

examples:
  tests/kernels/guest.py 5.10-arm64 -- build/memscope-bpf doctor
  tests/kernels/guest.py 5.10-arm64 -- sh -c 'build/memscope-bpf -o /tmp/t -- true; cat /tmp/t'
  tests/kernels/guest.py --no-build --copy ./probe 6.1-arm64 -- ./probe
"""

import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import images

ROOT = Path(__file__).resolve().parents[2]
GUEST_FAILED = 125
SUITE = ("python3", "tests/run.py", "tests/e2e")


class Guest(NamedTuple):
    release: str
    arch: str


GUESTS = {
    "5.10-arm64": Guest("bullseye", "aarch64"),
    "6.1-arm64": Guest("bookworm", "aarch64"),
    "5.10-amd64": Guest("bullseye", "x86_64"),
}
# pauth-impdef signs pointers with a cheap hash; emulating the architected cipher is far slower.
MACHINES = {
    "aarch64": ("-machine", "virt", "-cpu", "max,pauth-impdef=on,sve=off"),
    "x86_64": ("-machine", "q35", "-cpu", "Nehalem"),
}
CONSOLES = {"aarch64": "ttyAMA0", "x86_64": "ttyS0"}
# Emulation is slow enough to trip the lockup detectors, and side channels do not matter here.
KERNEL_OPTIONS = "quiet panic=-1 oops=panic mitigations=off nowatchdog cryptomgr.notests"


def payload(build: Path, extras: Sequence[Path]) -> Iterator[tuple[Path, Path]]:
    source = Path("src")
    yield ROOT, source
    yield from images.walk(ROOT / "tests", source / "tests")
    yield ROOT, source / "build"
    libraries = ("libmemscope-mstx.so", "libascend_kernel_hook.so")
    for name in ("memscope-bpf", "memscope.bpf.o", "standin", *libraries):
        if (build / name).exists():
            files = images.walk(build / name, source / "build" / name)
            yield from (file for file in files if "obj" not in file[1].parts)
    for extra in extras:
        yield from images.walk(extra.resolve(), source / extra.name)


def boot(arch: str, kernel: Path, initramfs: Path, timeout: float) -> int:
    command = [
        f"qemu-system-{arch}",
        *MACHINES[arch],
        *("-accel", "tcg,thread=multi", "-smp", "2", "-m", "2048"),
        *("-nodefaults", "-no-reboot", "-display", "none", "-serial", "stdio"),
        *("-kernel", str(kernel), "-initrd", str(initramfs)),
        *("-append", f"console={CONSOLES[arch]} {KERNEL_OPTIONS}"),
    ]
    status = None
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as qemu:
        assert qemu.stdout
        deadline = threading.Timer(timeout, qemu.kill)
        deadline.start()
        try:
            for raw in qemu.stdout:
                line = raw.decode(errors="replace").rstrip("\r\n")
                if match := re.fullmatch(r"(.*)guest exit status: (\d+)", line):
                    print(match[1], end="", flush=True)
                    status = int(match[2])
                    break
                print(line, flush=True)
        finally:
            deadline.cancel()
            qemu.kill()
    if status is None:
        print(f"the guest crashed, or did not finish within {timeout:g} s", file=sys.stderr)
        return GUEST_FAILED
    return status


def parse_arguments() -> tuple[argparse.Namespace, Sequence[str]]:
    parser = argparse.ArgumentParser(
        usage="%(prog)s [options] GUEST [-- COMMAND...]",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("guest", choices=GUESTS)
    parser.add_argument(
        "--build",
        default=os.environ.get("MEMSCOPE_BUILD", "build"),
        help="make's BUILD (default: %(default)s)",
    )
    parser.add_argument("--no-build", action="store_true", help="use what is already built")
    parser.add_argument(
        "--copy", action="append", default=[], type=Path, metavar="PATH", help="add PATH to /src"
    )
    parser.add_argument("--timeout", type=float, default=600, metavar="SECONDS")
    parser.add_argument("--fetch", action="store_true", help="only fill the download cache")
    words = sys.argv[1:]
    split = words.index("--") if "--" in words else len(words)
    return parser.parse_args(words[:split]), words[split + 1 :] or SUITE


def main() -> int:
    options, command = parse_arguments()
    release, arch = GUESTS[options.guest]
    kernel, userland = images.kernel(release, arch), images.userland(arch)
    if options.fetch:
        return 0
    if not options.no_build:
        make = ["make", "-C", str(ROOT), "-s", f"BUILD={options.build}", f"guest-files-{arch}"]
        if status := subprocess.call(make, stdout=sys.stderr):
            return status

    with tempfile.TemporaryDirectory(prefix="memscope-guest-") as scratch:
        script, initramfs = Path(scratch, "command"), Path(scratch, "initramfs")
        script.write_text(f"export CI={shlex.quote(os.getenv('CI', ''))}\n{shlex.join(command)}\n")
        shutil.copyfile(userland, initramfs)
        files = [
            (Path(__file__).with_name("init"), Path("init")),
            (kernel / "overlay.ko", Path("overlay.ko")),
            (script, Path("command")),
            *payload(ROOT / options.build / f"static-{arch}", options.copy),
        ]
        with open(initramfs, "ab") as out:
            images.write_cpio(out, files)
        return boot(arch, kernel / "vmlinuz", initramfs, options.timeout)


if __name__ == "__main__":
    sys.exit(main())
