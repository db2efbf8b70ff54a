"""The index behind `trace`, with so few buckets that a short test fills them all."""

import psycopg
import pytest

from jorel.store import history
from tests.support.timeline import on_time, pipeline, published, route


@pytest.fixture(autouse=True)
def few_buckets(monkeypatch):
    monkeypatch.setattr(history, "_BUCKETS", 16)


async def test_it_stops_growing_under_a_stream_of_new_keys(store, database_url):
    await store.start(pipeline(route("no"), trace_window="1s"))
    sizes = []
    for at in range(0, 2_000, 200):
        await store.play([(at, [published(n, at, key=f"{at}-{n}") for n in range(1_000)])])
        await store.prune()
        with psycopg.connect(database_url, autocommit=True) as connection:
            connection.execute("VACUUM jorel.events")
            sizes += connection.execute("SELECT pg_relation_size('jorel.events_by_key')").fetchone()
    assert sizes[-1] == sizes[4]


async def test_other_keys_in_the_bucket_do_not_crowd_out_a_story(store, api):
    await store.start(pipeline(route("no")))
    others = [published(n, n, 1000, key=f"other-{n}") for n in range(1, 200)]
    await store.play(on_time(published("mine", 0, 1000), *others), finish=False)
    story = await api.get("trace", id="k", limit=2)
    assert ([event["message_id"] for event in story["events"]], story["truncated"]) == (["mine"], False)
