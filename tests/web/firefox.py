"""A stock Firefox, driven over WebDriver BiDi. Playwright needs commands that Firefox ESR lacks."""

import asyncio
import json
import re
import time
from contextlib import asynccontextmanager
from itertools import count

import aiohttp

ENTER = "\ue007"
_OFF_THE_NETWORK = {
    # All but loopback goes to a proxy that is not there.
    "network.proxy.type": 1,
    **{f"network.proxy.{scheme}": "127.0.0.1" for scheme in ("http", "ssl")},
    **{f"network.proxy.{scheme}_port": 1 for scheme in ("http", "ssl")},
    "network.proxy.failover_direct": False,
    "network.proxy.allow_bypass": False,
    "network.dns.disabled": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
}


@asynccontextmanager
async def firefox(program, folder):
    """A tab. Its downloads go to the folder."""
    settings = _OFF_THE_NETWORK | {"browser.download.folderList": 2, "browser.download.dir": str(folder)}
    settings["browser.download.alwaysOpenPanel"] = False
    (profile := folder / "profile").mkdir()
    (profile / "user.js").write_text("".join(f"user_pref({json.dumps(each)[1:-1]});\n" for each in settings.items()))
    with (log := folder / "firefox.log").open("w") as output:
        arguments = ["--headless", "--no-remote", "--profile", profile, "--remote-debugging-port", "0"]
        process = await asyncio.create_subprocess_exec(program, *arguments, stdout=output, stderr=output)
    try:
        async with asyncio.timeout(90):
            while not (address := re.search(r"ws://\S+(?=\n)", log.read_text())):
                await asyncio.sleep(0.1)
        async with aiohttp.ClientSession() as client, client.ws_connect(f"{address[0]}/session") as socket:
            yield await Tab(socket).opened()
    finally:
        process.terminate()
        await process.wait()


class Tab:
    def __init__(self, socket):
        self._socket, self._ids = socket, count()
        self.faults = []  # uncaught errors

    async def opened(self):
        await self._call("session.new", capabilities={})
        await self._call("session.subscribe", events=["log.entryAdded"])
        self._context = (await self._call("browsingContext.create", type="tab"))["context"]
        return self

    async def goto(self, url):
        await self._call("browsingContext.navigate", context=self._context, url=url, wait="complete")

    async def find(self, selector, text=""):
        """Waits for the last element that matches and holds the text, and gives its middle."""
        script = """(selector, text) => {
            const found = [...document.querySelectorAll(selector)].findLast((each) => each.textContent.includes(text));
            found?.scrollIntoView({ block: "nearest" });
            const box = found?.getBoundingClientRect();
            return JSON.stringify(box ? { x: box.x + box.width / 2, y: box.y + box.height / 2 } : null);
        }"""
        expression, give_up = f"({script})(...{json.dumps([selector, text])})", time.monotonic() + 20
        while True:
            target = {"context": self._context}
            answer = await self._call("script.evaluate", expression=expression, target=target, awaitPromise=False)
            if middle := json.loads(answer["result"]["value"]):
                return middle
            assert time.monotonic() < give_up, f"no {selector} holds {text!r}"
            await asyncio.sleep(0.05)

    async def click(self, selector, text=""):
        move = {"type": "pointerMove", **await self.find(selector, text)}
        await self._act("pointer", [move, *({"type": each, "button": 0} for each in ("pointerDown", "pointerUp"))])
        await self._call("input.releaseActions", context=self._context)  # or the next could count as a double click

    async def type(self, keys):
        await self._act("key", [{"type": each, "value": key} for key in keys for each in ("keyDown", "keyUp")])

    async def _act(self, kind, actions):
        source = {"type": kind, "id": kind, "actions": actions}
        await self._call("input.performActions", context=self._context, actions=[source])

    async def _call(self, method, **params):
        await self._socket.send_json({"id": next(self._ids), "method": method, "params": params})
        while (answer := await self._socket.receive_json(timeout=60))["type"] == "event":
            if answer["params"]["type"] == "javascript" and answer["params"]["level"] == "error":
                self.faults.append(answer["params"]["text"])
        assert answer["type"] == "success", answer
        return answer["result"]
