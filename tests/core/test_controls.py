"""Cancel, replace and flush, on the simulator."""

from itertools import permutations

import pytest

from tests.support.timeline import MODES, control, on_time, one_by_one, pipeline, published, route, simulate

every_mode = pytest.mark.parametrize("mode", MODES)


def sent(result):
    """Each body that went out, alone or as a member, with its time."""
    return [(at, body) for at, content in result.timeline for body in ([content] if type(content) is str else content)]


def in_every_order(mode, *messages):
    """The distinct results, with all of them read at tick 5."""
    runs = (simulate(route(mode), one_by_one(5, order)) for order in permutations(messages))
    return {tuple(sent(result)) for result in runs}


@every_mode
def test_a_cancel_drops_what_came_before_it_and_leaves_the_rest_in_any_order(mode):
    history = [published("a", 0), published("b", 1), control("cancel", 2), published("c", 3)]
    assert in_every_order(mode, *history) == {((13, "c"),)}


@every_mode
def test_a_replace_reschedules_in_any_order(mode):
    replaces = [published("b", 1, 90, jorel_control="replace"), published("c", 2, 20, jorel_control="replace")]
    assert in_every_order(mode, published("a", 0, 50), *replaces) == {((22, "c"),)}


@every_mode
def test_a_flush_sends_what_came_before_it_and_leaves_the_rest_in_any_order(mode):
    earlier, flush, later = published("a", 0), control("flush", 1), published("b", 2)
    # `last` does not keep a message that it has superseded, so a flush that is read after both finds nothing.
    dropped = {((12, "b"),)} if mode == "last" else set()
    assert in_every_order(mode, earlier, flush, later) - dropped == {((5, "a"), (12, "b"))}
    assert sent(simulate(route(mode), [(5, [earlier, later, flush])])) == [(5, "a"), (12, "b")]


@pytest.mark.parametrize(("mode", "content"), [("last", "b"), ("first", "a"), ("leading", "a"), ("all", ["a", "b"])])
def test_a_flush_fires_a_window_once_and_says_so(mode, content):
    result = simulate(route(mode), on_time(published("a", 0), published("b", 1), control("flush", 2)))
    assert (result.timeline, result.each("jorel-trigger")) == ([(2, content)], ["flush"])


@every_mode
@pytest.mark.parametrize("action", ["cancel", "flush"])
def test_a_control_reaches_only_its_own_id_and_type_and_one_that_finds_nothing_is_counted(mode, action):
    strangers = [control(action, 1), control(action, 2, message_type="product")]
    strangers.append(control(action, 3, "other", message_type="order"))
    result = simulate(route(mode), on_time(published("a", 0, message_type="order"), *strangers))
    assert (sent(result), result.outcomes["unmatched-control"], result.dead) == ([(10, "a")], 3, [])


@every_mode
def test_a_cancel_that_finds_its_message_is_counted_as_that(mode):
    result = simulate(route(mode), on_time(published("a", 0), control("cancel", 10)))
    assert (result.outputs, result.outcomes["cancelled"], result.outcomes["unmatched-control"]) == ([], 1, 0)


@every_mode
def test_between_equal_publish_times_the_message_id_says_what_is_earlier(mode):
    history = [published("9", 0), published("10", 0, jorel_control="cancel"), published("11", 0)]
    assert in_every_order(mode, *history) == {((10, "11"),)}


@every_mode
def test_a_cancel_is_remembered_for_the_dedup_window(mode):
    config = pipeline(route(mode), dedup_window="1s")
    for arrival, expected in [(100, []), (110, [(110, "a")])]:
        assert sent(simulate(config, [(1, [control("cancel", 1)]), (arrival, [published("a", 0)])])) == expected


@every_mode
def test_a_cancel_reaches_a_message_that_has_waited_longer_than_the_dedup_window(mode):
    history = on_time(published("a", 0, 1000), published("other", 500, key="j"), control("cancel", 900))
    assert sent(simulate(pipeline(route(mode), dedup_window="1s"), history)) == [(510, "other")]


def test_a_cancel_drops_every_copy_of_a_fan_out():
    config = route("no", topic_name=["left", "right"])
    assert simulate(config, on_time(published("a", 0), control("cancel", 1))).outputs == []


@pytest.mark.parametrize("mode", ["last", "first", "all"])
def test_max_wait_does_not_run_from_a_cancelled_message(mode):
    history = [published("a", 0, 100), published("b", 4, 100), control("cancel", 2)]
    assert sent(simulate(route(mode, max_wait=20), one_by_one(5, history))) == [(24, "b")]


@pytest.mark.parametrize("mode", ["last", "first", "all"])
def test_max_wait_runs_from_a_replace(mode):
    history = on_time(published("a", 0, 100, jorel_control="replace"), published("b", 15, 100))
    result = simulate(route(mode, max_wait=20), history)
    assert ([output.at for output in result.outputs], result.each("jorel-count")) == ([20], ["2"])


@pytest.mark.parametrize("action", ["cancel", "flush"])
def test_a_control_ends_the_quiet_time_of_leading(action):
    history = on_time(published("a", 0, 0), published("b", 0, 50), control(action, 5), published("c", 6, 0))
    assert simulate(route("leading"), history).timeline == [(0, "a"), (6, "c")]


def test_a_replace_goes_out_as_an_ordinary_message():
    [output] = simulate(route("no"), on_time(published("a", 0, jorel_control="replace"))).outputs
    assert output.attributes == {"aggregation-id": "k"}


@every_mode
def test_a_replace_that_is_a_dead_letter_or_a_duplicate_replaces_nothing(mode):
    original = published("a", 0, jorel_control="replace", jorel_dedup_id=1)
    again = published("b", 1, jorel_control="replace", jorel_dedup_id=1)
    result = simulate(route(mode), on_time(original, again, published("c", 2, None, jorel_control="replace")))
    assert (sent(result), len(result.dead)) == ([(10, "a")], 1)


def test_a_replace_that_cannot_join_an_aggregate_replaces_nothing():
    history = on_time(published("1", 0), published("not json", 1, jorel_control="replace"))
    assert sent(simulate(route("all", format="json"), history)) == [(10, "1")]


def test_a_cancel_may_reuse_its_messages_dedup_id():
    history = on_time(published("a", 0, jorel_dedup_id=1), control("cancel", 1, jorel_dedup_id=1))
    assert simulate(route("no"), history).outputs == []


@pytest.mark.parametrize(
    ("message", "reason"),
    [(control("Cancel", 1), "did you mean 'cancel'"), (control("cancel", 1, None), "needs an aggregation-id")],
)
def test_a_malformed_control_is_a_dead_letter_with_no_effect(message, reason):
    result = simulate(route("no"), on_time(published("a", 0), message))
    assert result.timeline == [(10, "a")]
    assert [reason in letter.reason for letter in result.dead] == [True]


def test_a_cancel_marks_the_keys_earlier_dead_letters_in_any_order():
    history = [published("before", 0, None), control("cancel", 1), published("after", 2, None)]
    for order in permutations(history):
        dead = simulate(route("no"), one_by_one(5, order)).dead
        assert {letter.message.data: letter.cancelled for letter in dead} == {b"before": True, b"after": False}
