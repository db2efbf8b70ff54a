"""One replica, from start to stop.

Stopping goes in this order, so that a restart repeats nothing:

1. Streams are half-closed and read to their end. What they delivered is stored and acked.
2. Meanwhile no more rows are claimed. Publishes in flight are awaited, and every lease is settled.
3. Whatever is unfinished after `_STOP_WITHIN` is left to the ack deadline and the lease's expiry.
"""

import asyncio
import gc
import signal
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress

import structlog

from jorel.config import Config
from jorel.core.message import Message
from jorel.core.pipeline import Route
from jorel.errors import JorelError
from jorel.outage import Outage
from jorel.pubsub.publisher import Publisher
from jorel.pubsub.subscriber import Subscriber
from jorel.pubsub.wire import open_channel
from jorel.service import housekeeping
from jorel.service.delivery import Delivery
from jorel.service.dispatch import Dispatcher
from jorel.service.ingest import Ingest
from jorel.service.schedules import run_schedules
from jorel.service.storage import Storage
from jorel.service.timers import Timers
from jorel.store import health, startup, versions
from jorel.store.database import Database, LoginRefused, Unavailable
from jorel.store.effects import Applied
from jorel.store.lanes import Lane

log = structlog.get_logger()

OnSent = Callable[[str, list[Message]], None]

_PUBLISH_PATIENCE = 6.5
_STOP_WITHIN = 8.0


def stop_on_signals() -> asyncio.Event:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop


async def run_replica(config: Config, postgres_url: str, stop: asyncio.Event, on_sent: OnSent | None = None) -> None:
    database = Database(postgres_url)
    async with AsyncExitStack() as stack:
        pulling, publishing = [await stack.enter_async_context(open_channel()) for _ in range(2)]
        replica = Replica(config, database, Subscriber(pulling, config.subscription), Publisher(publishing), on_sent)
        running, stopped = asyncio.create_task(replica.run()), asyncio.create_task(stop.wait())
        try:
            await asyncio.wait([running, stopped], return_when=asyncio.FIRST_COMPLETED)
            if not running.done():
                await replica.stop()
        finally:
            stopped.cancel()
            running.cancel()
            await database.aclose()
            with suppress(asyncio.CancelledError):
                await running


class Replica:
    def __init__(
        self, config: Config, database: Database, subscriber: Subscriber, publisher: Publisher, on_sent: OnSent | None
    ) -> None:
        self._pipeline, self._subscriber, self._on_sent = config.pipeline, subscriber, on_sent
        self._storage = Storage(database)
        self._dispatcher = Dispatcher(self._storage, publisher, self._route_of, self._settled)
        self._ingest = Ingest(self._storage, self._pipeline, subscriber, self._applied)
        self._timers = Timers(self._storage, self._pipeline, self._applied)
        self._ingesting: asyncio.Task[None] | None = None

    async def run(self) -> None:
        storage, pipeline = self._storage, self._pipeline
        await self._prepare()
        # Batches hold no cycles, and collecting every 700 objects would take a tenth of the time.
        gc.freeze()
        gc.set_threshold(50_000)
        log.info("started", subscription=self._subscriber.subscription, routes=len(pipeline.routes))
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._dispatcher.run())
                self._ingesting = tasks.create_task(self._ingest.run())
                tasks.create_task(housekeeping.poll(storage, pipeline, self._dispatcher, self._timers))
                tasks.create_task(self._timers.run())
                tasks.create_task(run_schedules(storage, pipeline, self._applied))
                tasks.create_task(housekeeping.beat(storage, pipeline, self._ingest))
                tasks.create_task(housekeeping.add_up(storage))
                tasks.create_task(housekeeping.evict(storage))
                tasks.create_task(housekeeping.prune(storage, pipeline))
        except* JorelError as group:
            error: BaseException = group
            while isinstance(error, BaseExceptionGroup):
                error = error.exceptions[0]
            raise error from None

    async def stop(self) -> None:
        if not self._ingesting:
            return
        log.info("stopping")
        self._subscriber.close()
        try:
            async with asyncio.timeout(_STOP_WITHIN):
                await self._dispatcher.finish(_PUBLISH_PATIENCE)
                await asyncio.wait([self._ingesting])
        except TimeoutError:
            log.warning("stopped with work in hand; it returns by itself to the subscription or the outbox")
        else:
            log.info("stopped")

    async def _prepare(self) -> None:
        outage, database = Outage("Postgres"), self._storage.database
        while True:
            try:
                if await startup.upgrade(database):
                    log.info("the tables are up to date")
                await database.run(health.register, self._pipeline)
                await database.run(versions.register, self._pipeline)
            except LoginRefused:
                raise
            except Unavailable as error:
                await asyncio.sleep(outage.failed(error))
            else:
                return outage.ended()

    def _route_of(self, lane: Lane) -> Route | None:
        return self._pipeline.routes_by_name.get(lane.route)

    def _applied(self, applied: Applied) -> None:
        for lane, due in applied.work.items():
            self._dispatcher.expect(lane, due)
        self._timers.alarm.set(applied.wake)
        if dead := applied.plan.dead:
            log.warning("dead letters; see `jorel dead-letters list`", count=len(dead), route=dead[0].route)

    def _settled(self, delivery: Delivery, applied: Applied) -> None:
        self._applied(applied)
        if self._on_sent and (sent := delivery.result.sent):
            self._on_sent(delivery.lease.lane.topic, delivery.outputs(sent))
