"""A process's connections. Every job shares them, so each gets its turn however few Postgres allows.

Once Postgres has refused a connection for want of room, the pool is crowded. Its users then wait in line, and it gives
up each connection as soon as it can, since another replica or an operator may be waiting for that room.
"""

import asyncio
import math
import random
import re
import time
from contextlib import suppress
from typing import Any

import psycopg

from jorel.store.db.arrays import adapters
from jorel.store.db.wire import Connection

_IDLE_SECONDS = 30  # longer than the time between peaks, since a new connection must prepare every statement again
_CROWDED_SECONDS = 60  # after the last refusal
_TURN_SECONDS = 0.5  # for which a crowded pool uses one connection
_ASK_AGAIN_SECONDS = 0.1
_WAIT_SECONDS = 3  # for room, while this process has no connection at all
_NO_ROOM = re.compile(r"too many (connections|clients)|remaining connection slots|no more connections allowed")


class Pool:
    def __init__(self, options: dict[str, Any]) -> None:
        # Of several hosts, the first that answers may be a standby.
        several = "," in str(options.get("host", "")) + str(options.get("hostaddr", ""))
        self._options = {"target_session_attrs": "read-write", **options} if several else options
        self._idle: list[Connection] = []  # the last one was used last
        self._busy: set[Connection] = set()
        self._line, self._freed = asyncio.Lock(), asyncio.Event()
        self._waiting = 0
        self.known: set[object] = set()  # see `Transaction.known`
        self.can_prepare = True  # until a pooler is found to lose prepared statements
        self._refused = self._ask_at = -math.inf

    async def take(self) -> Connection:
        give_up = time.monotonic() + _WAIT_SECONDS
        if not self._is_crowded and (connection := await self._try_to_take(give_up)):
            return connection
        self._waiting += 1
        try:
            async with self._line:
                while not (connection := await self._try_to_take(give_up)):
                    self._freed.clear()
                    if not self._idle:
                        with suppress(TimeoutError):
                            await asyncio.wait_for(self._freed.wait(), _ASK_AGAIN_SECONDS / 4)
                return connection
        finally:
            self._waiting -= 1

    async def give_back(self, connection: Connection) -> None:
        self._busy.discard(connection)
        now = time.monotonic()
        if not connection.is_idle:
            await connection.close()
        elif self._is_crowded and (not self._waiting or now - connection.opened > _TURN_SECONDS):
            await connection.close()
            self._hold_back()
        else:
            connection.used = now
            self._idle.append(connection)
            self._freed.set()
        while self._idle and now - self._idle[0].used > (_TURN_SECONDS if self._is_crowded else _IDLE_SECONDS):
            await self._idle.pop(0).close()

    async def drop_idle(self) -> None:
        while self._idle:
            await self._idle.pop().close()

    async def aclose(self) -> None:
        for connection in self._busy:
            connection.cut()
        await self.drop_idle()

    @property
    def _is_crowded(self) -> bool:
        return time.monotonic() - self._refused < _CROWDED_SECONDS

    async def _try_to_take(self, give_up: float) -> Connection | None:
        if connection := self._idle.pop() if self._idle else await self._connect(give_up):
            self._busy.add(connection)
        return connection

    async def _connect(self, give_up: float) -> Connection | None:
        if time.monotonic() < self._ask_at:
            return None
        try:
            return Connection(await psycopg.AsyncConnection.connect(context=adapters, **self._options))
        except psycopg.OperationalError as error:
            if not _NO_ROOM.search(str(error)):
                raise
            self._refused = time.monotonic()
            self._hold_back()
            if self._refused > give_up and not self._busy and not self._idle:
                raise
            return None

    def _hold_back(self) -> None:
        """For a random time, so that no process always comes first."""
        self._ask_at = time.monotonic() + random.uniform(0, _ASK_AGAIN_SECONDS)
