import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Concatenate, ParamSpec, TypeVar

from jorel.outage import Outage
from jorel.store.db.connections import Database, Transaction, Unavailable

P = ParamSpec("P")
T = TypeVar("T")

_SLOW = 5.0
_STEADY = 1.5  # longer than the wait between tries


class Storage:
    """The database as the service's loops use it: an outage is waited out, and logged once for them all."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.now = database.now
        self._outage = Outage("Postgres")
        self._failed = self._answered = time.monotonic()

    async def run(
        self, work: Callable[Concatenate[Transaction, P], Awaitable[T]], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """`work` must be safe to repeat, since a commit's answer can be lost."""
        while True:
            started = time.monotonic()
            try:
                result = await self.database.run(work, *args, **kwargs)
            except Unavailable as error:
                self._failed = time.monotonic()
                await asyncio.sleep(self._outage.failed(error))
            else:
                self._answered = time.monotonic()
                if self._answered - started > _SLOW:
                    self._failed = self._answered
                # Reads work on a database that is full or read-only, so one success does not end an outage.
                if self.steady_for > _STEADY:
                    self._outage.ended()
                return result

    @property
    def steady_for(self) -> float:
        """Seconds for which the database has been answering promptly. Zero when it is not."""
        now = time.monotonic()
        return now - self._failed if self._answered > self._failed and now - self._answered < _SLOW else 0.0
