"""Keeps 6 MiB, and one more for each line that it reads. At "fork" it gives a child's pid."""

import os
import signal
import sys

MIB = 1 << 20

kept = [word.encode() * MIB for word in ["secret"]]
print("ready", flush=True)
for line in sys.stdin:
    if line != "fork\n":
        kept.append(line[:1].encode() * MIB)
        print(len(kept), flush=True)
    elif child := os.fork():
        print(child, flush=True)
    else:
        signal.pause()
