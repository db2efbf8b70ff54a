"""A TCP proxy in front of Postgres that can go silent, as a frozen server or a dropped route does."""

import asyncio
import contextlib

import psycopg


class PostgresProxy:
    """`async with PostgresProxy(url) as proxy` serves the same database at `proxy.url`."""

    def __init__(self, url):
        self._url = url
        with psycopg.connect(url) as connection:
            self._host, self._port = connection.info.host, connection.info.port
        self._flowing = asyncio.Event()
        self._flowing.set()
        self._relays = set()
        self._tripwire = None

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._relay, "127.0.0.1", 0)
        port = self._server.sockets[0].getsockname()[1]
        self.url = psycopg.conninfo.make_conninfo(self._url, host="127.0.0.1", port=port)
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for relay in self._relays:
            relay.cancel()
        await asyncio.gather(*self._relays, return_exceptions=True)

    def freeze(self):
        self._flowing.clear()

    def freeze_at(self, text):
        """Freezes in the middle of the first statement or answer that holds these bytes."""
        self._tripwire = text

    @property
    def frozen(self):
        return not self._flowing.is_set()

    def thaw(self):
        self._tripwire = None
        self._flowing.set()

    async def _relay(self, client_reader, client_writer):
        self._relays.add(asyncio.current_task())
        with contextlib.suppress(OSError, asyncio.CancelledError), contextlib.closing(client_writer):
            if self._host.startswith("/"):
                reader, writer = await asyncio.open_unix_connection(f"{self._host}/.s.PGSQL.{self._port}")
            else:
                reader, writer = await asyncio.open_connection(self._host, self._port)
            await asyncio.gather(self._copy(client_reader, writer), self._copy(reader, client_writer))

    async def _copy(self, reader, writer):
        with contextlib.suppress(OSError, RuntimeError), contextlib.closing(writer):  # uvloop: writing after a close
            while True:
                data = await reader.read(1 << 18)
                if self._tripwire and self._tripwire in data:
                    self.freeze()
                await self._flowing.wait()  # not even a close gets through
                if not data:
                    return
                writer.write(data)
                await writer.drain()
