"""A scripted server with blocks, inspections and totals, for the tests of the views."""

from scripted import BASE, MIB, ORIGIN, Script, native, python

SECOND = 10**9
WEIGHTS = "server.model.layers[*].weight"
SESSIONS = "server.SESSIONS[*].past"
WEIGHT_BYTES = 14 << 30
TORCH = "/env/lib/python3.12/site-packages/torch/nn/modules/"


def reading(script, what, event_type=None, device=None, stack=None, **attr):
    about = {"pid": script.pid, "event_type": event_type, "device": device, "stack": stack}
    script.add("reading", reading=what, time_ns=ORIGIN + script.time, attr=attr, **about)


def server(function="generate", others=()):
    """Leaks a linear layer's output, 1 MiB a second for a minute, beside 14 GiB of weights."""
    script = Script()
    library = [python("forward", 134, f"{TORCH}linear.py")]
    library += [python(f"_call_impl{i}", i + 1, f"{TORCH}module.py") for i in range(40)]
    leak = script.stack([native("at::linear")], [*library, python(function, 41), python("main", 9)])
    loader = script.stack([native("at::empty")], [python("load", 3), python("main", 8)])
    script.malloc(1, BASE, WEIGHT_BYTES, "PTA", stack=loader)
    for i in range(1, 61):
        total = WEIGHT_BYTES + i * MIB
        script.malloc(i * SECOND, BASE + total, MIB, "PTA", stack=leak, total=total + 2 * MIB)
        holders = [(SESSIONS, i * MIB, i), (WEIGHTS, WEIGHT_BYTES, 1)]
        for path, size, blocks in holders + [(path, 4096, 1) for path in others]:
            reading(script, "holder", "PTA", 0, path=path, kind="tensor", bytes=size, blocks=blocks)
        for stack, (path, size, blocks) in zip((leak, loader), holders, strict=True):
            reading(
                script, "held", "PTA", 0, stack, path=path, kind="tensor", bytes=size, blocks=blocks
            )
        reading(script, "part", None, 0, name="PTA", bytes=total)
        reading(script, "total", None, 0, bytes=total)
        reading(script, "inspection", cause="interval")
    return script
