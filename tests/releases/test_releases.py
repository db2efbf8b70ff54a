import json
from pathlib import Path

import psycopg
import pytest
from google.pubsub_v1 import types

from jorel.store.db.revision import REVISION
from jorel.store.db.tables import metadata
from tests.releases.record import THEN
from tests.support.waiting import until
from tests.support.world import INGRESS, bodies, message

HERE = Path(__file__).parent
RELEASES = sorted(path.parent for path in HERE.glob("*/dump.sql"))


def test_todays_format_is_recorded_with_rows_in_every_table():
    dump = (HERE / REVISION / "dump.sql").read_text()
    assert [name for name in metadata.tables if f"INSERT INTO {name} " not in dump] == []


@pytest.mark.parametrize("form", ["dump.sql", "backup.jorel"])
@pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
async def test_what_a_release_stored_opens_whole_and_is_delivered(world, release, form, monkeypatch):
    if form == "dump.sql":
        with psycopg.connect(world.database_url) as connection:
            connection.execute((release / form).read_text())
    else:
        assert (await world.jorel("restore", str(release / form))).code == 0
    monkeypatch.syspath_prepend(release)
    monkeypatch.setenv("PYTHONPATH", str(release))
    await world.configure((release / "config.yaml").read_text())
    topic = await world.broker.create_topic(types.Topic.pb()(name="projects/release/topics/managed"))
    managed = types.Subscription.pb()(name="projects/release/subscriptions/managed-subs", topic=topic.name)
    await world.broker.create_subscription(managed)
    replica = await world.start()
    waiting = [
        "plain \0 é",
        "keyed",
        "first in order",
        "second in order",
        "leased",
        "fresh",
        "debounced",
        "[0,1,2,3,4,5]",
        "[42]",
        "tick",
    ]
    waiting += [f"limited {n}" for n in range(3) if release.name >= "0009"]
    assert sorted(bodies(await world.outputs("out", len(waiting)))) == sorted(waiting)
    assert replica.logs("running a managed pipeline")
    assert "superseded" in json.dumps(await world.json("trace", "key"))

    # Receipts, dedup ids, marks, accumulators, the pause and the dead letters all still count.
    earlier = [message("redelivered", delay=0), message("cancelled", delay=0, aggregation_id="paid")]
    earlier += [message("flushed", delay="3000d", aggregation_id="hurried")]
    for each, message_id, before in zip(earlier, ["1", "a", "b"], [0, 1, 1], strict=True):
        each.message_id = message_id
        each.publish_time.FromMicroseconds(THEN - before)
    world.broker.subscription(INGRESS).offer(earlier)
    await world.send(
        message("duplicate", delay=0, jorel_dedup_id="taken"),
        message(400, message_type="kept", aggregation_id="key"),
        message(3, message_type="sliding", aggregation_id="key"),
    )
    assert (await world.jorel("resume", "paused")).code == 0
    replay = await world.jorel("dead-letters", "replay", "--all", "--yes", "--set", "delay=0", "--set", "mended=yes")
    assert replay.code == 0, replay.err
    later = ["flushed", "1000", "[1,2,3]", "resumed", "input", "member", "refused"]
    await until(lambda: set(later) <= set(bodies(world.received["out"])), 45)
    assert sorted(bodies((await world.settled())["out"])) == sorted(waiting + later)
