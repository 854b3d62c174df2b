"""The kernel and the initramfs that a guest boots."""

import compileall
import py_compile
import shutil
import stat
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import debian

USERLAND = ("bpftool", "busybox-static", "libstdc++6", "python3", "util-linux")
# Every byte of the initramfs is copied by an emulated CPU at each boot.
UNUSED = (
    "usr/lib/*/gconv",
    "usr/lib/*/perl-base",
    "usr/lib/python3*/lib2to3",
    "usr/lib/python3*/pydoc_data",
    "usr/share",
)


def kernel(release: str, arch: str) -> Path:
    """A directory with the release's `vmlinuz`, and `overlay.ko` for container tests."""

    def fill(path: Path) -> None:
        archive = debian.Archive(release, arch)
        package = archive.first_dependency(f"linux-image-{debian.DEBIAN_ARCH[arch]}")
        tree = path / "package"
        archive.unpack([package], tree)
        next(tree.glob("boot/vmlinuz-*")).rename(path / "vmlinuz")
        next(tree.rglob("overlay.ko")).rename(path / "overlay.ko")
        shutil.rmtree(tree)

    return debian.cached(f"kernel-{release}-{arch}", (), fill)


def userland(arch: str) -> Path:
    """A cpio archive of busybox, Python and the libraries that the stand-ins need."""

    def fill(path: Path) -> None:
        archive = debian.Archive(debian.RELEASE, arch)
        tree = path / "tree"
        archive.unpack(archive.with_dependencies(USERLAND), tree)
        for pattern in UNUSED:
            for directory in list(tree.glob(pattern)):
                shutil.rmtree(directory)
        precompile(tree)
        with open(path / "userland.cpio", "wb") as out:
            write_cpio(out, walk(tree, Path()))
        shutil.rmtree(tree)

    return (
        debian.cached(f"userland-{arch}", (debian.RELEASE, USERLAND, UNUSED), fill)
        / "userland.cpio"
    )


def precompile(tree: Path) -> None:
    """Bytecode is the same on every CPU, and compiling it under emulation takes a minute."""
    library = f"usr/lib/python{sys.version_info.major}.{sys.version_info.minor}"
    if (tree / library).is_dir():
        compileall.compile_dir(
            tree / library,
            ddir=f"/{library}",
            quiet=2,
            invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH,
        )


def walk(source: Path, name: Path) -> Iterator[tuple[Path, Path]]:
    """Pair each file under `source` with its name in the guest, directories first."""
    yield source, name
    if source.is_dir() and not source.is_symlink():
        for child in sorted(source.iterdir()):
            yield from walk(child, name / child.name)


def write_cpio(out: BinaryIO, files: Iterable[tuple[Path, Path]]) -> None:
    """Append one "newc" archive, owned by root. The kernel unpacks any number in a row."""

    def entry(name: str, mode: int, data: bytes) -> None:
        encoded = name.encode() + b"\0"
        fields = (0, mode, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(encoded), 0)
        header = b"070701" + b"".join(b"%08x" % field for field in fields) + encoded
        for part in (header, data):
            out.write(part + bytes(-len(part) % 4))

    for source, name in files:
        mode = source.lstat().st_mode
        if stat.S_ISLNK(mode):
            entry(str(name), mode, bytes(source.readlink()))
        else:
            entry(str(name), mode, source.read_bytes() if stat.S_ISREG(mode) else b"")
    entry("TRAILER!!!", 0, b"")
