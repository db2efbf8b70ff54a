"""A link to Postgres that carries only so many bytes a second towards it."""

import asyncio
import time

from tests.support.postgres_proxy import PostgresProxy


class NarrowLink(PostgresProxy):
    """The rate is for all connections together. `sent` counts the bytes that went to Postgres."""

    def __init__(self, url, bytes_a_second):
        super().__init__(url)
        self._rate, self._free_at, self.sent = bytes_a_second, 0.0, 0

    async def _relay(self, client_reader, client_writer):
        read = client_reader.read

        async def read_slowly(size):
            data = await read(min(size, self._rate // 50))
            self.sent += len(data)
            self._free_at = max(self._free_at, time.monotonic()) + len(data) / self._rate
            await asyncio.sleep(self._free_at - time.monotonic())
            return data

        client_reader.read = read_slowly
        await super()._relay(client_reader, client_writer)
