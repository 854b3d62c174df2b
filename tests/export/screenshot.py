"""Writes the page of a scripted inference server, as a PNG, to the path given."""

import base64
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from browser import Browser
from scripted import BASE, MIB, Script, native, python
from served import reading
from settings import TRACER

STEP_NS = 500_000_000
STEPS = 48


def torch_stack(script: Script, operator: str, *calls: tuple[str, int, str]) -> int:
    names = "NPUCachingAllocator::malloc", operator
    natives = [native(name, module="/opt/libtorch_npu.so") for name in names]
    return script.stack(natives, [python(*call) for call in (*calls, ("main", 212, "server.py"))])


def inspect(script: Script, steps: int, leak: int) -> None:
    kept = {"path": "server.sampler.history[*].logits", "bytes": steps * 44 * MIB, "blocks": steps}
    weights = {"path": "server.model.layers[*].weight", "bytes": 12 * 128 * MIB, "blocks": 12}
    for holder in kept, weights:
        reading(script, "holder", "PTA", 0, kind="tensor", **holder)
    reading(script, "held", "PTA", 0, leak, kind="tensor", **kept)
    reading(script, "inspection", cause="interval")


def serve(script: Script) -> None:
    rng, step = random.Random(3), ("run_step", 88, "engine.py")
    driver = script.stack([native("halMemAlloc"), native("aclrtMalloc"), native("reserve_pool")])
    weights = torch_stack(script, "at::empty", ("load_weights", 41, "loader.py"))
    cache = torch_stack(script, "at::zeros", ("grow", 57, "kv_cache.py"), step)
    leak = torch_stack(script, "at::clone", ("keep_logits", 133, "sampler.py"), step)
    scratch = torch_stack(script, "at::matmul", ("forward", 301, "attention.py"), step)
    script.malloc(1, BASE, 5760 * MIB, stack=driver)
    for i in range(12):
        script.malloc((i + 1) * 70_000_000, BASE + i * 128 * MIB, 128 * MIB, "PTA", stack=weights)
    for number in range(1, STEPS + 1):
        start, address, held = (number + 1) * STEP_NS, BASE + 2176 * MIB, []
        script.begin_range(start, "step start", number, step=number)
        if number <= 10:
            place = BASE + (1472 + number * 64) * MIB
            script.malloc(start, place, 64 * MIB, "PTA", stack=cache)
        for i in range(6):
            size = rng.randrange(48, 260) * MIB
            held.append(script.malloc(start + i * 35_000_000, address, size, "PTA", stack=scratch))
            address += size
        place = BASE + (3600 + number * 44) * MIB
        script.malloc(start + 220_000_000, place, 44 * MIB, "PTA", stack=leak)
        if number == STEPS - 1:
            script.event(
                script.time, "OOM_DETAIL", "OOM_TRIGGER", device=0, attr={"req_size": size}
            )
        for i, block in enumerate(reversed(held)):
            script.free(start + 280_000_000 + i * 25_000_000, block)
        script.end_range(script.time, number, step=number)
        inspect(script, number, leak)


def main(out: Path) -> None:
    script = Script(48213, comm="server.py")
    serve(script)
    with tempfile.TemporaryDirectory(prefix="memscope-") as directory:
        trace, page = script.save(Path(directory, "trace.jsonl")), Path(directory, "report.html")
        subprocess.run(
            [TRACER, "report", trace, "--html", page], check=True, stdout=subprocess.DEVNULL
        )
        browser = Browser(1280, 720)
        try:
            browser.open(page)
            out.write_bytes(base64.b64decode(browser.call("Page.captureScreenshot")["data"]))
        finally:
            browser.close()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
