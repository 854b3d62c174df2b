"""Real servers, each started here and then given requests. They are traced as descendants."""

import http.client
import json
import os
import random
import socket
import string
import subprocess
import sys
import tempfile
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from pace import LEAKS, Requests, clock, serve

BIN = Path(sys.executable).parent


class Client(http.client.HTTPConnection):
    """Over a socket in the file system, so that only this test's own server can answer."""

    def __init__(self, path: str) -> None:
        super().__init__("localhost")
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.connect(path)


def post(path: str, route: str, body: dict[str, Any]) -> None:
    client = Client(path)
    client.request("POST", route, json.dumps(body), {"content-type": "application/json"})
    with client.getresponse() as response:
        if response.status != http.HTTPStatus.OK:
            raise ConnectionError(response.read())
        response.read()
    client.close()


def chat(leak: str = "sessions") -> Requests:
    """Bursts of requests, which end well before the trace does."""
    path = tempfile.mkdtemp() + "/chat.sock"
    listener = socket.create_server(path, family=socket.AF_UNIX)
    workers = ("-k", "uvicorn.workers.UvicornWorker", "-w", "2", "--timeout", "0")
    subprocess.Popen(
        [BIN / "gunicorn", *workers, "--preload", "-b", f"fd://{listener.fileno()}", "chat:app"],
        cwd=Path(__file__).parent,
        env=os.environ | {"LEAK": leak if LEAKS else "", "HF_HUB_OFFLINE": "1"},
        pass_fds=[listener.fileno()],
    )

    def ask(length: int) -> None:
        post(path, "/generate", {"session": uuid.uuid4().hex, "prompt": "x" * length})

    with ThreadPoolExecutor(4) as clients:
        while clock.share_gone() < 0.7:
            list(clients.map(ask, [random.randint(60, 240) for _ in range(12)]))
            yield random.uniform(1, 3)
    yield 3600


def chat_audit() -> Requests:
    return chat("audit")


def prompt_cache() -> Requests:
    """llama-server keeps the state of each finished prompt, up to --cache-ram."""
    import tiny_model

    directory = Path(tempfile.mkdtemp())
    tiny_model.write(directory / "tiny.gguf")
    path = str(directory / "llama.sock")
    options = ("-c", "512", "-np", "1", "-t", "1", "--offline", "--host", path)
    bound = () if LEAKS else ("--cache-ram", "0")
    server = subprocess.Popen(
        [BIN / "llama-server", "-m", directory / "tiny.gguf", *options, *bound],
        stderr=subprocess.PIPE,
        text=True,
    )
    assert server.stderr
    next(line for line in server.stderr if "listening on" in line)
    ThreadPoolExecutor(1).submit(server.stderr.read)
    while True:
        prompt = "".join(random.choices(string.ascii_lowercase, k=400))
        post(path, "/completion", {"prompt": prompt, "n_predict": 2, "grammar": "root ::= [a-z]+"})
        yield 0.25


if __name__ == "__main__":
    random.seed(1)
    serve(globals())
