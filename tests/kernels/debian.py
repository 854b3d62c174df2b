#!/usr/bin/env python3
"""Unpack Debian packages of any release and CPU into the user's cache.

apt does the downloading, so signatures are checked, but with a state directory and a source
list of its own: the system's are left alone and root is not needed.

usage: debian.py sysroot ARCH   print a directory with the static libraries that the tracer links
"""

import contextlib
import fcntl
import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "memscope-bpf"
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
DEBIAN_ARCH = {"x86_64": "amd64", "aarch64": "arm64"}
RELEASE = "bookworm"
STATIC_LIBRARIES = (
    "libbpf-dev",
    "libbz2-dev",
    "libcapstone-dev",
    "libcsv-dev",
    "libdw-dev",
    "libelf-dev",
    "libevent-dev",
    "libiberty-dev",
    "liblzma-dev",
    "libncurses-dev",
    "libsqlite3-dev",
    "libssl-dev",
    "libyajl-dev",
    "libzstd-dev",
    "zlib1g-dev",
)


def output(*command: str | Path, cwd: Path | None = None) -> str:
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    if result.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{result.stdout}{result.stderr}")
    return result.stdout


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{path}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def cached(name: str, recipe: object, fill: Callable[[Path], None]) -> Path:
    """Return the directory that `fill` makes, calling it only when `recipe` is new."""
    path = CACHE / f"{name}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:8]}"
    with locked(path):
        if not path.exists():
            print(f"  FETCH    {name}", file=sys.stderr)
            partial = Path(f"{path}.partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            fill(partial)
            partial.rename(path)
    return path


def mirror() -> str:
    """The address from which this machine gets Debian's main archive."""
    if address := os.environ.get("DEBIAN_MIRROR"):
        return address
    listing = output("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian")
    if not listing:
        sys.exit("apt knows no Debian mirror: run `sudo apt-get update`, or set DEBIAN_MIRROR")
    return listing.split()[0]


class Archive:
    """One release for one CPU, as seen by a system with nothing installed."""

    def __init__(self, release: str, arch: str) -> None:
        self.state = CACHE / "apt" / f"{release}-{arch}"
        sources = self.state / "sources.list"
        settings = {
            "APT::Architecture": DEBIAN_ARCH[arch],
            "APT::Architectures": DEBIAN_ARCH[arch],
            "APT::Install-Recommends": "false",
            "Acquire::Languages": "none",
            "Acquire::Retries": "3",
            "Dir::Cache": self.state / "cache",
            "Dir::Etc::SourceList": sources,
            "Dir::Etc::SourceParts": self.state / "empty",
            "Dir::State": self.state,
            "Dir::State::status": "/dev/null",
        }
        self.options = [f"-o{key}={value}" for key, value in settings.items()]
        with locked(self.state):
            for directory in ("cache/archives/partial", "empty", "lists/partial"):
                (self.state / directory).mkdir(parents=True, exist_ok=True)
            sources.write_text(f"deb [signed-by={KEYRING}] {mirror()} {release} main\n")
            self.apt("apt-get", "update", "--error-on=any")

    def apt(self, tool: str, *arguments: str, cwd: Path | None = None) -> str:
        with locked(self.state / "command"):
            return output(tool, *self.options, *arguments, cwd=cwd)

    def first_dependency(self, package: str) -> str:
        return re.findall(r"Depends: (\S+)", self.apt("apt-cache", "depends", package))[0]

    def with_dependencies(self, packages: Sequence[str]) -> list[str]:
        plan = self.apt("apt-get", "--simulate", "install", *packages)
        return re.findall(r"^Inst (\S+)", plan, re.MULTILINE)

    def unpack(self, packages: Sequence[str], target: Path) -> None:
        with tempfile.TemporaryDirectory(dir=self.state) as downloads:
            self.apt("apt-get", "download", *packages, cwd=Path(downloads))
            for package in sorted(Path(downloads).glob("*.deb")):
                output("dpkg-deb", "--extract", package, target)


def sysroot(arch: str) -> Path:
    return cached(
        f"sysroot-{arch}",
        (RELEASE, STATIC_LIBRARIES),
        lambda path: Archive(RELEASE, arch).unpack(STATIC_LIBRARIES, path),
    )


if __name__ == "__main__":
    if len(sys.argv) != 3 or sys.argv[1] != "sysroot" or sys.argv[2] not in DEBIAN_ARCH:
        sys.exit(__doc__)
    print(sysroot(sys.argv[2]))
