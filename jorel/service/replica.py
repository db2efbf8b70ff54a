"""One replica, from start to stop.

Stopping goes in this order, so that a restart repeats nothing:

1. Streams are half-closed and read to their end. What they delivered is stored and acked.
2. Meanwhile no more rows are claimed. Publishes in flight are awaited, and every lease is settled.
3. Whatever is unfinished after `_STOP_WITHIN` is left to the ack deadline and the lease's expiry.
"""

import asyncio
import gc
import signal
import sys
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, aclosing, nullcontext, suppress

import structlog

from jorel.config import Config
from jorel.core.message import Message
from jorel.errors import JorelError
from jorel.outage import Outage
from jorel.service import audit_log, housekeeping, packing
from jorel.service.connectors import Connectors
from jorel.service.delivery import Delivery
from jorel.service.dispatch import Dispatcher
from jorel.service.running import RunningPipeline
from jorel.service.storage import Storage
from jorel.service.supervisor import Supervisor, first_cause
from jorel.store.commit import Committed
from jorel.store.db import clock_steps, startup
from jorel.store.db.connections import Database
from jorel.store.db.failures import LoginRefused, Unavailable

log = structlog.get_logger()

OnSent = Callable[[str, list[Message]], None]
Beside = Callable[["Replica"], AbstractAsyncContextManager[object]]

_PUBLISH_WITHIN = 6.5
_STOP_WITHIN = 8.0


def _log_progress(what: str, done: int, total: int) -> None:
    log.info("upgrading the tables", step=what, done=done, total=total)


def stop_on_signals() -> asyncio.Event:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop


async def run_replica(
    config: Config, postgres_url: str, stop: asyncio.Event, on_sent: OnSent | None = None, beside: Beside | None = None
) -> None:
    """`beside` runs from before the database is first reached until the replica has stopped."""
    database = Database(postgres_url)
    replica = Replica(config, database, on_sent)
    async with aclosing(replica.connectors), beside(replica) if beside else nullcontext():
        running, stopped = asyncio.create_task(replica.run()), asyncio.create_task(stop.wait())
        try:
            await asyncio.wait([running, stopped], return_when=asyncio.FIRST_COMPLETED)
            if not running.done():
                await replica.stop()
        finally:
            stopped.cancel()
            running.cancel()
            await asyncio.wait([running], timeout=1)  # or its loops would report their cut connections as an outage
            await database.aclose()
            with suppress(asyncio.CancelledError):
                await running


class Replica:
    def __init__(self, config: Config, database: Database, on_sent: OnSent | None) -> None:
        self.config, self.storage = config, Storage(database)
        self.pipelines: dict[str, RunningPipeline] = {}
        self.observers: list[Callable[[Committed], None]] = []
        self.connectors = Connectors(config, self.pipelines, self.storage)
        self.supervisor = Supervisor(self.storage, config, self.pipelines, self.connectors, self._committed)
        self.dispatcher = Dispatcher(self.storage, self.connectors, self.pipelines, self._committed, self._settled)
        self._on_sent = on_sent
        self._started = self._stopping = False

    def not_ready(self) -> list[str]:
        if self._stopping or not self._started:
            return ["stopping" if self._stopping else "starting"]
        reasons = [] if self.storage.steady_for else ["Postgres does not answer"]
        sources = [source for running in self.pipelines.values() for source in running.sources]
        # One pipeline's broken source must not take the replica out of service for the others.
        if sources and not any(source.is_open for source in sources):
            reasons.append("no source is open")
        return reasons

    async def run(self) -> None:
        storage, pipelines = self.storage, self.pipelines
        await self._upgrade()
        await storage.run(clock_steps.share_correction, storage.database.clock)
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self.dispatcher.run())
                tasks.create_task(self.supervisor.run())
                await self.supervisor.started.wait()
                tasks.create_task(housekeeping.poll(storage, pipelines, self.dispatcher))
                tasks.create_task(housekeeping.report(storage, pipelines))
                tasks.create_task(housekeeping.prune(storage, pipelines))
                tasks.create_task(packing.pack_history(storage, pipelines))
                tasks.create_task(housekeeping.add_up(storage))
                tasks.create_task(housekeeping.record_put_off(storage))
                tasks.create_task(housekeeping.watch_clock(storage))
                tasks.create_task(housekeeping.evict(storage))
                tasks.create_task(audit_log.log_actions(storage))
                # Batches hold no cycles, and collecting every 700 objects would take a tenth of the time.
                gc.freeze()
                gc.set_threshold(50_000)
                # After each system call the loop waits this long for a thread that is running steps.
                sys.setswitchinterval(0.0005)
                self._started = True
                log.info("started", pipelines=list(pipelines))
        except* JorelError as group:
            raise first_cause(group) from None

    async def stop(self) -> None:
        self._stopping = True
        if not self.pipelines and not self._started:
            return
        log.info("stopping")
        try:
            async with asyncio.timeout(_STOP_WITHIN):
                await asyncio.gather(self.supervisor.finish(), self.dispatcher.finish(_PUBLISH_WITHIN))
        except TimeoutError:
            log.warning("stopped with work in hand; it returns by itself to the subscription or the outbox")
        else:
            log.info("stopped")

    async def _upgrade(self) -> None:
        outage = Outage("Postgres")
        while True:
            try:
                if await startup.upgrade(self.storage.database, _log_progress):
                    log.info("the tables are up to date")
            except LoginRefused:
                raise
            except Unavailable as error:
                await asyncio.sleep(outage.failed(error))
            else:
                return outage.ended()

    def _committed(self, committed: Committed) -> None:
        if running := self.pipelines.get(committed.pipeline):
            if committed.wake is not None and running.attends_to(committed.wake):
                running.timers.expect(committed.wake)
            for lane, due in committed.work.items():
                if due <= committed.now or running.attends_to(due):  # no other replica expects what is due already
                    self.dispatcher.expect_stored(lane, due)
        if dead := committed.effects.dead:
            log.warning("dead letters; see `jorel dead-letters list`", count=len(dead), route=dead[0].route)
        for observer in self.observers:
            observer(committed)

    def _settled(self, delivery: Delivery) -> None:
        if self._on_sent and (sent := delivery.result.sent):
            self._on_sent(str(delivery.lease.lane.destination), [each.opened() for each in delivery.outputs(sent)])
