"""Times how long the page takes to open with a million blocks, against a thousand."""

import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from browser import Browser
from scripted import BASE, Script, native
from settings import TRACER

TARGET_SECONDS = 3
ROUNDS = 3
SIZES = 1000, 1_000_000


def make_page(directory: Path, blocks: int) -> Path:
    """20,000 blocks are live at a time, from 2,000 stacks of 32 frames."""
    script, rng = Script(), random.Random(1)
    held: dict[int, object] = {}
    for _ in range(2000):
        script.stack(
            [native(f"f{depth}_{rng.randrange(1 + 50 // depth)}") for depth in range(1, 33)]
        )
    for i in range(blocks):
        slot = rng.randrange(20_000)
        if slot in held:
            script.free(i * 60_000, held[slot])
        place = BASE + (slot << 20), 512 * rng.randrange(1, 2048)
        held[slot] = script.malloc(i * 60_000 + 900, *place, stack=rng.randrange(1, 2001))
    trace, page = script.save(directory / "trace.jsonl"), directory / f"{blocks}.html"
    subprocess.run([TRACER, "report", trace, "--html", page], check=True, stdout=subprocess.DEVNULL)
    return page


def seconds_to_open(page: Path, blocks: int) -> tuple[float, float]:
    """By the clock, and in CPU time of the page's thread, which a busy machine stretches less."""
    browser = Browser()
    try:
        # The first page of a new browser also pays for starting it.
        browser.open(page.with_name(f"{SIZES[0]}.html"))
        browser.call("Performance.enable", timeDomain="threadTicks")
        start = time.monotonic()
        browser.open(page)
        elapsed = time.monotonic() - start
        metrics = browser.call("Performance.getMetrics")["metrics"]
        assert browser.texts("#in-view") == [f"{blocks:,} blocks in view"]
        return elapsed, next(each["value"] for each in metrics if each["name"] == "TaskDuration")
    finally:
        browser.close()


def main() -> int:
    seconds = []
    print(f"Opening the HTML report; load {os.getloadavg()[0]:.1f} at the start")
    with tempfile.TemporaryDirectory(prefix="memscope-") as directory:
        for blocks in SIZES:
            page = make_page(Path(directory), blocks)
            rounds = [seconds_to_open(page, blocks) for _ in range(ROUNDS)]
            clock, cpu = (statistics.median(each[i] for each in rounds) for i in (0, 1))
            seconds.append(clock)
            size = page.stat().st_size / 1e6
            print(f"{blocks:>9,} blocks, {size:4.1f} MB: {clock:.2f} s ({cpu:.2f} s of CPU)")
    is_met = seconds[1] <= TARGET_SECONDS
    print(
        f"1,000 times the blocks take {seconds[1] / seconds[0]:.1f} times as long; "
        f"target {TARGET_SECONDS} s {'met' if is_met else 'MISSED'}"
    )
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
