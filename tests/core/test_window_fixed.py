from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jorel.core.key_state import MAX_QUEUES
from jorel.core.times import SECOND
from jorel.simulator.simulator import Simulator
from tests.support.steps import chain, event, firings, played, reasons, replayed, through, values
from tests.support.timeline import START, control, simulate


def totals(more=""):
    return f"- window: {{type: fixed, size: 1s, time: data.at, allowed-lateness: 2s, reducer: {{sum: data.n}}{more}}}"


def usage(n, happened, published, name=None):
    return event({"n": n, "at": START // SECOND + happened / 100}, published, name=name)


def test_it_goes_by_publish_time_and_a_late_read_is_a_further_output():
    pipeline = chain("- window: {type: fixed, size: 1s, reducer: {sum: data}}")
    run = simulate(pipeline, [(99, [event(1, 99)]), (100, [event(2, 100)]), (150, [event(4, 50), event(8, 60)])])
    assert firings(run) == [(100, 1, "watermark"), (150, 12, "late"), (200, 2, "watermark")]
    assert run.each("jorel-window-start") == ["2030-01-01T00:00:00Z"] * 2 + ["2030-01-01T00:00:01Z"]


@pytest.mark.parametrize(("on_trigger", "at_done"), [("reset", 2), ("keep", 3)])
def test_it_fires_watermark_then_done_and_late_holds_only_the_addition(on_trigger, at_done):
    deliveries = [(10, [usage(1, 0, 10)]), (250, [usage(2, 50, 250)]), (400, [usage(4, 50, 300), usage(8, 50, 301)])]
    run = simulate(chain(totals(f", on-trigger: {on_trigger}")), deliveries)
    assert firings(run) == [(100, 1, "watermark"), (300, at_done, "done"), (400, 4, "late")]
    [reason] = reasons(run)
    assert "too late for the window that ended at 2030-01-01T00:00:01Z" in reason


def test_a_replay_skips_the_lateness_check():
    run = replayed(totals(), played(totals(), usage(8, 50, 301)).dead)
    assert (values(run), run.each("jorel-trigger"), run.dead) == ([8], ["late"], [])


def test_a_time_that_cannot_be_read_is_a_dead_letter():
    times = ["2030-01-01T01:00:00+01:00", "2030-01-01T00:00:00", "soon", START // 1000, -1, None, True, {}, 1e300]
    run = through(totals(), *({"n": 1, "at": at} for at in times))
    assert (values(run), len(run.dead)) == ([1], 8)


@settings(max_examples=60)
@given(
    st.sampled_from(["", ", trigger-every: 3", ", trigger-periodically: 300ms"]),
    st.lists(st.tuples(st.integers(0, 250), st.integers(-50, 200), st.integers(0, 400), st.booleans()), max_size=25),
)
def test_with_reset_each_windows_outputs_add_up_to_its_total(trigger, events):
    deliveries, expected = [], Counter()
    for n, (happened, published_after, read_after, flush) in enumerate(events):
        published = max(0, happened + published_after)
        message = usage(2**n, happened, published, name=n)
        deliveries += [(published + read_after, [message]), (published + 2 * read_after, [message])]
        deliveries += [(published + 5, [control("flush", published)])] * (flush and n % 3 == 0)
        expected[f"2030-01-01T00:00:0{happened // 100}Z"] += 2**n
    run = simulate(chain(totals(trigger)), sorted(deliveries, key=lambda delivery: delivery[0]))
    found = Counter()
    for start, total in zip(run.each("jorel-window-start"), values(run), strict=True):
        found[start] += total
    assert found == expected


def test_a_key_at_its_limit_of_windows_turns_away_only_members_that_need_a_new_one():
    simulator = Simulator(chain(totals()), START)
    simulator.receive([usage(1, 100 * slot, 0, name=slot) for slot in reversed(range(MAX_QUEUES))])
    simulator.receive([usage(2, 100 * MAX_QUEUES, 0, name="new"), usage(4, 0, 0, name="joins")])
    [letter] = simulator.dead
    assert letter.message.message_id == "new" and "50,000 windows open" in letter.reason
    assert [each.message.data for each in simulator.run_until(START + SECOND)] == [b"5"]
    assert values(replayed(totals(), [letter])) == [2]
