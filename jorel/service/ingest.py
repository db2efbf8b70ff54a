"""Source to Postgres: take a batch, plan it, commit the plan, and only then ack."""

import asyncio
from collections.abc import Callable, Iterator

import structlog

from jorel.core.duplicates import distinct_in_order
from jorel.core.edges import Source
from jorel.core.keys import keys_named
from jorel.core.message import Message
from jorel.core.pipeline import Pipeline
from jorel.core.plan import DeadLetter, Plan
from jorel.service.storage import Storage
from jorel.store.database import first_line
from jorel.store.effects import Applied
from jorel.store.ingest import ingest
from jorel.threads import in_thread

log = structlog.get_logger()

_BATCHES_AT_ONCE = 3  # one is planned while Postgres stores another and commits a third


class Ingest:
    def __init__(self, storage: Storage, pipeline: Pipeline, on_applied: Callable[[Applied], None]) -> None:
        self._storage, self._pipeline, self._on_applied = storage, pipeline, on_applied
        self._planning = asyncio.Lock()
        self._storing: dict[asyncio.Event, set[bytes]] = {}

    async def read(self, source: Source) -> None:
        """Runs until the source is closed, and all that it delivered is stored and acked."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(source.run())
            for _ in range(_BATCHES_AT_ONCE):
                tasks.create_task(self._work(source))

    async def store(self, source: str, inputs: list[Message]) -> None:
        """Returns once their effects are committed. A batch that fails is halved until the culprit is alone."""
        inputs = distinct_in_order(inputs)
        try:
            plans = self._pipeline.plans(inputs, Plan(self._storage.now()))
            while planned := await self._next(plans):
                await self._commit(source, *planned)
        except Exception as error:
            if len(inputs) == 1:
                log.exception("a message could not be stored", message_id=inputs[0].message_id)
                letter = DeadLetter(inputs[0], f"could not be stored: {type(error).__name__}: {first_line(error)}")
                return await self._commit(source, Plan(self._storage.now(), dead=[letter]), inputs)
        else:
            return None
        await self.store(source, inputs[: len(inputs) // 2])
        return await self.store(source, inputs[len(inputs) // 2 :])

    async def _work(self, source: Source) -> None:
        while batch := await source.take():
            await self.store(source.name, batch.messages)
            source.ack(batch)
            del batch  # or an idle worker would keep its last batch in memory

    async def _next(self, plans: Iterator[tuple[Plan, list[Message]]]) -> tuple[Plan, list[Message]] | None:
        if not self._pipeline.may_block:
            return next(plans, None)
        async with self._planning:  # one at a time, so that batches keep their order
            return await in_thread(lambda: next(plans, None))

    async def _commit(self, source: str, plan: Plan, inputs: list[Message]) -> None:
        """Batches that share a key are stored in the order in which they came, which count windows depend on."""
        keys, done = keys_named(plan), asyncio.Event()
        ahead = [earlier for earlier, its_keys in self._storing.items() if not keys.isdisjoint(its_keys)]
        self._storing[done] = keys
        try:
            for earlier in ahead:
                await earlier.wait()
            positions = [message.position for message in inputs]
            applied = await self._storage.run(ingest, self._pipeline, source, positions, plan)
        finally:
            del self._storing[done]
            done.set()
        self._on_applied(applied)
