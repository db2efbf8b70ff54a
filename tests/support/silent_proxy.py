"""A TCP proxy whose connections can go silent for good, as they do when a NAT or a load balancer forgets them."""

import asyncio
import contextlib


class SilentProxy:
    """`async with SilentProxy(port) as proxy` serves that loopback port at `proxy.address`."""

    def __init__(self, port):
        self._port = port
        self._relays, self._silenced = set(), set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._relay, "127.0.0.1", 0)
        self.address = f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for relay in self._relays:
            relay.cancel()
        await asyncio.gather(*self._relays, return_exceptions=True)

    def silence(self):
        """Nothing more passes on the connections that are open now, not even a close. New ones work."""
        self._silenced |= self._relays

    async def _relay(self, client_reader, client_writer):
        relay = asyncio.current_task()
        self._relays.add(relay)
        with contextlib.suppress(OSError, asyncio.CancelledError), contextlib.closing(client_writer):
            reader, writer = await asyncio.open_connection("127.0.0.1", self._port)
            await asyncio.gather(self._copy(relay, client_reader, writer), self._copy(relay, reader, client_writer))

    async def _copy(self, relay, reader, writer):
        with contextlib.suppress(OSError, RuntimeError), contextlib.closing(writer):  # uvloop: writing after a close
            while True:
                data = await reader.read(1 << 18)
                if relay in self._silenced:
                    await asyncio.Event().wait()
                if not data:
                    return
                writer.write(data)
                await writer.drain()
