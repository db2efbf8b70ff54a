"""Listing, exporting, cancelling and flushing by a selector, on real Postgres with a virtual clock."""

import json
from base64 import b64decode

import pytest

from jorel.core.expressions.expression import Expression
from jorel.core.selection import Condition, Selector, without_literals
from jorel.core.times import HOUR
from jorel.operations import scan
from jorel.store.keys import scan as key_scan
from jorel.store.outbox.settle import Failure, Result
from tests.support import limits
from tests.support.selecting import ALICE, assert_exact_tallies, sent_by, tick, to_the_end
from tests.support.timeline import START, TICK, control, on_time, pipeline, published, route


@pytest.fixture
def in_small_steps(monkeypatch):
    """Each request gets through one message."""
    monkeypatch.setattr(scan, "CALL_SECONDS", -1)
    monkeypatch.setattr(scan, "_PAGE_SECONDS", -1)
    monkeypatch.setattr(key_scan, "SCAN_ROWS", 3)


def ids(items):
    return [each["message_id"] for each in items]


def numbers(outputs):
    bodies = [json.loads(each.data) for each in outputs]
    return [[each["n"] for each in body] if isinstance(body, list) else body["n"] for body in bodies]


async def test_pages_are_never_empty_and_windows_come_by_due_time(store, api):
    counting = {"message-type": "count", "steps": [{"window": {"type": "count", "size": 9}}, {"send": "out"}]}
    await store.start(pipeline(route("no"), route("all", message_type="all"), counting))
    await store.receive([published(f"o{n}", 0, 10 + 6_000 * n, None) for n in range(4)])
    await store.receive([published(f"w{n}", 0, 100 + n, f"w{n}", message_type="all") for n in range(5)])
    # Its row keeps the earlier wake.
    await store.receive(
        [published("later", 0, 500, "w0", message_type="all"), published("c", 0, 0, message_type="count")]
    )
    for query, expected in [
        ({}, "o0 o1 o2 o3 w1 w2 w3 w4 w0 c"),
        ({"route": "default"}, "o0 o1 o2 o3"),
        ({"only": "windows", "bodies": True}, "w1 w2 w3 w4 w0 later c"),
        ({"due_after": tick(103), "due_before": tick(18_010)}, "o1 o2 w3 w4 w0 later"),
        ({"due_before": tick(102)}, "o0 w1"),
        ({"due_after": tick(11), "only": "outputs"}, "o1 o2 o3"),
    ]:
        for limit in (1, 2, 4):
            pages = [await api.get("waiting", **query, limit=limit)]
            while pages[-1]["next"]:
                pages.append(await api.get("waiting", **query, limit=limit, cursor=pages[-1]["next"]))
            assert [name for page in pages for name in ids(page["items"])] == expected.split()
            assert all(page["items"] and page["total"] == len(expected.split()) for page in pages)


async def test_a_condition_lists_and_exports_exact_bodies_and_counts_what_it_cannot_read(store, api, in_small_steps):
    await store.start(pipeline(route("no"), route("all", message_type="all")))
    members = [sent_by(["alice", "bob"][n % 2], f"m{n}", message_type="all") for n in range(7)]
    await store.receive(
        [sent_by("alice", "a", key=None), sent_by("bob", "b"), *members, published("x", 0, data=b"\xff\0")]
    )
    expected = ["a", "m0", "m2", "m4", "m6"]
    assert ids(await api.pages("waiting", where=ALICE, limit=2)) == expected
    assert (await to_the_end(api.get, "waiting", where=ALICE))["unevaluated"] == 1
    counted = await to_the_end(api.get, "waiting/count", where=ALICE)
    assert (counted["count"], counted["in_windows"], counted["unevaluated"], counted["looked_at"]) == (5, 4, 1, 10)

    *lines, end = map(json.loads, (await api.client.get("waiting/export", params={"where": ALICE})).text.splitlines())
    assert (ids(lines), end) == (expected, {"end": True, "count": 5, "unevaluated": 1})
    first = (await api.client.get("waiting/export")).text.splitlines()[0]
    assert b64decode(json.loads(first)["data_base64"]) == b"\xff\0"
    await api.get("waiting/export", 404, route="nope")
    await api.get("waiting", 422, where="data.who ==")
    await api.get("waiting", 400, cursor="w00")


@pytest.mark.parametrize(
    ("default", "count", "expected"),
    [
        (route("no"), 4, [1, 3]),
        (route("all", format="json"), 4, [[1, 3]]),
        (route("all", format="json"), 8, [[1, 3, 5, 7]]),
        (route("all", format="json", until="size(members) == 9"), 6, [[1, 3, 5]]),
        (route("first"), 4, [1]),
        (route("last"), 4, [3]),
        (route("last"), 3, []),
        ({"steps": [{"send": "out"}, {"send": "other"}]}, 2, [1, 1]),
    ],
)
async def test_a_cancel_spares_the_other_messages_of_the_key(store, api, in_small_steps, default, count, expected):
    await store.start(pipeline(default))
    await store.play(on_time(*(sent_by(["alice", "bob"][n % 2], n, n) for n in range(count))), finish=False)
    await store.run_until(store.now)  # the timer tries `until`, which gives the window its time
    selected = len(await api.pages("waiting", where=ALICE))
    done = await to_the_end(api.post, "waiting/cancel", where=ALICE, due_after=tick(50))
    assert (done["count"], done["left"]) == (selected, 0)
    assert (await api.route())["outcomes"]["cancelled"] == selected
    await assert_exact_tallies(store, api)
    assert numbers(await store.play([])) == expected
    told = [each["detail"] for each in (await api.get("trace", id="k"))["events"]]
    assert ("cancel by admin" in told) == bool(selected)


async def test_a_cancel_takes_only_what_was_counted_though_an_arrival_rewrites_the_key(store, api):
    await store.start(pipeline(route("no"), route("all", message_type="all")))
    await store.receive([sent_by("alice", "old"), sent_by("alice", "old-member", message_type="all")])
    await store.move(store.now + TICK)
    counted = await api.get("waiting/count", where=ALICE)
    await store.receive([sent_by("alice", "new"), sent_by("alice", "new-member", message_type="all")])
    done = await api.post("waiting/cancel", where=ALICE, as_of=counted["as_of"])
    assert (counted["count"], done["count"], done["left"]) == (2, 2, 2)
    assert ids(await api.pages("waiting", where=ALICE)) == ["new", "new-member"]
    for path in ("waiting/cancel", "waiting/flush", "erase"):
        for nothing in ({}, {"pipeline": "default"}, {"where": ""}, {"as_of": counted["as_of"]}):
            await api.post(path, 422, **nothing)


async def test_a_member_that_a_mark_has_cancelled_is_not_selected_and_a_sum_is_not_read_as_empty(store, api):
    summing = {
        "message-type": "sum",
        "steps": [
            {"window": {"type": "global", "reducer": "count", "trigger-every": 1, "on-trigger": "keep"}},
            {"send": "out"},
        ],
    }
    await store.start(pipeline(route("all"), summing))
    await store.play(on_time(sent_by("alice", 0, key="s", message_type="sum")), finish=False)
    await store.fire()
    await store.receive([sent_by("alice", 1), control("cancel", 1)])
    listed = await api.get("waiting", only="windows", where="!text.contains('alice')")
    assert (listed["items"], listed["unevaluated"]) == ([], 1)
    assert (await api.post("waiting/cancel", route="default"))["count"] == 0


async def test_a_flush_sends_an_output_fires_a_members_window_and_gives_a_repeat_one_tick(store, api):
    await store.start(pipeline(route("no"), route("all", message_type="all", format="json")))
    members = [sent_by("alice", 2, message_type="all"), sent_by("bob", 3, message_type="all")]
    others = [sent_by("bob", 1), sent_by("bob", 4, key="j", message_type="all")]
    await store.receive([sent_by("alice", 0), *members, *others, sent_by("alice", 5, 0, None, "r", jorel_repeat="1h")])
    await store.move(store.now + TICK)
    assert (await api.post("waiting/flush", where=ALICE))["count"] == 3
    await store.run_until(START + 50 * TICK)
    assert sorted(numbers(store.outputs), key=str) == [0, 5, [2, 3]]
    await assert_exact_tallies(store, api)
    assert (await api.post("waiting/cancel", where=ALICE))["in_windows"] == 1
    assert sorted(numbers((await store.play([]))[3:]), key=str) == [1, [4]]


async def test_a_flushed_output_of_last_is_not_followed_by_an_older_one(store, api):
    await store.start(
        pipeline({"steps": [{"window": {"type": "debounce", "reducer": "last"}}, {"delay": "'1h'"}, {"send": "out"}]})
    )
    await store.play(on_time(sent_by("bob", 0, 0, 1), sent_by("alice", 1, 5, 1)), finish=False)
    await store.run_until(START + 10 * TICK)
    assert (await api.post("waiting/flush", where=ALICE))["count"] == 1
    await assert_exact_tallies(store, api)
    assert numbers(await store.play([])) == [1]


@pytest.mark.parametrize("ordering_key", ["", "line"])
async def test_parked_outputs_are_found_by_their_due_time_and_their_followers_go_on(store, api, ordering_key):
    await limits.start(store, limits.limited())
    await store.receive(limits.of("A", range(5), ordering_key=ordering_key))
    await limits.run_to(store, 1)
    assert (await api.get("waiting", due_after=tick(0), due_before=tick(1), limit=1))["total"] == 4
    first = (await api.pages("waiting"))[0]["message_id"]
    [body] = [each["data"] for each in await api.pages("waiting", bodies=True) if each["message_id"] == first]
    assert (await api.post("waiting/cancel", where=f"text == {body!r}", due_before=tick(1)))["count"] == 1
    await assert_exact_tallies(store, api)
    assert len(await store.play([])) == 4


async def test_outputs_that_back_off_or_are_in_flight_are_selected(store, api):
    await store.start(pipeline(route("no")))
    await store.receive([sent_by("alice", n, 0, 0, None) for n in range(2)])
    [lane] = await store.lanes()
    await store.settle(await store.claim(lane, 1), Result(failed={0: Failure("busy", HOUR)}, answered=True))
    lease = await store.claim(lane)
    done = await api.post("waiting/cancel", due_before=tick(1))
    assert (done["count"], done["in_flight"]) == (2, 1)
    await store.settle(lease, Result(error="away"))
    await assert_exact_tallies(store, api)
    assert await store.play([]) == []


async def test_dead_letters_take_the_selector_and_a_mended_delay_counts_from_the_replay(store, api, in_small_steps):
    await store.start(
        pipeline(route("no"), {"message-type": "x", "topic-name": "out", "steps": [{"delay": "attributes.at"}]})
    )
    letters = [sent_by(who, n, delay=None) for n, who in enumerate(["alice", "bob", "alice"])]
    await store.receive([*letters, published("unread", 0, None), sent_by("carol", 9, delay=2_000, message_type="x")])
    await store.move(START + 1_000 * TICK)
    assert ids(await api.pages("dead-letters", where=ALICE, limit=1)) == ["0", "2"]
    assert (await api.get("dead-letters/count", due_after=tick(1)))["count"] == 0
    assert await to_the_end(api.get, "dead-letters/count", where=ALICE) == {"count": 2, "unevaluated": 1}
    assert (await to_the_end(api.post, "dead-letters/replay", where=ALICE, set={"a": "b"}))["dead_again"] == 2
    assert (await to_the_end(api.post, "dead-letters/replay", where=ALICE, set={"delay": "5s"}))["replayed"] == 2
    await api.post("dead-letters/replay", route="x", set={"at": "0"})
    assert (await to_the_end(api.post, "dead-letters/purge", where="data.who == 'bob'"))["purged"] == 1
    assert [each.at for each in await store.play([])] == [1_500, 1_500, 2_000]


async def test_several_ids_are_all_looked_up_before_any_is_acted_on(store, api):
    await store.start(pipeline(route("no")))
    await store.receive([published(n, 0, key=key) for n, key in enumerate("abb")])
    await store.receive([published(each, 0, key="c", message_type=each) for each in "xy"])
    await api.post("cancel-keys", 409, ids=["a", "c"])
    assert [each["waiting"] for each in (await api.post("flush-keys", ids=["a", "b"]))["items"]] == [1, 2]
    assert [each["caught"] for each in (await api.post("cancel-keys", ids=["b", "a", "b", "z"]))["items"]] == [2, 1, 0]


@pytest.mark.parametrize(
    ("source", "kept"),
    [
        ("data.who == 'alice' // alice", "data._ == _ _"),
        (
            "attributes[\"alice\"] in [b\"al\\\"ice\", r'''alice''', 42u, 0x42, 4.2e+42, .42]",
            "attributes[_] in [_, _, _, _, _, _]",
        ),
        ("has(data.users.alice42) && data.?`al-ice`.hasValue()", "has(data._._) && data.?_.hasValue()"),
        ("{'alice': 42}.exists(k, text.contains(k))", "{_: _}.exists(k, text.contains(k))"),
    ],
)
def test_a_condition_is_recorded_without_its_literals(source, kept):
    assert without_literals(source) == kept


@pytest.mark.parametrize("rest", ["", " && data.b", " || data.b", " && data.b ? false : true", " && true || true"])
@pytest.mark.parametrize("equality", ["data.a == '7'", 'data["a"] == 7', "attributes.delay == '7'"])
def test_the_shortcut_for_an_equality_agrees_with_the_interpreter(equality, rest):
    values = [b'"7"', b'"8"', b"7", b"7.0", b"8", b"true", b"null", b"[7]", b'"\\u0037"']
    bodies = [b'{"a": %b, "b": true}' % each for each in values] + [b'{"b": false}', b"{}", b"[]", b"\xff"]
    quick, plain = (Selector([], where=kind(equality + rest)) for kind in (Condition, Expression))
    messages = [published(0, 0, data=body) for body in bodies]
    assert list(map(quick.holds, messages)) == list(map(plain.holds, messages))
