"""Upgrading from real earlier releases, which are taken from this repository's history."""

import asyncio
import itertools
import json
import subprocess
from pathlib import Path

import pytest

from jorel.store.db import migrate
from tests.support.accounting import repeats, trickle
from tests.support.waiting import until
from tests.support.world import INGRESS, bodies, message, numbers

EARLIER = {"0001": "fbd91fe", "0010": "4ed3a13"}  # a commit for each version of the tables
ROOT = Path(__file__).parents[2]
CONFIG = """
default: {topic-name: out}
routing:
  - {message-type: last, topic-name: last, aggregation: last}
  - {message-type: all, topic-name: all, aggregation: all, format: json}
  - {message-type: timer, topic-name: timers}
  - message-type: sliding
    topic-name: sliding
    steps: [{window: {type: global, reducer: {plugin: "examples.last_three:Sliding"}}}]
"""


@pytest.fixture(scope="module")
def earlier_release(tmp_path_factory, tables):
    """The variables with which `python -m jorel` is that release."""
    folder = tmp_path_factory.mktemp("release")
    archive = subprocess.run(
        ["git", "archive", EARLIER[tables], "jorel", "examples"], cwd=ROOT, check=True, capture_output=True
    )
    subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
    return {"PYTHONPATH": str(folder)}


def keyed(kind, key, *texts, **attributes):
    return [message(text, message_type=kind, aggregation_id=key, **{"delay": "1h"} | attributes) for text in texts]


async def stored(world):
    await until(lambda: not world.broker.subscription(INGRESS).unacked, 45)


@pytest.mark.parametrize("tables", EARLIER, scope="module")
async def test_a_new_replica_takes_over_from_earlier_ones_under_traffic(world, earlier_release, tables):
    await world.configure(CONFIG)
    earlier = await world.start(replicas=2, **earlier_release)
    assert world.sql("SELECT version_num FROM alembic_version") == [(tables,)]
    with world.broker.watching("publish", "ingress-topic") as published:
        await world.send(
            *keyed("last", "k", "stale"), *keyed("all", "k", *range(6)), *keyed("sliding", "k", 1, 2, delay=0)
        )
        await stored(world)
        await world.send(*keyed("last", "k", "fresh"), *keyed("timer", "gone", "", jorel_control="cancel"))
        await world.send(message("dead", message_type="timer"))
        await world.outputs("sliding", 2)
    before = [each for request in published.requests for each in request.messages]

    async with trickle(world, itertools.cycle([0, 0.3, 2])) as dues:
        await world.outputs("out", 100)
        new = world.launch(PYTHONPATH=str(ROOT))
        await until(lambda: world.sql("SELECT version_num FROM alembic_version") != [(tables,)], 60)
        for number in range(20):  # these span the handover
            await world.send(*keyed("timer", number, "cancelled", delay=3))
            await asyncio.sleep(0.2)
            await world.send(*keyed("timer", number, "", jorel_control="cancel"))
        await new.logged("started")
        await world.outputs("out", len(world.received["out"]) + 50)
        assert len(world.broker.streams) == 1  # the earlier replicas hold no input
        if tables == "0001":
            await asyncio.gather(*(replica.stop() for replica in earlier))
        else:
            await until(lambda: all(replica.process.poll() == 1 for replica in earlier))

    straggler = keyed("timer", "gone", "cancelled long ago", delay=0)[0]
    straggler.message_id = "1"
    straggler.publish_time.CopyFrom(before[0].publish_time)
    world.broker.subscription(INGRESS).offer([*before, straggler])
    await world.send(*keyed("last", "k", "freshest"), *keyed("all", "k", 6), *keyed("sliding", "k", 3, delay=0))
    await world.send(*keyed("last", "k", "", jorel_control="flush"), *keyed("all", "k", "", jorel_control="flush"))
    replay = await world.jorel("dead-letters", "replay", "--all", "--yes", "--set", "delay=0")
    assert replay.code == 0, replay.err

    [last], [aggregate] = await world.outputs("last", 1), await world.outputs("all", 1)
    assert (last.data, last.attributes["jorel-count"]) == (b"freshest", "3")
    assert json.loads(aggregate.data) == list(range(7))
    assert sorted(bodies(await world.outputs("sliding", 3))) == ["[1,2,3]", "[1,2]", "[1]"]
    assert await repeats(world, dues) == 0
    assert bodies(world.received["timers"]) == ["dead"]
    [route] = [each for each in await world.json("status") if each["route"] == "default"]
    assert (route["outcomes"]["received"], route["outcomes"]["sent"], route["waiting"]) == (len(dues), len(dues), 0)


@pytest.mark.parametrize("tables", ["0001"], scope="module")
async def test_an_upgrade_shows_its_progress_and_goes_on_after_an_interruption(world, earlier_release, monkeypatch):
    count = 6_000
    await world.configure(CONFIG)
    earlier = await world.start(**earlier_release)
    for text in (-1, None):
        await world.send(*(keyed("last", key, text or key)[0] for key in range(count)))
        await stored(world)
    await earlier.stop()

    def interrupt(what, done, total):
        if what == "open windows" and done < total:
            raise KeyboardInterrupt

    monkeypatch.setattr(migrate, "_REPORT_EVERY", 0)
    with pytest.raises(KeyboardInterrupt):
        migrate.migrate(world.database_url, interrupt)
    left = world.count("keys WHERE newest IS NOT NULL")
    assert 0 < left < count

    again = await world.jorel("migrate")
    windows, receipts = again.err.splitlines()
    assert (again.code, windows) == (0, f"Upgrading the tables, open windows: {left:,} of {left:,}")
    assert receipts.startswith("Upgrading the tables, receipts: ")
    await world.start(PYTHONPATH=str(ROOT))
    assert (await world.jorel("flush", "--route", "last")).code == 0
    outputs = await world.outputs("last", count)
    assert sorted(numbers(outputs)) == list(range(count))
    assert {output.attributes["jorel-count"] for output in outputs} == {"2"}
