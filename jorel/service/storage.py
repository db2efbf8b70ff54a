import asyncio
import math
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Concatenate

import structlog

from jorel.core.times import SECOND
from jorel.outage import Outage
from jorel.service.alarm import Beat
from jorel.store.db.connections import Database, Transaction, Work
from jorel.store.db.failures import DiskFull, Unavailable
from jorel.store.stats import Tally

log = structlog.get_logger()

_SLOW = 5.0
_STEADY = 1.5  # longer than the wait between tries
_FULL_FOR = 3.0  # after the disk was last found full


class Storage:
    """The database as the service's loops use it: an outage is waited out, and logged once for them all."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.now, self.beat = database.clock.now, Beat()
        self.put_off: Counter[Tally] = Counter()  # changes to the tallies that wait for room on the disk
        self._outage = Outage("Postgres")
        self._failed = self._answered = time.monotonic()
        self._full_until = -math.inf
        self._steps = 0

    async def run[**P, T](
        self, work: Callable[Concatenate[Transaction, P], Awaitable[T]], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """`work` must be safe to repeat, since a commit's answer can be lost."""
        return await self._run(self.database.run, lambda tx: work(tx, *args, **kwargs))

    async def run_often[**P, T](
        self, work: Callable[Concatenate[Transaction, P], Awaitable[T]], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """See `Database.run_often`."""
        return await self._run(self.database.run_often, lambda tx: work(tx, *args, **kwargs))

    async def _run[T](self, run: Callable[[Work[T]], Awaitable[T]], work: Work[T]) -> T:
        async def attempt(tx: Transaction) -> T:
            tx.put_off = self.put_off if time.monotonic() < self._full_until else None
            set_aside = tx.set_aside
            tx.after_commit.append(lambda: _report_damage(set_aside))
            return await work(tx)

        while True:
            started = time.monotonic()
            try:
                result = await run(attempt)
            except DiskFull as error:  # leases can be settled and renewed meanwhile, so the database is still steady
                self._full_until = time.monotonic() + _FULL_FOR
                await asyncio.sleep(self._outage.failed(error))
            except Unavailable as error:
                self._failed = time.monotonic()
                await asyncio.sleep(self._outage.failed(error))
            else:
                self._notice_steps()
                self._answered = time.monotonic()
                if self._answered - started > _SLOW:
                    self._failed = self._answered
                # Reads work on a database that is full or read-only, so one success does not end an outage.
                if self.steady_for > _STEADY and self._answered > self._full_until:
                    self._outage.ended()
                return result

    @property
    def steady_for(self) -> float:
        """Seconds for which the database has been answering promptly. Zero when it is not."""
        now = time.monotonic()
        return now - self._failed if self._answered > self._failed and now - self._answered < _SLOW else 0.0

    def _notice_steps(self) -> None:
        """A jump in time makes live leases look expired, as an outage does."""
        if (clock := self.database.clock).steps != self._steps:
            self._steps, self._failed = clock.steps, time.monotonic()
            log.warning(
                "the database's time has jumped",
                seconds=round(clock.last_step / SECOND, 1),
            )


def _report_damage(set_aside: Counter[tuple[str, str]]) -> None:
    for (pipeline, what), count in set_aside.items():
        log.warning("damaged rows were set aside as dead letters", pipeline=pipeline, what=what, count=count)
