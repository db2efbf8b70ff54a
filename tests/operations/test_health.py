"""The verdict on health, and figures that must not flatter."""

from jorel.core.times import MINUTE, SECOND
from jorel.store.ingest import watermarks
from jorel.store.pipelines import listing
from tests.support.timeline import START, TICK, pipeline, published, route

A_MINUTE = MINUTE // TICK


async def beat(store, at, *, reading=True):
    store.now = at
    await store.run(watermarks.report, {"default": watermarks.Report(reading, 0)})


async def verdict(api):
    health = (await api.get("status"))["health"]
    return health["level"], health["summary"], [each["kind"] for each in health["findings"]]


async def test_the_verdict_tells_a_closed_source_from_a_replica_that_has_stopped(store, api):
    await store.start(pipeline(route("no")))
    assert await verdict(api) == ("ok", "Keeping up", [])
    await beat(store, START + 10 * SECOND, reading=False)
    assert await verdict(api) == ("bad", "Input is not being read", ["not-reading"])
    store.now += 10 * SECOND
    assert await verdict(api) == ("bad", "A pipeline is not running", ["stopped"])


async def test_an_overdue_window_is_late_and_is_its_routes_next_due_time(store, api):
    await store.start(pipeline(route("all"), route("all", message_type="later")))
    await store.receive([published(1, 0, 100), published(2, 0, A_MINUTE, message_type="later")])
    await beat(store, START + 10 * SECOND)
    assert await verdict(api) == ("warn", "Running late", ["late"])
    due = [(await api.route(name))["next_window"] for name in ("default", "later")]
    assert due == ["2030-01-01T00:00:01Z", "2030-01-01T00:01:00Z"]


async def test_a_window_behind_too_many_others_gets_a_bound(store, api, monkeypatch):
    monkeypatch.setattr(listing, "_KEYS_SEARCHED", 2)
    await store.start(pipeline(route("all"), route("all", message_type="later")))
    soon = [published(n, 0, 100 * n, f"k{n}") for n in (1, 2, 3)]
    await store.receive([*soon, published(4, 0, A_MINUTE, message_type="later")])
    later = await api.route("later")
    assert (later["next_window"], later["next_window_or_later"]) == ("2030-01-01T00:00:03Z", True)


async def test_a_route_that_cannot_be_sending_has_no_sent_rate(store, api):
    await store.start(pipeline(route("no")))
    await store.play([(0, [published(1, 0)])])
    await api.post("pause", route="default")
    assert (await api.route())["sent_per_second"] == 0
    assert await verdict(api) == ("warn", "A route is paused", ["paused"])
    await api.post("resume", route="default")
    assert (await api.route())["sent_per_second"] > 0
    store.now += 10 * SECOND
    assert (await api.route())["sent_per_second"] == 0


async def test_lateness_over_an_hour_is_not_given_as_an_hour_at_most(store, api):
    await store.start(pipeline(route("no")))
    await store.receive([published(n, 0, delay, None) for n, delay in enumerate([0, 90 * A_MINUTE, 90 * A_MINUTE])])
    store.now = START + 91 * MINUTE
    await store.try_everything()
    minute = (await api.get("charts"))["last_hour"][-1]
    assert (minute["lateness_p50_over"], minute["lateness_p99_over"]) == (False, True)
