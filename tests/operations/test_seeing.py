"""Status, charts, waiting and trace, on real Postgres with a virtual clock."""

import random
from collections import Counter

import psycopg

from jorel.core.times import DAY, MINUTE
from jorel.operations import status
from jorel.store import tallies
from jorel.store.db.codec import decode_state
from jorel.store.keys import listing
from tests.support.timeline import MODES, START, TICK, control, on_time, pipeline, published, route

A_MINUTE = MINUTE // TICK


async def real_counts(store):
    counts = Counter()
    for name, due in await store.rows("SELECT route, due FROM outbox JOIN lanes ON lanes.id = lane"):
        counts.update({(name, "waiting"): 1, (name, "overdue"): due <= store.now})
    counts.update((name, "dead_letters") for (name,) in await store.rows("SELECT route FROM dead_letters"))
    for (state,) in await store.rows("SELECT state FROM keys"):
        for queue in decode_state(state).queues:
            counts.update({(queue.route, "windows"): 1, (queue.route, "in_windows"): len(queue.members) + queue.stored})
    return +counts


async def test_the_tallies_match_the_rows_through_a_mixed_load(store, api):
    await store.start(pipeline(route("no"), *(route(mode, message_type=f"{mode}s") for mode in MODES)))
    draw, types, seen = random.Random(5), [None, *(f"{mode}s" for mode in MODES)], set()
    topics = ["out", "other"]
    for turn in range(40):
        at, key, kind = turn * 400, draw.choice("abc"), draw.choice(types)
        batch = [
            published(f"{turn}-{n}", at, draw.choice([None, 1, 900, 9000]), draw.choice("abc"), message_type=each)
            for n, each in enumerate(draw.choices(types, k=12))
        ]
        batch.append(control(draw.choice(["cancel", "flush"]), at, draw.choice("abc"), message_type=kind))
        await store.play([(at, batch)], finish=False)
        store.now += TICK * 2
        path, body = [
            ("cancel", {"id": key, "type": kind or ""}),
            ("flush", {"id": key, "type": kind or ""}),
            ("flush-route", {"route": "alls"}),
            ("dead-letters/replay", {"route": "lasts", "set": {"delay": "60"}}),
            ("dead-letters/purge", {"route": "firsts"}),
            ("reroute", dict(zip(["old", "new"], topics[:: 1 if turn // 6 % 2 == 0 else -1], strict=True))),
        ][turn % 6]
        await api.post(path, **body)
        if turn % 7 == 3:
            await store.run(tallies.fold, 0)
            await store.run(tallies.age, 1)
        names = ["waiting", "overdue", "dead_letters", "windows", "in_windows"]
        told = {(each["route"], name): each[name] for each in (await api.get("status"))["routes"] for name in names}
        assert {name: count for name, count in told.items() if count} == await real_counts(store), turn
        seen |= {name for (_, name), count in told.items() if count}
    assert seen == set(names)
    assert sum(each["outcomes"]["sent"] for each in (await api.get("status"))["routes"]) == len(store.outputs)


async def test_status_tells_what_is_overdue_even_past_what_it_counts_row_by_row(store, api, monkeypatch):
    monkeypatch.setattr(status, "_MOST_COUNTED", 5)
    await store.start(pipeline(route("no")))
    delays = [100] * 3 + [A_MINUTE + 100] * 20 + [A_MINUTE + 900] * 2 + [9 * A_MINUTE]
    await store.receive([published(n, 0, delay, None) for n, delay in enumerate(delays)])
    store.now = START + MINUTE + 200 * TICK

    found = await api.route()
    assert (found["waiting"], found["overdue"], found["oldest_overdue_seconds"]) == (26, 23, 61)
    assert found["next_due"] == "2030-01-01T00:00:01Z"
    [stopped] = (await api.get("status"))["pipelines"]
    assert (stopped["running"], stopped["held"], stopped["ingest_lag_seconds"]) == (False, True, 62)
    await api.get("status", 404, pipeline="other")


async def test_status_sees_an_open_transaction(store, api, database_url):
    await store.start(pipeline(route("no")))
    with psycopg.connect(database_url) as other:
        other.execute("SELECT pg_sleep(0.05)")
        assert (await api.get("status"))["oldest_transaction_seconds"] >= 0.05


async def test_charts_show_the_last_hour_and_what_falls_due(store, api):
    await store.start(pipeline(route("no"), route("no", message_type="other")))
    delays = [10, 10, 5 * A_MINUTE, 150 * A_MINUTE, None]
    await store.receive([published(n, 0, delay, None) for n, delay in enumerate(delays)])
    store.now = START + 14 * TICK
    await store.try_everything()
    store.now = START + MINUTE

    charts = await api.get("charts")
    minute = charts["last_hour"][-2]
    assert (minute["received"], minute["sent"], minute["dead"], minute["lateness_p99_ms"]) == (4, 2, 1, 50)
    assert {n: each["count"] for n, each in enumerate(charts["due_next_hour"]) if each["count"]} == {4: 1}
    assert {n: each["count"] for n, each in enumerate(charts["due_next_day"]) if each["count"]} == {0: 1, 2: 1}
    assert not any(each["count"] for each in (await api.get("charts", route="other"))["due_next_day"])


async def test_pages_of_waiting_hold_each_output_and_window_once(store, api, monkeypatch):
    monkeypatch.setattr(listing, "_KEYS_A_READ", 2)
    monkeypatch.setattr(listing, "_READS", 2)
    await store.start(pipeline(route("no"), route("no", message_type="a"), route("all", message_type="digest")))
    outputs = [published(n, 0, 100 - n, f"k{n}" if n % 3 else None, message_type="ab"[n % 2]) for n in range(21)]
    members = [published(f"m{n}", 0, 50, f"w{min(n, 5)}", message_type="digest") for n in range(15)]
    await store.receive(outputs + members)

    for limit in (1, 7, 100):
        items = await api.pages("waiting", limit=limit)
        assert [each["message_id"] for each in items[:21]] == [str(n) for n in reversed(range(21))]
        windows = sorted((each["aggregation_id"], each["messages"]) for each in items[21:])
        assert windows == [*((f"w{n}", 1) for n in range(5)), ("w5", 10)]
    assert len(await api.pages("waiting", route="a", limit=4)) == 11
    assert len(await api.pages("waiting", only="windows")) == len(await api.pages("waiting", route="digest")) == 6


async def test_a_page_of_a_routes_windows_is_not_used_up_by_windows_that_only_mention_the_route(store, api):
    await store.start(pipeline(route("all"), route("all", message_type="digest")))
    others = [published(n, 0, key=f"k{n}", data=b"digest") for n in range(20)]
    await store.receive([*others, published("meant", 0, message_type="digest")])
    page = await api.get("waiting", route="digest", limit=2)
    assert ([each["message_id"] for each in page["items"]], page["next"]) == (["meant"], None)


async def test_large_messages_shorten_a_page_and_none_is_skipped(store, api):
    await store.start(pipeline(route("no")))
    for delay in (10, None):
        await store.receive([published(f"{delay}{n}", 0, delay, data=b"x" * 5_000_000) for n in range(3)])
    for path in ("waiting", "dead-letters"):
        assert len((await api.get(path))["items"]) == 2
        assert [each["size"] for each in await api.pages(path)] == [5_000_000] * 3


def told(story):
    return [(each["outcome"], each["message_id"]) for each in story["events"]]


async def test_trace_tells_a_keys_story_and_what_waits_after_the_story_has_aged_out(store, api):
    await store.start(pipeline(route("last"), route("no", message_type="product")))
    inputs = [published(1, 0), published(2, 1), published(3, 20), control("cancel", 21), published(4, 40, None)]
    inputs += [published(5, 41, 10**8), published(6, 42, 10**8, message_type="product"), published(7, 43, key="j")]
    await store.play(on_time(*inputs), finish=False)

    story = await api.get("trace", id="k", type="")
    assert told(story) == [
        *[("received", "1"), ("received", "2"), ("superseded", "1"), ("sent", "2"), ("received", "3")],
        *[("control", "cancel-21"), ("cancelled", "3"), ("dead", "4"), ("received", "5")],
    ]
    assert story["events"][3]["detail"] == "projects/p/topics/out"
    assert told(await api.get("trace", id="k")) == [*told(story), ("received", "6")]

    store.now += 2 * DAY
    await store.prune()
    story = await api.get("trace", id="k")
    assert (story["events"], story["kept_seconds"]) == ([], 86_400)
    assert [(each["state"], each["message_id"]) for each in story["waiting"]] == [("waiting", "6"), ("in-window", "5")]
    assert "no delay" in story["dead_letters"][0]["reason"]


async def test_a_hot_keys_trace_is_its_latest_events(store, api):
    await store.start(pipeline(route("no")))
    await store.play(on_time(*(published(n, n, 1000) for n in range(30))), finish=False)
    story = await api.get("trace", id="k", limit=3)
    assert told(story) == [("received", "27"), ("received", "28"), ("received", "29")]
    assert story["truncated"] and len(story["waiting"]) == 3
