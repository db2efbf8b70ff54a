"""Committing one origin's routed input. `core/gathering.py` says how long it may wait for more to join it."""

import asyncio
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import structlog

from jorel.connectors.contracts import Source
from jorel.core.effects import DeadLetter, Effects
from jorel.core.envelope import Envelope
from jorel.core.gathering import GATHER, YIELDS_FOR, Gathered, first_due
from jorel.core.receipts import Origin
from jorel.core.routing import Routed
from jorel.core.times import SECOND
from jorel.core.watermark import LagMeter
from jorel.service.alarm import BEAT, Alarm
from jorel.service.storage import Storage
from jorel.store.commit import Committed
from jorel.store.db.clock import elapsed
from jorel.store.db.connections import STALL_SECONDS, Transaction
from jorel.store.db.failures import BrokenQuery, first_line
from jorel.store.ingest.batches import ingest
from jorel.store.ingest.receipts import RecentReceipts
from jorel.store.pipelines.route_versions import RouteVersions

log = structlog.get_logger()

_COMMITS_AT_ONCE = 3  # one is worked out while Postgres stores another and commits a third
_COMMIT_BYTES = 16_000_000
_LEAST_COMMIT_BYTES = 100_000
_QUICK_COMMIT = 1.0
_PRESSED_FOR = 5 * SECOND


class _TimedOut(Exception):
    """The last try at a commit took long and failed, and so would another of its size."""


@dataclass(eq=False)
class _Group:
    alarm: Alarm  # rings when it is to be stored
    gathered: Gathered = field(default_factory=Gathered)
    stored: asyncio.Task[None] = field(init=False)


class Gatherer:
    def __init__(
        self,
        storage: Storage,
        routes: RouteVersions,
        origin: Origin,
        others: list[Source],
        on_committed: Callable[[Committed], None],
    ) -> None:
        self._storage, self._routes, self._origin, self._on_committed = storage, routes, origin, on_committed
        self._others = others  # the pipeline's other sources
        self._groups: list[_Group] = []  # those that are not yet stored, oldest first
        self._open: _Group | None = None  # the one that input can still join
        self._last_added, self._pressed_until = -GATHER, 0
        self._committing = asyncio.Semaphore(_COMMITS_AT_ONCE)  # leaves connections for the rest
        self._commit_bytes = _COMMIT_BYTES
        self._meter = LagMeter(secrets.randbits(62)) if origin.can_lag else None
        self._recent = RecentReceipts()

    @property
    def is_pressed(self) -> bool:
        """Whether input has lately been due almost as soon as it came."""
        return elapsed() < self._pressed_until

    def add(self, part: Routed, names: set[str | bytes], *, may_wait: bool) -> asyncio.Task[None]:
        """Returns the task that stores it. Parts with a name in common are stored in the order in which they came."""
        if self._open and not self._open.gathered.takes(part):
            self._close(self._open)
        group = self._open or self._start()
        group.gathered.add(part, names)
        self._last_added = elapsed()
        if group.gathered.is_enough:
            self._close(group)
        elif not may_wait:
            group.alarm.set(0)
        elif (due := first_due(part.effects, self._routes.windows)) is not None:
            group.alarm.set(due - BEAT)
            if due < self._storage.now() + GATHER:
                self._pressed_until = elapsed() + _PRESSED_FOR
        return group.stored

    async def wait_for_room(self) -> None:
        """While Postgres is what is slow, input must gather in its source, since small batches cost it more."""
        while len(closed := [each.stored for each in self._groups if each is not self._open]) >= _COMMITS_AT_ONCE:
            await asyncio.wait(closed, return_when=asyncio.FIRST_COMPLETED)

    def comes_first(self, key: bytes | None, due: int) -> bool:
        """If it does, it is stored at once."""
        for group in self._groups:
            if group.gathered.may_change(key, due) and self._storage.now() - due < YIELDS_FOR:
                self._close(group)
                return True
        return False

    def abandon(self) -> None:
        for group in self._groups:
            group.stored.cancel()

    def _start(self) -> _Group:
        group = self._open = _Group(Alarm(self._storage.now))
        # Its first input may have been in the source since the last was taken.
        group.alarm.set(self._storage.now() + self._last_added + GATHER - elapsed())
        group.stored = asyncio.create_task(self._store(group))
        group.stored.add_done_callback(lambda _: self._forget(group))
        self._groups.append(group)
        return group

    def _close(self, group: _Group) -> None:
        if group is self._open:
            self._open = None
            group.alarm.set(0)

    def _forget(self, group: _Group) -> None:
        self._close(group)
        self._groups.remove(group)
        group.gathered = Gathered()  # it and its task refer to each other, and would keep the input

    async def _store(self, group: _Group) -> None:
        await group.alarm.wait()
        self._close(group)
        gathered, earlier = group.gathered, self._groups[: self._groups.index(group)]
        if ahead := [other.stored for other in earlier if not gathered.names.isdisjoint(other.gathered.names)]:
            await asyncio.wait(ahead)
        await self._commit_in_parts(gathered.joined(), gathered.size)

    async def _commit_in_parts(self, routed: Routed, size: int) -> None:
        """What is too large, or fails, is halved. A message that fails alone becomes a dead letter.

        A timeout halves the size that counts as too large, and each quick commit wins some of it back.
        """
        if len(routed.inputs) == 1 or size <= self._commit_bytes:
            try:
                with suppress(_TimedOut):
                    return await self._commit(routed, size)
                self._commit_bytes = max(min(self._commit_bytes, size // 2), _LEAST_COMMIT_BYTES)
            except BrokenQuery:
                raise
            except Exception as error:
                if len(routed.inputs) == 1:
                    return await self._commit(as_dead_letter(routed.inputs[0], error), 0)
        for half in routed.halves():
            await self._commit_in_parts(half, half.stored_bytes())
        return None

    async def _commit(self, routed: Routed, size: int) -> None:
        tried = None

        async def attempt(tx: Transaction) -> Committed:
            nonlocal tried
            if tried and time.monotonic() - tried > STALL_SECONDS and len(routed.inputs) > 1:
                raise _TimedOut
            tried = time.monotonic()
            # Input that is noted counts as a sign of reading, which must hold for all the pipeline's subscriptions.
            meter = self._meter if all(each.is_reading for each in self._others) else None
            return await ingest(tx, self._routes, self._origin, routed, meter, self._recent)

        started = time.monotonic()
        async with self._committing:
            self._on_committed(await self._storage.run_often(attempt))
        if time.monotonic() - started < _QUICK_COMMIT:
            self._commit_bytes = min(self._commit_bytes + size // 4, _COMMIT_BYTES)


def as_dead_letter(message: Envelope, error: Exception) -> Routed:
    log.exception("a message could not be stored", message_id=message.message_id)
    letter = DeadLetter(message, f"could not be stored: {type(error).__name__}: {first_line(error)}")
    return Routed([message], Effects(dead=[letter]))
