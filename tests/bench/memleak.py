"""Points BCC's memleak, which knows only libc's names, at the stand-in driver."""

import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from child import BenchError, Child, start

PROGRAM = Path("/usr/sbin/memleak-bpfcc")
# posix_memalign also returns its block through its first argument. memleak then takes the driver's
# flag for the size, which costs the same. It insists on the other names, which nothing calls.
ALIASES = {
    "posix_memalign": "halMemAllocInner",
    "free": "halMemFreeInner",
    **dict.fromkeys(("malloc", "calloc", "realloc", "mmap", "memalign", "munmap"), "halMemMap"),
}


def merge(sources: list[Path], destination: Path) -> None:
    """Links to whole folders where it can: there are tens of thousands of files."""
    if len(sources) == 1 or not sources[0].is_dir():
        destination.symlink_to(sources[0])
        return
    destination.mkdir()
    for name in {entry.name for source in sources for entry in source.iterdir()}:
        merge([source / name for source in sources if (source / name).exists()], destination / name)


def gather_headers(destination: Path) -> None:
    """Any kernel's will do, since it reads only registers. Debian splits them over two folders."""
    common = max(Path("/usr/src").glob("linux-headers-*-common"), default=None)
    if not common:
        raise BenchError("it compiles against kernel headers; install Debian's linux-headers")
    merge(sorted(common.parent.glob(common.name.removesuffix("common") + "*")), destination)


def prepare(driver: Path) -> None:
    """Gives this copy of the driver libc's names, and puts kernel headers beside it."""
    if not PROGRAM.exists():
        raise BenchError("install bpfcc-tools and Debian's linux-headers package")
    gather_headers(driver.with_name("headers"))
    symbols = subprocess.check_output(["nm", "-DP", "--defined-only", driver], text=True)
    addresses = {words[0]: words[2] for words in map(str.split, symbols.splitlines())}
    # Local symbols, so that they take no call away from libc.
    additions = [
        f"--add-symbol={alias}=0x{addresses[name]},local,function"
        for alias, name in ALIASES.items()
    ]
    subprocess.run(["objcopy", *additions, driver], check=True)


@contextmanager
def watching(workload: Child, driver: Path) -> Iterator[None]:
    env = {"BCC_KERNEL_SOURCE": str(driver.with_name("headers")), "PYTHONUNBUFFERED": "1"}
    with start(PROGRAM, "-p", workload.pid, "-O", driver, "--older", 0, 1, env=env) as memleak:
        # Its first report is the only sign that the probes are in place.
        while "outstanding allocations" not in memleak.read_line():
            pass
        yield
        # A memleak that saw nothing would be cheap too.
        workload.ask("hold 7")
        deadline = time.monotonic() + 10
        while "in 7 allocations" not in memleak.read_line():
            if time.monotonic() > deadline:
                raise memleak.failure("missed the blocks that were leaked for it")
