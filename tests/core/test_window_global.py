"""Global windows, and the triggers and reducers that every kind shares."""

from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.flow import FLOW_TABLE, LAST_THREE
from tests.support.steps import chain, event, firings, played, reasons, through, values
from tests.support.timeline import control, simulate


@pytest.mark.parametrize("row", FLOW_TABLE)
@settings(max_examples=8)
@given(cuts=st.sets(st.integers(1, 100)), lag=st.sampled_from([0, 1]))
def test_flows_table_holds_however_the_input_is_batched(row, cuts, lag):
    window, count, expected = FLOW_TABLE[row]
    messages = [*(event(n, n) for n in range(1, count + 1)), control("flush", 101)]
    edges = [0, *sorted(cuts), 101]
    # With no lag, every batch is in before the timer has a turn.
    deliveries = [(101 + lag * end, messages[start:end]) for start, end in pairwise(edges)]
    assert values(simulate(chain(f"- window: {window}"), deliveries)) == expected


def test_only_a_flush_ends_it_and_an_empty_window_emits_nothing():
    steps = "- window: {type: global, reducer: count, on-trigger: keep}"
    flushes = [control("flush", at) for at in (5, 6, 9)]
    run = played(steps, event(1, 1), event(2, 2), event(3, 7), event(4, 10), *flushes)
    assert firings(run) == [(5, 2, "flush"), (9, 1, "flush")]


@pytest.mark.parametrize(("on_trigger", "totals"), [("reset", [3, 4]), ("keep", [3, 7])])
def test_a_periodic_trigger_fires_only_when_there_is_something_new(on_trigger, totals):
    steps = f"- window: {{type: global, trigger-periodically: 1s, reducer: {{sum: data}}, on-trigger: {on_trigger}}}"
    run = played(steps, event(1, 10), event(2, 90), event(4, 350))
    assert firings(run) == [(100, totals[0], "periodically"), (400, totals[1], "periodically")]


def test_a_cancel_drops_only_the_members_not_yet_reduced():
    steps = "- window: {type: global, trigger-every: 2, reducer: {sum: data}, on-trigger: keep}"
    messages = [event(1, 1), event(2, 2), event(4, 3), control("cancel", 4), event(8, 5), control("flush", 6)]
    assert values(played(steps, *messages)) == [3, 11]


def test_a_reducer_that_emits_goes_by_arrival():
    run = simulate(chain(f"- window: {LAST_THREE}"), [(5, [event(2, 2)]), (6, [event(1, 1)]), (7, [event(3, 3)])])
    assert values(run) == [[2], [2, 1], [2, 1, 3]]


def test_controls_do_not_reach_a_window_with_a_key_of_its_own():
    steps = "- window: {type: global, key: size(text), trigger-every: 2, reducer: count}"
    run = played(steps, event(1, 1), control("flush", 2), control("cancel", 3), event(2, 4))
    assert firings(run) == [(4, 2, "every")]


def test_a_message_with_no_key_is_a_dead_letter():
    assert "no aggregation-id" in reasons(through("- window: {type: global}", 1, key=None))[0]
    run = through("- window: {type: global, key: data.k}", {}, {"k": ""}, {"k": None}, {"k": [1]}, {"k": "x" * 1025})
    assert len(run.dead) == 5


@pytest.mark.parametrize("reducer", ["{sum: data}", "last", "count"])
def test_a_window_past_a_page_loses_nothing(reducer):
    messages = [event(n, name=n) for n in range(26_000)]
    deliveries = [(0, messages[1::2]), (1, messages[::2]), (2, [control("flush", 2)])]
    run = simulate(chain(f"- window: {{type: global, reducer: {reducer}}}"), deliveries)
    assert values(run) == [{"{sum: data}": sum(range(26_000)), "last": 25_999, "count": 26_000}[reducer]]
    assert run.each("jorel-count") == ["26000"]
