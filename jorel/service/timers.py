"""Firing windows: sleep until a key wakes, and take a turn."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import structlog

from jorel.core.gathering import InputFirst
from jorel.core.looking_ahead import FAR
from jorel.core.times import MILLISECOND, SECOND
from jorel.outage import Outage
from jorel.service.alarm import Alarm
from jorel.service.storage import Storage
from jorel.store.commit import Committed
from jorel.store.db.failures import Unavailable
from jorel.store.keys import firing
from jorel.store.keys.firing import Turn, TurnFailed
from jorel.store.keys.patience import Patience, TurnGivenUp
from jorel.store.pipelines.route_versions import RouteVersions

log = structlog.get_logger()

_KEYS_A_TURN = 1_000
_TURNS_IN_A_ROW = 10  # before handovers and starved keys are seen to
_WHILE_HELD = 50 * MILLISECOND
_STARVED_AFTER = 200 * MILLISECOND
_POSTPONE = 5 * SECOND
_NEVER = 1 << 62


class Timers:
    def __init__(
        self,
        storage: Storage,
        routes: RouteVersions,
        on_committed: Callable[[Committed], None],
        input_first: InputFirst,
    ) -> None:
        self.at_rest = asyncio.Event()  # clear during the first turn of a beat
        # A window that ends by the clock would take the last of its members for late ones.
        looks_ahead = all(step.kind.timed_by_due for step in routes.pipeline.windows.values())
        self._alarm, self._since = Alarm(storage.now, storage.beat, looks_ahead=looks_ahead), _NEVER
        self._storage, self._routes, self._on_committed = storage, routes, on_committed
        self._limit = _KEYS_A_TURN
        self._fire = partial(firing.fire_due, patience=Patience(), input_first=input_first)
        self._lag, self._ahead = 0, FAR  # from the last turn, which spares the next from locking keys in vain
        self._waited = 0
        self._outage = Outage("firing a window", {"pipeline": routes.pipeline.name})

    def expect(self, wake: int) -> None:
        """Tells of a key that wakes then."""
        self._since = min(self._since, wake)
        self._alarm.set(wake)

    async def run(self) -> None:
        while True:
            self.at_rest.set()
            since = min(await self._alarm.wait(), self._since)
            self._since = _NEVER
            self.at_rest.clear()
            try:
                await self._fire_due(since)
            except TurnFailed as failure:
                await self._narrow_down(failure, since)
            except TurnGivenUp as route:
                log.warning(
                    "a window's steps are slow; other routes go first",
                    pipeline=self._routes.pipeline.name,
                    route=str(route),
                )
                self.expect(since)

    async def _fire_due(self, since: int) -> None:
        storage, routes = self._storage, self._routes
        turn = await self._turn(since)
        self.at_rest.set()
        if turn.fired == self._limit:
            # One turn is worked out while Postgres stores the other.
            for result in await asyncio.gather(self._catch_up(since), self._catch_up(since), return_exceptions=True):
                if result:
                    raise result
            self._alarm.hurry()
        elif turn.lag:
            self._alarm.snooze(_WHILE_HELD)
        self._limit = min(2 * self._limit, _KEYS_A_TURN)
        if (
            turn.skipped
            and min(storage.now() - turn.lag - turn.skipped, abs(storage.now() - self._waited)) > _STARVED_AFTER
        ):
            # A key that replicas take turns to write is never found unlocked, so the timer joins the queue for it.
            with suppress(Unavailable):
                self._on_committed(
                    (await storage.database.run(self._fire, routes, 1, since, turn.lag, waits=True)).committed
                )
            self._waited = storage.now()
        while turn.handovers and (moved := await storage.run(firing.commit_handovers, routes)):
            self._on_committed(moved)

    async def _turn(self, since: int) -> Turn:
        ahead = min(self._ahead, self._alarm.ahead)
        turn = await self._storage.run_often(self._fire, self._routes, self._limit, since, self._lag, ahead)
        self._lag, self._ahead = turn.lag, turn.ahead
        self._on_committed(turn.committed)
        return turn

    async def _catch_up(self, since: int) -> None:
        for _ in range(_TURNS_IN_A_ROW):
            if (turn := await self._turn(since)).fired < _KEYS_A_TURN:
                return
            since = turn.committed.wake or since  # which spares the next a scan of the index's dead head

    async def _narrow_down(self, failure: TurnFailed, since: int) -> None:
        """Halves the turn until the key at fault is alone, and then sets that one aside for a while."""
        self._outage.failed(repr(failure.__cause__))
        self._limit = max(1, len(failure.keys) // 2)
        if not failure.keys:
            self._alarm.snooze(_POSTPONE // 10)
        elif len(failure.keys) == 1:
            await self._storage.run(firing.postpone, failure.keys, _POSTPONE)
        self.expect(since)
