"""Count windows, and through them the reducers."""

import pytest

from tests.support.steps import event, firings, played, reasons, through, values
from tests.support.timeline import control


def reduced(reducer, *bodies):
    return through(f"- window: {{type: count, size: {len(bodies)}, reducer: {reducer}}}", *bodies)


def test_the_triggers_count_restarts_in_each_window_and_the_end_discards_the_accumulator():
    steps = "- window: {type: count, size: 5, trigger-every: 2, reducer: count, on-trigger: keep}"
    run = played(steps, *(event(n, n) for n in range(1, 8)))
    assert firings(run) == [(2, 2, "every"), (4, 4, "every"), (5, 5, "count"), (7, 2, "every")]


def test_a_flush_fires_it_without_ending_it():
    run = played(
        "- window: {type: count, size: 3, reducer: count}",
        event(1, 1),
        control("flush", 2),
        *(event(n, n) for n in (3, 4)),
    )
    assert firings(run) == [(2, 1, "flush"), (4, 2, "count")]


@pytest.mark.parametrize(
    ("reducer", "bodies", "body"),
    [
        ("{sum: data}", [b"0.1", b"0.2"], b"0.3"),
        ("{sum: data}", [b"0.10"] * 1000, b"100.00"),
        ("{sum: data}", [b"18446744073709551615", b"18446744073709551615"], b"36893488147419103230"),
        ("{sum: data}", [b"1e30", b"1e-6", b"-1E+30"], b"0.000001"),
        ("{sum: data.n * 2}", [{"n": 1}, {"n": 2}], b"6"),
        ("{min: data}", [b"9007199254740993", b"9007199254740992.5"], b"9007199254740992.5"),
        ("{max: data}", [-3, 0, -1], b"0"),
        ("first", [b"a", b"b"], b"a"),
        ("last", [b"a", b"b"], b"b"),
        ("collect, format: json", [b" 0.10", b"{}"], b"[0.10,{}]"),
    ],
)
def test_a_reducer_is_exact(reducer, bodies, body):
    assert [output.data for output in reduced(reducer, *bodies).outputs] == [body]


def test_a_value_that_is_not_a_number_is_a_dead_letter_and_not_a_member():
    run = through("- window: {type: count, size: 2, reducer: {sum: data}}", 1, "2", None, True, [], b"1e999", 4)
    assert (values(run), len(run.dead)) == ([5], 5)
    assert reasons(run)[0].startswith("step 1 (window): ")


def test_an_output_has_its_key_and_what_its_members_share_but_last_is_the_message_itself():
    messages = [event({"id": 2**64 - n % 2}, n, key=f"own-{n}", same="yes", differs=n) for n in (1, 2, 3)]
    added = {"jorel-count": "2", "jorel-trigger": "count", "same": "yes"}
    [counted] = played("- window: {type: count, size: 2, key: data.id, reducer: count}", *messages).outputs
    assert counted.attributes == added | {"aggregation-id": str(2**64 - 1)}
    [last] = played("- window: {type: count, size: 2, key: data.id, reducer: last}", *messages).outputs
    assert last.attributes == added | {"aggregation-id": "own-3", "differs": "3"}


def test_collect_fires_before_it_outgrows_a_message():
    run = through("- window: {type: count, size: 3, format: json, on-trigger: keep}", *["x" * 4_000_000] * 3)
    assert ([len(each) for each in values(run)], run.each("jorel-trigger")) == ([2, 1], ["max-bytes", "count"])
