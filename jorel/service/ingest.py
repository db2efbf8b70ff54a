"""Source to Postgres: take a batch, work out its effects, commit them, and only then ack."""

import asyncio
import secrets
import time
from collections.abc import Callable, Iterator, Set
from contextlib import suppress
from dataclasses import dataclass, field

import structlog

from jorel.connectors.contracts import Source
from jorel.core.effects import DeadLetter, Effects
from jorel.core.envelope import Envelope
from jorel.core.receipts import Origin
from jorel.core.routing import Routed, distinct_in_order, named_keys, route_batch
from jorel.core.shares import Share, shares_of
from jorel.core.steps.base import StepContext
from jorel.core.watermark import LagMeter
from jorel.service.storage import Storage
from jorel.store.commit import Committed
from jorel.store.db.connections import STALL_SECONDS, BrokenQuery, Transaction, first_line
from jorel.store.ingest.batches import ingest
from jorel.store.pipelines.route_versions import RouteVersions
from jorel.threads import in_thread

log = structlog.get_logger()

_BATCHES_AT_ONCE = 3  # one is routed while Postgres stores another and commits a third
_PATIENCE = 0.25  # seconds of steps for which a batch keeps the next one from being taken
_LOOK_EVERY = 0.05
_BATCHES_IN_HAND = 256  # with those that wait for a slow route
_COMMIT_BYTES = 16_000_000
_LEAST_COMMIT_BYTES = 100_000
_QUICK_COMMIT = 1.0


class _TimedOut(Exception):
    """The last try at a commit took long and failed, and so would another of its size."""


@dataclass(eq=False)
class _Storing:
    """A share of a batch, on its way to Postgres."""

    share: Share
    names: set[str | bytes]  # its ordering keys, and the keys that its effects name
    earlier: list["_Storing"]
    routed: asyncio.Event = field(default_factory=asyncio.Event)
    done: asyncio.Event = field(default_factory=asyncio.Event)

    async def wait_for_routes(self) -> None:
        """A route's steps take one share at a time, in order, and never run far ahead of the commits."""
        ahead = [other for other in self.earlier if other.share.slow_routes & self.share.slow_routes]
        for other in ahead:
            await other.routed.wait()
        for other in ahead[: 1 - _BATCHES_AT_ONCE]:
            await other.done.wait()

    async def wait_for_earlier(self, keys: Set[bytes]) -> None:
        """Batches that share an ordering key or a key are stored in the order in which they came."""
        self.names |= keys
        for other in self.earlier:
            if not self.names.isdisjoint(other.names):
                await other.done.wait()


class Ingest:
    def __init__(self, storage: Storage, routes: RouteVersions, on_committed: Callable[[Committed], None]) -> None:
        self._storage, self._routes, self._on_committed = storage, routes, on_committed
        self._storing: list[_Storing] = []
        self._room = asyncio.Semaphore(_BATCHES_IN_HAND)
        self._committing = asyncio.Semaphore(_BATCHES_AT_ONCE)  # leaves connections for the rest
        self._commit_bytes, self._in_steps = _COMMIT_BYTES, 0
        self._meter = LagMeter(secrets.randbits(62))

    async def read(self, source: Source) -> None:
        """Runs until the source is closed, and all that it delivered is stored and acked."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(source.run())
            for _ in range(_BATCHES_AT_ONCE):
                tasks.create_task(self._work(source, tasks))

    async def store(self, origin: Origin, inputs: list[Envelope]) -> None:
        """Returns once their effects are committed."""
        if origin.can_lag:
            self._storage.database.clock.saw_published(max([each.publish_time for each in inputs], default=0))
        line = [self._line_up(share) for share in shares_of(self._routes.pipeline, distinct_in_order(inputs))]
        try:
            if len(line) == 1:
                return await self._store_share(origin, line[0])
            ends = await asyncio.gather(*(self._store_share(origin, each) for each in line), return_exceptions=True)
            for error in filter(None, ends):
                raise error
        finally:
            for storing in line:  # one that was cancelled before it began has not left
                self._leave(storing)

    async def _work(self, source: Source, tasks: asyncio.TaskGroup) -> None:
        while await self._room.acquire():
            taken = asyncio.Event()
            task = tasks.create_task(self._take(source, taken))
            await taken.wait()
            await self._wait_unless_steps_are_slow(task)
            if task.done() and not task.result():
                return

    async def _wait_unless_steps_are_slow(self, task: asyncio.Task[bool]) -> None:
        """While Postgres is what is slow, input must gather into larger batches, since small ones cost it more."""
        patience, every = _PATIENCE, _LOOK_EVERY if self._routes.pipeline.may_block else None
        while patience > 0 and not (await asyncio.wait([task], timeout=every))[0]:
            patience -= _LOOK_EVERY * bool(self._in_steps)

    async def _take(self, source: Source, taken: asyncio.Event) -> bool:
        """Sees one batch through to its ack. Returns False if there are no more."""
        try:
            batch = await source.take()
            taken.set()
            if batch:
                await self.store(source.origin, batch.messages)
                source.ack(batch)
            return batch is not None
        finally:
            self._room.release()

    def _line_up(self, share: Share) -> _Storing:
        """A share takes its place before anything can hold it up, and keeps it until its last part is stored."""
        names: set[str | bytes] = {message.ordering_key for message in share.inputs if message.ordering_key}
        if self._routes.pipeline.may_block:  # a later share can then be routed before this one
            names |= named_keys(self._routes.pipeline.name, share.inputs)
        self._storing.append(storing := _Storing(share, names, [] if share.overtakes else list(self._storing)))
        return storing

    def _leave(self, storing: _Storing) -> None:
        if not storing.done.is_set():
            self._storing.remove(storing)
            storing.share, storing.earlier = Share([], frozenset()), []  # later shares still refer to it
            storing.routed.set()
            storing.done.set()

    async def _store_share(self, origin: Origin, storing: _Storing) -> None:
        try:
            if storing.share.slow_routes:
                await storing.wait_for_routes()
            await self._store(origin, storing.share.inputs, storing)
        finally:
            self._leave(storing)

    async def _store(self, origin: Origin, inputs: list[Envelope], storing: _Storing) -> None:
        """A batch that fails is halved until the message at fault is alone, and that one becomes a dead letter."""
        try:
            parts, left = route_batch(self._routes.pipeline, inputs, StepContext(self._storage.now())), len(inputs)
            while left:
                routed = await self._next(parts, storing)
                left -= len(routed.inputs)
                await self._commit_in_turn(origin, routed, storing)
                del routed  # or it would stay in memory while the next part is made
        except BrokenQuery:
            raise
        except Exception as error:
            if len(inputs) == 1:
                log.exception("a message could not be stored", message_id=inputs[0].message_id)
                letter = DeadLetter(inputs[0], f"could not be stored: {type(error).__name__}: {first_line(error)}")
                return await self._commit_in_turn(origin, Routed(inputs, Effects(dead=[letter])), storing)
        else:
            return None
        await self._store(origin, inputs[: len(inputs) // 2], storing)
        return await self._store(origin, inputs[len(inputs) // 2 :], storing)

    async def _next(self, parts: Iterator[Routed], storing: _Storing) -> Routed:
        if not storing.share.slow_routes:
            return next(parts)
        self._in_steps += 1
        try:
            return await in_thread(lambda: next(parts))
        finally:
            self._in_steps -= 1

    async def _commit_in_turn(self, origin: Origin, routed: Routed, storing: _Storing) -> None:
        if routed.inputs[-1] is storing.share.inputs[-1]:
            storing.routed.set()  # the next share starts only once the line below has noted this one's keys
        await storing.wait_for_earlier(routed.effects.keys_named())
        await self._commit_within_budget(origin, routed)

    async def _commit_within_budget(self, origin: Origin, routed: Routed) -> None:
        """A timeout halves the budget, and each quick commit wins some of it back."""
        size = routed.stored_bytes()
        if len(routed.inputs) == 1 or size <= self._commit_bytes:
            with suppress(_TimedOut):
                started = time.monotonic()
                await self._commit(origin, routed)
                if time.monotonic() - started < _QUICK_COMMIT:
                    self._commit_bytes = min(self._commit_bytes + size // 4, _COMMIT_BYTES)
                return
            self._commit_bytes = max(min(self._commit_bytes, size // 2), _LEAST_COMMIT_BYTES)
        for half in routed.halves():
            await self._commit_within_budget(origin, half)

    async def _commit(self, origin: Origin, routed: Routed) -> None:
        meter, tried = self._meter if origin.can_lag else None, None

        async def attempt(tx: Transaction) -> Committed:
            nonlocal tried
            if tried and time.monotonic() - tried > STALL_SECONDS and len(routed.inputs) > 1:
                raise _TimedOut
            tried = time.monotonic()
            return await ingest(tx, self._routes, origin, routed, meter)

        async with self._committing:
            self._on_committed(await self._storage.run(attempt))
