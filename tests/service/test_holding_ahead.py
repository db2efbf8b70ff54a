"""A dispatcher that holds outputs before their time. It looks seconds ahead here, so that no test is a race."""

import asyncio
import json
from contextlib import aclosing
from types import SimpleNamespace

import pytest

from jorel.config import parse_config
from jorel.connectors.contracts import Pace
from jorel.core.envelope import published
from jorel.core.message import Message
from jorel.core.receipts import Origin
from jorel.core.times import SECOND
from jorel.service.alarm import Beat
from jorel.service.dispatch import Dispatcher
from jorel.service.running import RunningPipeline
from jorel.service.storage import Storage
from jorel.store.db import startup
from jorel.store.db.connections import Database
from jorel.store.ingest import watermarks
from tests.support.waiting import until

CONFIG = {"project-id": "p", "ingress-subscription": "ingress-subs", "default": {"topic-name": "out"}}


class BusyReplica:
    pace = Pace()

    def __init__(self, database):
        self.storage, self.calls, self.is_caught_up = Storage(database), [], False
        self.running = RunningPipeline(self.storage, parse_config(json.dumps(CONFIG)), [], self._committed)
        pipelines, connectors = {self.running.pipeline.name: self.running}, SimpleNamespace(sender_to=lambda _: self)
        self.dispatcher = Dispatcher(self.storage, connectors, pipelines, self._committed, lambda _: None)

    async def receive(self, **attributes_by_name):
        now = self.storage.now()
        inputs = [published(Message(name.encode(), each), now, name) for name, each in attributes_by_name.items()]
        await self.running.ingest.store(Origin("test"), inputs)

    async def publish(self, _, messages):
        self.calls += [message.data.decode() for message in messages]

    async def report(self):
        while True:
            found = await self.storage.run(watermarks.report, {self.running.pipeline.name: self.running.report()})
            self.is_caught_up = bool(found) and not any(each.cause for each in found.values())
            await asyncio.sleep(0.2)

    def _committed(self, committed):
        for lane, due in committed.work.items():
            self.dispatcher.expect_stored(lane, due)


@pytest.fixture
async def replica(database_url, monkeypatch):
    monkeypatch.setattr("jorel.service.alarm.FAR", 5 * SECOND)
    monkeypatch.setattr("jorel.service.delivery._BEGIN_WITHIN", 60)
    monkeypatch.setattr(Beat, "is_busy", True)
    async with aclosing(Database(database_url)) as database:
        await startup.upgrade(database, lambda *_: None)
        replica = BusyReplica(database)
        await replica.running.register()
        async with asyncio.TaskGroup() as tasks:
            loops = [tasks.create_task(each) for each in (replica.dispatcher.run(), replica.report())]
            await until(lambda: replica.is_caught_up)
            yield replica
            for each in loops:
                each.cancel()


def timer(delay, key):
    return {"delay": str(delay), "aggregation-id": key}


async def test_a_cancel_stops_an_output_that_is_held(replica):
    await replica.receive(now=timer(0, "a"), paid=timer(3, "b"), unpaid=timer(3, "c"))
    await until(lambda: replica.calls)
    await replica.receive(payment={"aggregation-id": "b", "jorel-control": "cancel"})
    await until(lambda: len(replica.calls) > 1)
    assert replica.calls == ["now", "unpaid"]


async def test_once_a_row_has_waited_behind_a_lease_its_lane_is_not_leased_far_ahead(replica):
    await replica.receive(first=timer(0, "a"), held=timer(2, "b"))
    await until(lambda: replica.calls)
    await replica.receive(behind=timer(0, "c"))
    await until(lambda: "behind" in replica.calls)
    await replica.receive(again=timer(0, "d"), later=timer(3, "e"))
    await until(lambda: "again" in replica.calls)
    await replica.receive(prompt=timer(0, "f"))
    await until(lambda: len(replica.calls) == 6)
    assert replica.calls[-2:] == ["prompt", "later"]
