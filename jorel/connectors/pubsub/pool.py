"""Connections to Pub/Sub, opened as they are needed.

Pub/Sub serves 100 calls at once on a connection, and gRPC makes further ones wait. So a call that finds every
connection full gets a new one, and calls that hang hold up no others. Publishes, streams and acks never share a
connection, so that none waits behind another's bytes.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Self

import grpc
import structlog

log = structlog.get_logger()

_MAX_CALLS = 90  # the server may still be counting a call that has just ended here
_PURPOSES = {"Publish": "publishes", "StreamingPull": "streams"}


@dataclass(eq=False)
class Connection:
    channel: Any
    purpose: str
    calls: int = 0
    heard: float = field(default_factory=time.monotonic)  # when it last answered, or else was opened
    retired: bool = False  # it takes no more calls, and is closed after its last
    methods: dict[str, Any] = field(default_factory=dict)


class Pool:
    def __init__(self, connect: Callable[[], Any]) -> None:
        self._connect = connect
        self._connections: list[Connection] = []

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        connections, self._connections = self._connections, []
        await asyncio.gather(*(each.channel.close() for each in connections))

    def unary_unary(
        self, method: str, serialize: Callable[[Any], bytes] | None = None
    ) -> Callable[..., Awaitable[Any]]:
        """As on a gRPC channel."""

        async def call(request: Any, **options: Any) -> Any:
            connection, began = self.take(method), time.monotonic()
            try:
                if method not in connection.methods:
                    connection.methods[method] = connection.channel.unary_unary(method, serialize)
                response = await connection.methods[method](request, **options)
                connection.heard = time.monotonic()
                return response
            except grpc.aio.AioRpcError as error:
                if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
                    self.replace_if_silent(connection, began)
                raise
            finally:
                await self.give_back(connection)

        return call

    def take(self, method: str) -> Connection:
        """One with room for this call."""
        purpose = _PURPOSES.get(method.rpartition("/")[2], "acks")
        for connection in self._connections:
            if connection.purpose == purpose and not connection.retired and connection.calls < _MAX_CALLS:
                break
        else:
            self._connections.append(connection := Connection(self._connect(), purpose))
        connection.calls += 1
        return connection

    async def give_back(self, connection: Connection) -> None:
        connection.calls -= 1
        while done := [each for each in self._connections if each.retired and not each.calls]:
            self._connections.remove(done[0])
            await done[0].channel.close()

    def replace_if_silent(self, connection: Connection, since: float) -> None:
        """For a call that has had no answer since then. A dropped route gives no error, so that is the only sign."""
        if connection.retired or connection.heard > since:
            return
        log.warning(
            "a connection to Pub/Sub has answered nothing; replacing it",
            carries=connection.purpose,
            seconds=round(time.monotonic() - since),
        )
        # The others go too, or each might cost a timeout of its own. Their calls in flight go on.
        for each in self._connections:
            each.retired = True
