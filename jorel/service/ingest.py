"""Source to Postgres: take a batch, work out its effects, have them committed, and only then ack."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from jorel.connectors.contracts import Batch, Source
from jorel.core.envelope import Envelope
from jorel.core.gathering import shows_backlog
from jorel.core.looking_ahead import RecentCancels
from jorel.core.receipts import Origin
from jorel.core.routing import Routed, distinct_in_order, named_keys, route_batch
from jorel.core.shares import Share, shares_of
from jorel.core.steps.base import StepContext
from jorel.service.alarm import BEAT, RESTED_AFTER, Alarm
from jorel.service.gatherer import Gatherer, as_dead_letter
from jorel.service.storage import Storage
from jorel.store.commit import Committed
from jorel.store.pipelines.route_versions import RouteVersions
from jorel.threads import in_thread

_PATIENCE = 0.08  # seconds of steps for which a batch keeps the next one from being taken
_TAKEN_WITHIN = RESTED_AFTER // 2  # a trickle is taken on the beat, and two beats must fit in one gathering
_BATCHES_IN_HAND = 256  # with those that wait for a slow route


@dataclass(eq=False)
class _Routing:
    """A share of a batch, on its way to the gatherer."""

    share: Share
    names: set[str | bytes]  # its ordering keys, and the keys that its effects name
    earlier: list[_Routing]
    routed: asyncio.Event = field(default_factory=asyncio.Event)
    handed_on: asyncio.Event = field(default_factory=asyncio.Event)

    async def wait_for_routes(self) -> None:
        """A route's steps take one share at a time, in order."""
        for other in self.earlier:
            if other.share.slow_routes & self.share.slow_routes:
                await other.routed.wait()

    async def wait_for_earlier(self) -> None:
        """Batches that share an ordering key or a key are stored in the order in which they came."""
        for other in self.earlier:
            if not self.names.isdisjoint(other.names):
                await other.handed_on.wait()


class Ingest:
    def __init__(
        self, storage: Storage, routes: RouteVersions, sources: list[Source], on_committed: Callable[[Committed], None]
    ) -> None:
        self._storage, self._routes, self._on_committed = storage, routes, on_committed
        self._sources, self.cancels = sources, RecentCancels()
        self._line: list[_Routing] = []
        self._gatherers: dict[Origin, Gatherer] = {}
        self._room = asyncio.Semaphore(_BATCHES_IN_HAND)

    async def read(self, source: Source) -> None:
        """Runs until the source is closed, and all that it delivered is stored and acked."""
        beat, gatherer = Alarm(self._storage.now, self._storage.beat), self._gatherer(source.origin)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(source.run())
            while await self._room.acquire():
                await gatherer.wait_for_room()
                if not (batch := await source.take()):
                    return
                is_trickle = source.origin.can_lag and not shows_backlog(batch.messages)
                line = self._line_up(source.origin, batch.messages)
                tasks.create_task(self._store_and_ack(source, batch, line))
                del batch
                await self._wait_unless_steps_are_slow(line)
                if is_trickle:
                    beat.patience = BEAT if gatherer.is_pressed else _TAKEN_WITHIN
                    beat.set(0)
                    await beat.wait()

    async def store(self, origin: Origin, inputs: list[Envelope]) -> None:
        """Returns once their effects are committed."""
        await self._store(origin, self._line_up(origin, inputs))

    def comes_first(self, key: bytes | None, due: int) -> bool:
        """Whether input that is gathering may change what is due on this key."""
        return any(gatherer.comes_first(key, due) for gatherer in self._gatherers.values())

    def abandon(self) -> None:
        """What is not yet stored is not acked, and comes again."""
        for gatherer in self._gatherers.values():
            gatherer.abandon()

    def _gatherer(self, origin: Origin) -> Gatherer:
        if origin not in self._gatherers:
            others = [each for each in self._sources if each.origin != origin]
            self._gatherers[origin] = Gatherer(self._storage, self._routes, origin, others, self._on_committed)
        return self._gatherers[origin]

    async def _wait_unless_steps_are_slow(self, line: list[_Routing]) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE if self._routes.pipeline.may_block else None):
                for routing in line:
                    await routing.handed_on.wait()

    async def _store_and_ack(self, source: Source, batch: Batch, line: list[_Routing]) -> None:
        await self._store(source.origin, line)
        source.ack(batch)
        self._room.release()

    def _line_up(self, origin: Origin, inputs: list[Envelope]) -> list[_Routing]:
        """A share takes its place before anything can hold it up, and keeps it until its last part is handed on."""
        pipeline, inputs, first = self._routes.pipeline, distinct_in_order(inputs), len(self._line)
        if origin.can_lag and inputs:
            self._storage.database.clock.saw_published(inputs[-1].publish_time)
        for share in shares_of(pipeline, inputs):
            names: set[str | bytes] = {message.ordering_key for message in share.inputs if message.ordering_key}
            if pipeline.may_block:  # a later share can then be routed before this one
                names |= named_keys(pipeline.name, share.inputs)
            self._line.append(_Routing(share, names, [] if share.overtakes else list(self._line)))
        return self._line[first:]

    def _leave(self, routing: _Routing) -> None:
        if not routing.handed_on.is_set():
            self._line.remove(routing)
            routing.share, routing.earlier = Share([], frozenset()), []  # later shares still refer to it
            routing.routed.set()
            routing.handed_on.set()

    async def _store(self, origin: Origin, line: list[_Routing]) -> None:
        try:
            if len(line) == 1:
                return await self._store_share(origin, line[0])
            ends = await asyncio.gather(*(self._store_share(origin, each) for each in line), return_exceptions=True)
            for error in filter(None, ends):
                raise error
        finally:
            for routing in line:  # one that was cancelled before it began has not left
                self._leave(routing)

    async def _store_share(self, origin: Origin, routing: _Routing) -> None:
        gatherer, left = self._gatherer(origin), len(routing.share.inputs)
        parts, is_slow = self._parts(routing.share.inputs), bool(routing.share.slow_routes)
        if is_slow:
            await routing.wait_for_routes()
            await gatherer.wait_for_room()  # so that steps never run far ahead of the commits
        while left:
            part = await in_thread(parts.__next__) if is_slow else next(parts)
            left -= len(part.inputs)
            routing.names |= part.effects.keys_named()
            self.cancels.add(part.effects.marks)
            if not left:
                routing.routed.set()  # the next share starts only once this one's keys are known
            await routing.wait_for_earlier()
            # Whoever hands over other input than a subscription's is waiting for the answer.
            stored = gatherer.add(part, routing.names, may_wait=origin.can_lag and not left)
            del part  # or it would stay in memory while the next part is made
            if not left:
                parts = iter(())
                self._leave(routing)
            await asyncio.shield(stored)

    def _parts(self, inputs: list[Envelope]) -> Iterator[Routed]:
        """A batch that cannot be routed is halved until the message at fault is alone."""
        done = 0
        try:
            for part in route_batch(self._routes.pipeline, inputs, StepContext(self._storage.now())):
                done += len(part.inputs)
                yield part
                del part
        except Exception as error:
            if len(rest := inputs[done:]) == 1:
                yield as_dead_letter(rest[0], error)
            else:
                yield from self._parts(rest[: len(rest) // 2])
                yield from self._parts(rest[len(rest) // 2 :])
