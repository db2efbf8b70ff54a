"""A trace follows a message through its changes of key."""

import json

import pytest

from jorel.core.times import DAY, MINUTE
from jorel.operations import story
from jorel.store.history import packing, search
from tests.support.timeline import control, on_time, pipeline, published

SEND = {"send": "out"}


def rekey(value):
    return {"set": {"attributes.aggregation-id": value}}


def by_tenant(reducer="collect", **more):
    settings = {"key": "attributes.tenant", "type": "session", "size": "5s", "reducer": reducer} | more
    return {"window": {name: value for name, value in settings.items() if value}}


def steps(*each):
    return pipeline({"steps": [*each, SEND]})


async def told(api, key_id, **query):
    return [(each["outcome"], each["message_id"]) for each in (await api.get("trace", id=key_id, **query))["events"]]


@pytest.mark.parametrize("packed", [False, True])
async def test_a_rekeyed_message_is_followed_both_ways_and_without_its_neighbours(store, api, packed):
    await store.start(steps(rekey("'between'"), rekey("attributes.tenant")))
    await store.receive([published(1, 0, key="order-1", tenant="acme"), published(2, 0, key="order-2", tenant="acme")])
    [waits] = (await api.get("trace", id="order-1"))["waiting"]
    assert (waits["key_id"], waits["message_id"]) == ("acme", "1")
    await store.run_until(store.now + 20 * MINUTE)
    assert not any(b"acme" in row or b"order-1" in row for (row,) in await store.rows("SELECT entries FROM events"))
    if packed:
        await store.move(store.now + 20 * MINUTE)
        assert await store.run(packing.pack, store.pipeline)

    journey = ["received", "rekeyed", "rekeyed", "sent"]
    assert await told(api, "order-1") == [(outcome, "1") for outcome in journey]
    _, first, second, sent = (await api.get("trace", id="order-1"))["events"]
    assert (first["from_key_id"], first["key_id"], second["key_id"]) == (
        "order-1",
        second["from_key_id"],
        sent["key_id"],
    )
    for key_id in ("acme", "between", sent["key_id"]):
        assert [outcome for outcome, message in await told(api, key_id) if message == "2"] == journey
    assert {name: count for name, count in (await api.route())["outcomes"].items() if count} == {
        "received": 2,
        "sent": 2,
    }


async def test_only_a_real_change_of_key_is_recorded_and_a_redelivery_is_not(store, api):
    await store.start(steps(rekey("attributes.tenant")))
    moved = published(2, 0, key="b", tenant="c")
    await store.receive([published(1, 0, key="a", tenant="a"), moved, published(3, 0, key=None, tenant="d")])
    await store.receive([moved, published(4, 0, key="e", tenant="")])
    assert await told(api, "a") == [("received", "1")]
    assert await told(api, "b") == [("received", "2"), ("rekeyed", "2"), ("duplicate", "2")]
    assert [each["detail"] for each in (await api.get("trace", id="d"))["events"]] == ["from no key to d"]
    assert (await api.get("trace", id="e"))["events"][-1]["detail"] == "from e to no key"


async def test_what_ends_a_message_under_its_new_key_shows_under_its_old_one(store, api):
    await store.start(steps(rekey("attributes.tenant"), by_tenant({"sum": "data.cost"}, key=None)))
    cost = json.dumps({"cost": 1}).encode()
    await store.play(on_time(published(1, 0, key="a", tenant="t", data=cost), control("cancel", 5, "t")))
    assert await told(api, "a") == [("received", "1"), ("rekeyed", "1"), ("cancelled", "1")]


@pytest.mark.parametrize("reducer", ["collect", "last"])
async def test_a_window_with_its_own_key_is_found_by_its_value_its_stand_in_and_its_members(store, api, reducer):
    await store.start(steps(by_tenant(reducer)))
    await store.receive([published(1, 0, key=None, tenant="acme"), published(2, 0, key="order", tenant="acme")])
    await store.receive([published(3, 0, key="other", tenant="globex")])
    [window] = [each for each in await api.pages("waiting") if each["aggregation_id"] == "acme"]
    for key_id in ("acme", window["key_id"], "order"):
        assert (await api.get("trace", id=key_id))["waiting"] == [window]
        assert {("received", "2"), ("windowed", "2")} <= set(await told(api, key_id))
    assert ("windowed", "1") in await told(api, "acme")

    await api.post("flush", id=window["key_id"])
    await store.run_until(store.now + 100_000)
    for key_id in ("acme", window["key_id"]):
        events = await told(api, key_id)
        assert {"control", "sent"} <= {outcome for outcome, _ in events}
        assert "3" not in {message for _, message in events}
    assert not (await api.get("trace", id="order"))["waiting"]


async def test_an_open_window_is_found_by_its_value_after_its_history_has_gone(store, api):
    await store.start(steps(by_tenant(type="global", size=None)))
    await store.receive([published(1, 0, tenant="acme")])
    store.now += 2 * DAY
    await store.prune()
    found = await api.get("trace", id="acme")
    assert ([each["messages"] for each in found["waiting"]], found["events"]) == ([1], [])


async def test_a_trace_says_when_it_stops_following(store, api, monkeypatch):
    await store.start(steps(rekey("'busy'")))
    for n in range(4):
        await store.play(on_time(published(n, n, 1000, key=f"k{n}")), finish=False)
    assert not any([(await api.get("trace", id=key_id))["truncated"] for key_id in ("busy", "k0")])
    monkeypatch.setattr(story, "_MOST_KEYS", 2)
    assert [message for outcome, message in await told(api, "busy") if outcome == "received"] == ["2", "3"]
    monkeypatch.setattr(search, "_MOST_PASSED", 2)
    assert all([(await api.get("trace", id=key_id))["truncated"] for key_id in ("busy", "k0")])


async def test_erasing_one_key_leaves_the_packed_changes_of_others_readable(store, api):
    await store.start(steps(rekey("attributes.tenant")))
    await store.receive([published(n, 0, 10**7, key=f"order-{n}", tenant=f"tenant-{n}") for n in (1, 2)])
    await store.move(store.now + 20 * MINUTE)
    assert await store.run(packing.pack, store.pipeline)
    assert (await api.post("erase", where="attributes.tenant == 'tenant-1'"))["count"] == 1
    assert await told(api, "tenant-1") == []
    assert await told(api, "tenant-2") == [("received", "2"), ("rekeyed", "2")]
