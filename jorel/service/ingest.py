"""Source to Postgres: take a batch, work out its effects, commit them, and only then ack."""

import asyncio
import secrets
from collections.abc import Callable, Iterator, Set
from contextlib import contextmanager
from dataclasses import dataclass, field

import structlog

from jorel.connectors.contracts import Source
from jorel.core.effects import DeadLetter, Effects
from jorel.core.envelope import Envelope
from jorel.core.receipts import Origin
from jorel.core.routing import Routed, distinct_in_order, route_batch
from jorel.core.steps.base import StepContext
from jorel.core.watermark import LagMeter
from jorel.service.storage import Storage
from jorel.store.commit import Committed
from jorel.store.db.connections import BrokenQuery, first_line
from jorel.store.ingest.batches import ingest
from jorel.store.pipelines.route_versions import RouteVersions
from jorel.threads import in_thread

log = structlog.get_logger()

_BATCHES_AT_ONCE = 3  # one is routed while Postgres stores another and commits a third


@dataclass(eq=False)
class _Storing:
    """A batch on its way to Postgres."""

    names: set[str | bytes]  # its ordering keys, and the keys that its effects name
    earlier: list["_Storing"]
    done: asyncio.Event = field(default_factory=asyncio.Event)

    async def wait_for_earlier(self, keys: Set[bytes]) -> None:
        """Batches that share an ordering key or a key are stored in the order in which they came."""
        self.names |= keys
        for other in self.earlier:
            if not self.names.isdisjoint(other.names):
                await other.done.wait()


class Ingest:
    def __init__(self, storage: Storage, routes: RouteVersions, on_committed: Callable[[Committed], None]) -> None:
        self._storage, self._routes, self._on_committed = storage, routes, on_committed
        self._routing = asyncio.Lock()
        self._storing: list[_Storing] = []
        self._meter = LagMeter(secrets.randbits(62))

    async def read(self, source: Source) -> None:
        """Runs until the source is closed, and all that it delivered is stored and acked."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(source.run())
            for _ in range(_BATCHES_AT_ONCE):
                tasks.create_task(self._work(source))

    async def store(self, origin: Origin, inputs: list[Envelope]) -> None:
        """Returns once their effects are committed."""
        if origin.can_lag:
            self._storage.database.clock.saw_published(max([each.publish_time for each in inputs], default=0))
        with self._in_line(inputs) as storing:
            await self._store(origin, distinct_in_order(inputs), storing)

    async def _work(self, source: Source) -> None:
        while batch := await source.take():
            await self.store(source.origin, batch.messages)
            source.ack(batch)
            del batch  # or an idle worker would keep its last batch in memory

    @contextmanager
    def _in_line(self, inputs: list[Envelope]) -> Iterator[_Storing]:
        """A batch takes its place before anything can hold it up, and keeps it until its last part is stored."""
        storing = _Storing({message.ordering_key for message in inputs if message.ordering_key}, list(self._storing))
        self._storing.append(storing)
        try:
            yield storing
        finally:
            self._storing.remove(storing)
            storing.earlier.clear()
            storing.done.set()

    async def _store(self, origin: Origin, inputs: list[Envelope], storing: _Storing) -> None:
        """A batch that fails is halved until the message at fault is alone, and that one becomes a dead letter."""
        try:
            parts = route_batch(self._routes.pipeline, inputs, StepContext(self._storage.now()))
            while routed := await self._next(parts):
                await self._commit(origin, routed, storing)
        except BrokenQuery:
            raise
        except Exception as error:
            if len(inputs) == 1:
                log.exception("a message could not be stored", message_id=inputs[0].message_id)
                letter = DeadLetter(inputs[0], f"could not be stored: {type(error).__name__}: {first_line(error)}")
                return await self._commit(origin, Routed(inputs, Effects(dead=[letter])), storing)
        else:
            return None
        await self._store(origin, inputs[: len(inputs) // 2], storing)
        return await self._store(origin, inputs[len(inputs) // 2 :], storing)

    async def _next(self, parts: Iterator[Routed]) -> Routed | None:
        if not self._routes.pipeline.may_block:
            return next(parts, None)
        async with self._routing:  # one at a time, so that batches keep their order
            return await in_thread(lambda: next(parts, None))

    async def _commit(self, origin: Origin, routed: Routed, storing: _Storing) -> None:
        await storing.wait_for_earlier(routed.effects.keys_named())
        meter = self._meter if origin.can_lag else None
        self._on_committed(await self._storage.run(ingest, self._routes, origin, routed, meter))
