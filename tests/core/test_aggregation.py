"""Debounce and aggregation, on the simulator."""

import json
import random
from base64 import b64encode

import pytest

from jorel.core.key_state import PAGE_MEMBERS
from jorel.core.limits import flaw
from jorel.core.message import Message
from tests.support.timeline import control, on_time, one_by_one, pipeline, published, route, simulate

WINDOWED = ["last", "first", "leading", "all"]


def run(mode, *messages, **keys):
    return simulate(route(mode, **keys), on_time(*messages))


@pytest.mark.parametrize(
    ("mode", "timeline"),
    [
        ("no", [(10, "a"), (14, "b"), (22, "c"), (40, "d")]),
        ("last", [(22, "c"), (40, "d")]),
        ("first", [(22, "a"), (40, "d")]),
        ("leading", [(10, "a"), (40, "d")]),
        ("all", [(22, ["a", "b", "c"]), (40, ["d"])]),
    ],
)
def test_each_mode_emits_and_resets(mode, timeline):
    assert run(mode, *map(published, "abcd", [0, 4, 12, 30], strict=True)).timeline == timeline


@pytest.mark.parametrize(
    ("mode", "timeline"),
    [("last", [(7, "c")]), ("first", [(20, "a")]), ("leading", [(20, "a")]), ("all", [(51, ["a", "b", "c"])])],
)
def test_each_mode_goes_by_the_due_times_that_it_names(mode, timeline):
    assert run(mode, published("a", 0, 20), published("b", 1, 50), published("c", 2, 5)).timeline == timeline


def test_leading_drops_the_rest_until_the_last_ones_delay_has_passed():
    result = run("leading", *map(published, "abcde", [0, 9, 18, 28, 39], strict=True))
    assert result.timeline == [(10, "a"), (49, "e")]
    assert result.outcomes["superseded"] == 3


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize(
    ("mode", "at", "content"),
    [("last", 12, "1"), ("first", 12, "9"), ("leading", 10, "9"), ("all", 12, ["9", "10", "11", "z", "aa", "1"])],
)
def test_six_in_reverse_with_a_repeat_and_ties_make_one_output(mode, at, content, batched):
    six = list(map(published, ["9", "10", "11", "z", "aa", "1"], [0, 0, 0, 1, 1, 2], strict=True))
    arrivals = [*six[::-1], six[3]]
    result = simulate(route(mode), [(3, arrivals)] if batched else one_by_one(3, arrivals))
    assert (result.timeline, result.each("jorel-count")) == ([(at, content)], ["6"])


@pytest.mark.parametrize("mode", WINDOWED)
def test_a_key_is_an_id_and_a_type(mode):
    keys = [("1042", None), ("1042", "order"), ("1042", "product"), ("1043", "order"), ("1042o", "rder")]
    result = run(mode, *(published(n, 0, key=key, message_type=kind) for n, (key, kind) in enumerate(keys)))
    assert result.each("jorel-count") == ["1"] * 5


@pytest.mark.parametrize(("mode", "contents"), [("last", ["b", "c"]), ("first", ["a", "c"]), ("leading", ["a", "c"])])
def test_what_was_published_after_a_windows_time_opens_the_next_even_in_a_backlog(mode, contents):
    backlog = list(map(published, "abc", [0, 10, 21], strict=True))
    assert [content for _, content in simulate(route(mode), one_by_one(100, backlog[::-1])).timeline] == contents


def test_a_straggler_that_missed_its_aggregate_is_in_the_next():
    result = simulate(route("all"), [(1, [published("b", 1)]), (15, [published("a", 0)])])
    assert result.timeline == [(11, ["b"]), (15, ["a"])]


def test_with_last_a_straggler_never_follows_what_is_fresher():
    deliveries = [(1, [published("fresh", 1)]), (50, [published("stale", 0)])]
    result = simulate(route("last"), deliveries)
    assert (result.timeline, result.outcomes["superseded"]) == ([(11, "fresh")], 1)
    forgetful = pipeline(route("last"), dedup_window="100ms")
    assert simulate(forgetful, deliveries).timeline == [(11, "fresh"), (50, "stale")]


@pytest.mark.parametrize("mode", ["last", "first", "all"])
def test_a_key_that_never_goes_quiet_fires_every_max_wait(mode):
    result = run(mode, *(published(n, n) for n in range(104)), max_wait=25)
    assert [output.at for output in result.outputs] == [25, 51, 77, 103]
    assert (result.each("jorel-trigger"), result.each("jorel-count")) == (["max-wait"] * 4, ["26"] * 4)


def test_leading_on_a_key_that_never_goes_quiet_starts_again_every_max_wait():
    result = run("leading", *(published(n, n) for n in range(78)), max_wait=25)
    assert result.timeline == [(10, "0"), (36, "26"), (62, "52")]


@pytest.mark.parametrize("mode", ["last", "first", "all"])
def test_max_wait_runs_from_the_first_publish_time_and_not_the_first_arrival(mode):
    arrivals = one_by_one(9, [published("b", 8, 100), published("a", 2, 100)])
    assert [output.at for output in simulate(route(mode, max_wait=20), arrivals).outputs] == [22]


@pytest.mark.parametrize("mode", WINDOWED)
def test_no_limit_is_set_by_default(mode):
    assert len(run(mode, *(published(n, n * 9) for n in range(1200))).outputs) == 1


@pytest.mark.parametrize(
    ("mode", "contents"), [("last", "256"), ("first", "036"), ("all", [["0", "1", "2"], ["3", "4", "5"], ["6"]])]
)
def test_max_count_fires_a_window_as_it_fills(mode, contents):
    seven = [published(n, n) for n in range(7)]
    result = run(mode, *seven, max_count=3)
    assert result.timeline == list(zip([2, 5, 16], contents, strict=True))
    assert result.each("jorel-trigger") == ["max-count", "max-count", "due"]
    at_once = simulate(route(mode, max_count=3), [(6, seven)])
    assert at_once.timeline == list(zip([6, 6, 16], contents, strict=True))


@pytest.mark.parametrize(("limit", "sizes"), [(12, [9, 9, 5]), (13, [13, 9]), (3, [5] * 5)])
def test_max_bytes_bounds_an_aggregates_body_but_for_a_member_alone(limit, sizes):
    result = run("all", *(published(100 + n, n) for n in range(5)), max_bytes=limit, format="json")
    assert [len(output.data) for output in result.outputs] == sizes
    assert result.each("jorel-trigger")[0] == "max-bytes"


def test_max_bytes_counts_the_bodies_that_a_debounce_took_in():
    result = run("last", *(published(100 + n, n) for n in range(3)), max_bytes=6)
    assert result.timeline == [(1, "101"), (12, "102")]


def test_an_aggregate_never_outgrows_pubsub():
    crowded = {f"{n:0256}": "v" * 1024 for n in range(95)}
    sizes = [2_400_000] * 4 + [7_300_000, 10, 3_700_000, 3_700_000]
    result = run("all", *(published(n, n, data=bytes(size), **crowded) for n, size in enumerate(sizes)))
    assert [len(body) for output in result.outputs for body in output.content] == sizes
    assert set(result.each("jorel-trigger")[:-1]) == {"max-bytes"}
    assert not any(flaw(Message(each.data, each.attributes | {"jorel-id": "0" * 32})) for each in result.outputs)


@pytest.mark.parametrize("key", ["k", None])
def test_a_member_too_large_even_alone_is_a_dead_letter_that_says_so(key):
    result = run("all", published("a", 0), published("big", 1, key=key, data=bytes(7_600_000)), published("b", 2))
    assert result.timeline == [(12, ["a", "b"])]
    [letter] = result.dead
    assert "too large for an aggregate even alone" in letter.reason and len(letter.message.data) == 7_600_000


@pytest.mark.parametrize("mode", WINDOWED)
@pytest.mark.parametrize("key", [None, ""])
def test_a_message_without_an_id_goes_alone(mode, key):
    result = run(mode, published("a", 0, key=key), published("b", 1, key=key))
    assert result.timeline == ([(10, ["a"]), (11, ["b"])] if mode == "all" else [(10, "a"), (11, "b")])


@pytest.mark.parametrize("mode", WINDOWED)
def test_aggregation_gives_no_time_but_the_routes_delay_does(mode):
    [letter] = run(mode, published("a", 0, None)).dead
    assert "no delay or deliver-at" in letter.reason
    assert [output.at for output in run(mode, published("a", 0, None), delay="1s").outputs] == [100]


def test_an_aggregate_lists_its_members_in_pubsubs_rest_form():
    [output] = run("all", published("7", 1, data=b"\xff\0", colour="red", jorel_dedup_id=1)).outputs
    assert json.loads(output.data) == [
        {
            "data": b64encode(b"\xff\0").decode(),
            "attributes": {"aggregation-id": "k", "colour": "red"},
            "messageId": "7",
            "publishTime": "2030-01-01T00:00:00.010Z",
        }
    ]


def test_format_json_keeps_each_body_exact_and_refuses_what_is_not_json():
    good, bad = [b'{"id": 18446744073709551615}', b" 1.10\n", b"null"], [b"", b"1,2", b"NaN", b'"\xff"', b"{"]
    result = run("all", *(published(n, 0, data=body) for n, body in enumerate(good + bad)), format="json")
    assert [output.data for output in result.outputs] == [b'[{"id": 18446744073709551615},1.10,null]']
    assert [letter.message.data for letter in result.dead if "not JSON" in letter.reason] == bad


@pytest.mark.parametrize(("other", "shared"), [("line", "line"), ("other", ""), ("", "")])
def test_an_aggregate_has_the_attributes_and_ordering_key_that_all_members_share(other, shared):
    first = published("a", 0, ordering_key=other, same=1, differs=1, only=1)
    [output] = run("all", first, published("b", 1, ordering_key="line", same=1, differs=2)).outputs
    assert output.attributes == {"aggregation-id": "k", "same": "1", "jorel-count": "2", "jorel-trigger": "due"}
    assert output.ordering_key == shared


@pytest.mark.parametrize(("mode", "name"), [("last", "b"), ("first", "a"), ("leading", "a")])
def test_a_survivor_keeps_its_own_attributes_and_ordering_key(mode, name):
    [output] = run(mode, *(published(each, 0, ordering_key=each, mine=each) for each in "ab")).outputs
    assert (output.attributes["mine"], output.ordering_key) == (name, name)


@pytest.mark.parametrize(("own", "added"), [(97, ["jorel-count", "jorel-trigger"]), (98, ["jorel-count"]), (99, [])])
def test_count_and_trigger_are_added_where_there_is_room_beside_the_id(own, added):
    [output] = run("last", published("a", 0, **{f"a{n}": 1 for n in range(own - 1)})).outputs
    assert [name for name in output.attributes if name.startswith("jorel-")] == added
    assert len(output.attributes) == 99


def test_each_topic_of_a_fan_out_gets_the_windows_output():
    result = run("all", published("a", 0), published("b", 1), topic_name=["left", "right"])
    assert [(each.topic, each.content) for each in result.outputs] == [("left", ["a", "b"]), ("right", ["a", "b"])]


@pytest.mark.parametrize("mode", WINDOWED)
@pytest.mark.parametrize(("count", "padding"), [(50, 0), (3, 5_000), (PAGE_MEMBERS + 2_000, 0)])
def test_a_window_of_any_size_goes_by_publish_order(mode, count, padding):
    bodies = [str(n).ljust(padding) for n in range(count)]
    messages = [published(n, 0, 100, data=body.encode()) for n, body in enumerate(bodies)]
    random.Random(0).shuffle(messages)
    size = max(1, count // 40)
    deliveries = [(1 + start // size, messages[start : start + size]) for start in range(0, count, size)]
    result = simulate(route(mode), deliveries)
    assert result.each("jorel-count") == [str(count)]
    assert result.timeline == [(100, {"last": bodies[-1], "all": bodies}.get(mode, bodies[0]))]


@pytest.mark.parametrize(("action", "timeline"), [("cancel", [(102, ["new"])]), ("flush", None)])
def test_a_control_reaches_a_window_that_is_past_a_page(action, timeline):
    names = [str(n) for n in range(PAGE_MEMBERS + 10)]
    result = run("all", *(published(n, 0, 100) for n in names), control(action, 1), published("new", 2, 100))
    assert result.timeline == (timeline or [(1, names), (102, ["new"])])
