"""Headless Chromium, driven through its DevTools pipe."""

import json
import os
import select
import shlex
import signal
import subprocess
import tempfile

from settings import TIMEOUT

FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync --disable-dev-shm-usage --hide-scrollbars
    --remote-debugging-pipe"""
CTRL, SHIFT = 2, 8


class Browser:
    def __init__(self, width=1360, height=940):
        self.profile = tempfile.TemporaryDirectory(prefix="memscope-", ignore_cleanup_errors=True)
        # Chromium will not start as root with its sandbox.
        flags = [*FLAGS.split(), *(["--no-sandbox"] if os.geteuid() == 0 else [])]
        command = shlex.join(["chromium", *flags, f"--user-data-dir={self.profile.name}"])
        self.process = subprocess.Popen(
            f"exec {command} about:blank 3<&0 4>&1 </dev/null >/dev/null 2>&1",
            shell=True,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
        assert self.process.stdin and self.process.stdout
        self.commands, self.replies = self.process.stdin, self.process.stdout
        self.unread, self.calls, self.events, self.session = b"", 0, [], {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in "Page", "Runtime", "Log", "Network":
            self.call(f"{domain}.enable")
        self.resize(width, height)

    def resize(self, width, height):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)

    def close(self):
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.communicate()
        self.profile.cleanup()

    def receive(self):
        while b"\0" not in self.unread:
            assert select.select([self.replies], [], [], TIMEOUT)[0], "Chromium is silent"
            data = self.replies.read(1 << 20)
            assert data, "Chromium exited"
            self.unread += data
        text, _, self.unread = self.unread.partition(b"\0")
        message = json.loads(text)
        if "method" in message:
            self.events.append(message)
        return message

    def call(self, method, **params):
        self.calls += 1
        request = {"id": self.calls, "method": method, "params": params, **self.session}
        self.commands.write(json.dumps(request).encode() + b"\0")
        while (message := self.receive()).get("id") != self.calls:
            pass
        assert "error" not in message, message
        return message["result"]

    def seen(self, *methods):
        return [event["params"] for event in self.events if event["method"] in methods]

    def open(self, path):
        """Returns once the page has been drawn."""
        self.events.clear()
        self.call("Page.setLifecycleEventsEnabled", enabled=True)
        loader = self.call("Page.navigate", url=path.as_uri())["loaderId"]
        while not any(
            (event["loaderId"], event["name"]) == (loader, "load")
            for event in self.seen("Page.lifecycleEvent")
        ):
            self.receive()
        self.settle()

    def evaluate(self, code):
        reply = self.call(
            "Runtime.evaluate", expression=code, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def settle(self):
        self.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")

    def each(self, selector, code):
        return self.evaluate(f"[...document.querySelectorAll('{selector}')].map((e) => {code})")

    def texts(self, selector):
        return self.each(selector, "e.textContent")

    def box(self, selector, index=0):
        return self.each(selector, "e.getBoundingClientRect().toJSON()")[index]

    def mouse(self, kind, point, **details):
        self.call("Input.dispatchMouseEvent", type=kind, x=point[0], y=point[1], **details)
        self.settle()

    def drag(self, start, end, modifiers=0):
        held = {"button": "left", "clickCount": 1, "modifiers": modifiers}
        self.mouse("mousePressed", start, **held)
        self.mouse("mouseMoved", end, **held)
        self.mouse("mouseReleased", end, **held)

    def double_click(self, point):
        for count in 1, 2:
            for kind in "mousePressed", "mouseReleased":
                self.mouse(kind, point, button="left", clickCount=count)

    def press(self, *keys, modifiers=0):
        for key in keys:
            self.call("Input.dispatchKeyEvent", type="keyDown", key=key, modifiers=modifiers)
        self.settle()

    def reveal(self, selector, index=0):
        self.evaluate(
            f"document.querySelectorAll('{selector}')[{index}].scrollIntoView({{block: 'center'}})"
        )
        return self.box(selector, index)

    def click(self, selector, index=0):
        box = self.reveal(selector, index)
        centre = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
        self.drag(centre, centre)
