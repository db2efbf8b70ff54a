"""Cancel, flush, pause, reroute and the dead-letter operations, on real Postgres with a virtual clock."""

import json

import pytest

from jorel.config import parse_config
from jorel.operations import routes
from jorel.store.outbox import lanes
from jorel.store.outbox.settle import Result
from tests.support.timeline import START, TICK, on_time, pipeline, published, route


async def receive(store, *messages):
    """Leaves the clock a tick after the last of them."""
    await store.play(on_time(*messages), finish=False)
    store.now += TICK


async def lease_one(store):
    [(lane, _, _)] = await store.run(lanes.ready_times)
    return await store.claim(lane, 1)


def sent(outputs):
    return sorted((output.topic, str(output.content)) for output in outputs)


@pytest.mark.parametrize(("mode", "waiting", "in_windows"), [("no", 7, 0), ("all", 0, 7), ("last", 0, 1)])
async def test_a_cancel_says_how_many_it_caught_and_spares_later_messages(store, api, mode, waiting, in_windows):
    await store.start(pipeline(route(mode)))
    await receive(store, *(published(n, n) for n in range(7)))

    done = await api.post("cancel", id="k")
    assert (done["caught"], done["in_windows"], done["too_late"]) == (waiting + in_windows, in_windows, False)
    assert (await api.post("cancel", id="k"))["caught"] == 0
    [output] = await store.play(on_time(published("straggler", 3), published("later", 9)))
    assert output.content in ("later", ["later"])
    assert "operator" in [event["message_id"] for event in (await api.get("trace", id="k"))["events"]]

    late = await api.post("cancel", id="k")
    assert (late["caught"], late["too_late"], late["last_sent"]) == (0, True, "2030-01-01T00:00:00.190000Z")


@pytest.mark.parametrize("ordering_key", ["", "ordered"])
async def test_a_cancel_is_too_late_for_a_publish_in_flight_which_is_then_not_retried(store, api, ordering_key):
    await store.start(pipeline(route("no")))
    await receive(store, *(published(n, 0, delay, ordering_key=ordering_key) for n, delay in enumerate([0, 50])))
    lease = await lease_one(store)
    assert [each["state"] for each in await api.pages("waiting")] == ["in-flight", "waiting"]

    done = await api.post("cancel", id="k")
    assert (done["caught"], done["in_flight"], done["too_late"]) == (1, 1, True)
    await store.settle(lease, Result(error="away"))
    assert await store.play([]) == []


@pytest.mark.parametrize("action", ["cancel", "flush"])
async def test_a_control_reaches_all_of_a_key_that_holds_more_than_a_page(store, api, action):
    await store.start(pipeline(route("no")))
    await store.receive([published(n, 0, 9_000) for n in range(25_000)] + [published("later", 5, 9_000)])
    store.now += TICK

    assert (await api.post(action, id="k"))["waiting"] == 25_000
    left = 25_000 if action == "flush" else 0
    assert await store.rows(f"SELECT count(*), count(*) FILTER (WHERE due <= {store.now}) FROM outbox") == [
        (left + 1, left)
    ]
    status = await api.route()
    assert (status["waiting"], status["outcomes"]["cancelled"]) == (left + 1, 25_000 - left)


async def test_every_operation_refuses_a_mistyped_route(store, api):
    await store.start(pipeline(route("no")))
    answers = [await api.get(path, 404, route="defalt") for path in ("waiting", "charts", "dead-letters")]
    answers += [await api.post(f"dead-letters/{path}", 404, route="defalt") for path in ("replay", "purge")]
    answers.append(await api.post("reroute", 404, route="defalt", old="out", new="other"))
    assert {answer["detail"] for answer in answers} == {"there is no route 'defalt': did you mean 'default'?"}


async def test_without_a_type_a_control_never_picks_among_types(store, api):
    await store.start(pipeline(route("no")))
    keys = [("only", "order", 90), ("two", "order", 0), ("two", "product", 90), ("bare", None, 90), ("bare", "a", 90)]
    await receive(store, *(published(f"{id}/{kind}", 0, delay, id, message_type=kind) for id, kind, delay in keys))
    await store.run_until(store.now)

    assert (await api.post("cancel", id="only"))["type"] == "order"
    assert "'order', 'product'" in (await api.post("cancel", 409, id="two"))["detail"]  # though the order has gone
    assert (await api.post("cancel", id="bare"))["other_types"] == ["a"]
    assert (await api.post("cancel", id="unknown"))["too_late"] is False
    assert sorted(output.content for output in await store.play([])) == ["bare/a", "two/order", "two/product"]


async def test_an_operation_stays_within_one_pipeline(store, api):
    spec = {"ingress-subscription": "ingress-subs", "default": route("no")}
    other = {"ingress-subscription": "other-subs", "default": route("no")}
    config = parse_config(json.dumps({"project-id": "p", **spec, "pipelines": {"other": other}}))
    for each in config.all.values():
        await store.start(each.pipeline)
        await store.receive([published(each.name, 0), published(f"dead-{each.name}", 0, None, "j")])
    store.now += TICK

    await api.post("cancel", 409, id="k")
    await api.post("pause", 409, route="default")
    assert (await api.post("cancel", id="k", pipeline="other"))["caught"] == 1
    await api.post("pause", route="default", pipeline="other")
    await api.post("dead-letters/purge", pipeline="default")
    found = [(r["pipeline"], r["waiting"], r["paused"], r["dead_letters"]) for r in (await api.get("status"))["routes"]]
    assert found[0] == ("default", 1, False, 0) and found[-1] == ("other", 0, True, 1)


async def test_a_flush_sends_a_key_now_and_a_paused_route_keeps_it_until_it_resumes(store, api):
    await store.start(pipeline(route("no")))
    await receive(store, published("flushed", 0, 1000), published("other", 0, 1000, "j"))
    assert "did you mean 'default'" in (await api.post("pause", 404, route="defualt"))["detail"]
    assert (await api.post("pause", route="default"))["changed"]

    done = await api.post("flush", id="k")
    assert (done["waiting"], done["paused_routes"]) == (1, ["default"])
    await store.try_everything()
    assert store.outputs == []
    await api.post("resume", route="default")
    assert [(output.at, output.content) for output in await store.play([])] == [(1, "flushed"), (1000, "other")]


async def test_flushing_a_route_fires_its_windows_and_no_others(store, api, monkeypatch):
    monkeypatch.setattr(routes, "_KEYS_A_BATCH", 2)
    totals = {"steps": [{"window": {"key": "attributes.region", "type": "global", "reducer": "count"}}]}
    totals["steps"].append({"send": {"topic": "totals"}})
    await store.start(pipeline(route("all"), {"message-type": "sale", **totals}))
    sales = [published(n, 0, None, None, message_type="sale", region=f"r{n % 5}") for n in range(10)]
    await receive(store, *sales, published("other", 0, 1000))
    windows = await api.pages("waiting", route="sale")
    assert sorted((each["aggregation_id"], each["due"]) for each in windows) == [(f"r{n}", None) for n in range(5)]

    assert (await api.post("flush-route", route="sale"))["windows"] == 5
    assert [(output.at, output.content) for output in await store.play([])] == [*[(1, "2")] * 5, (1000, ["other"])]


async def test_reroute_leaves_what_is_in_flight_and_reaches_old_windows_when_run_again(store, api, monkeypatch):
    monkeypatch.setattr(routes, "_BETWEEN_PASSES", 0)
    await store.start(pipeline(route("no", topic_name="typo"), route("all", topic_name="typo", message_type="w")))
    await receive(store, published(1, 0, 0), published(2, 0, 500), published(3, 0, 900, message_type="w"))
    await store.start(pipeline(route("no"), route("all", message_type="w")))
    lease = await lease_one(store)

    await api.post("reroute", 404, old="other", new="out")
    await api.post("reroute", 400, old="typo", new="not a topic")
    await api.post("reroute", 400, old="typo", new="projects/p/topics/typo")
    assert await api.post("reroute", old="typo", new="out") == {"moved": 1, "left": 1, "open_windows": 1}
    await store.settle(lease, Result(error="no such topic"))
    assert [lane["error"] for lane in (await api.route())["lanes"]] == [None, "no such topic"]

    await api.post("pause", route="w")
    await api.post("pause", route="default")
    await store.run_until(START + 900 * TICK)
    assert await api.post("reroute", old="typo", new="out") == {"moved": 2, "left": 0, "open_windows": 0}
    assert not any(lane["failures"] for lane in (await api.route())["lanes"])
    await api.post("resume", route="w")
    await api.post("resume", route="default")
    assert sent(await store.play([])) == [("out", "1"), ("out", "2"), ("out", "['3']")]


async def test_dead_letters_are_replayed_and_purged_by_filter_and_never_all_by_accident(store, api):
    await store.start(pipeline(route("no")))
    slips = [published(n, 0, None, f"k{n}") for n in range(4)]
    await receive(store, *slips, published("undo", 0, jorel_control="undo"))
    assert (await api.post("cancel", id="k0"))["dead_letters"] == 1
    letters = await api.pages("dead-letters", limit=2)
    assert (await api.get(f"dead-letters/{letters[1]['id']}"))["data"] == "1"
    assert (await api.get("dead-letters/count", reason="no delay"))["count"] == 4

    for nothing in ({}, {"ids": []}, {"reason": ""}, {"all": "no"}, {"rout": "default", "all": True}):
        await api.post("dead-letters/purge", 422, **nothing)
    await api.post("dead-letters/purge", 404, ids=[letters[0]["id"], 999])
    await api.post("dead-letters/replay", 422, all=True, set={"google": "reserved"})
    done = await api.post("dead-letters/replay", reason="no delay", set={"delay": "0"})
    assert done == {"replayed": 3, "dead_again": 0, "cancelled": 1}
    assert sent(await store.play([])) == [("out", "1"), ("out", "2"), ("out", "3")]
    assert await api.post("dead-letters/purge", all=True) == {"purged": 2}
