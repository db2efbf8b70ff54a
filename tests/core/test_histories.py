"""Random histories: the engine against a plain model, and against itself under reordering and redelivery."""

import math
from itertools import accumulate

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.timeline import MODES, actions, counts, on_time, published, route, simulate, waits


@st.composite
def histories(draw, gaps, delays, actions=actions):
    """Events as (name, tick, delay, control)."""
    steps = draw(st.lists(st.tuples(gaps, delays, actions), min_size=3, max_size=20))
    times = accumulate(gap for gap, _, _ in steps)
    return [(str(n), at, delay, action) for n, (at, (_, delay, action)) in enumerate(zip(times, steps, strict=True))]


def messages(events):
    return [published(name, at, delay, jorel_control=action) for name, at, delay, action in events]


def model(mode, max_wait, max_count, events):
    """The manual's rules, for one key whose messages arrive as they are published."""
    outputs, held, led = [], [], False  # held: (name, published, due)

    def emit(at):
        names = [name for name, _, _ in held]
        if held and not led:
            outputs.append((at, {"last": names[-1], "all": names}.get(mode, names[0])))

    for name, at, delay, action in [*events, ("", math.inf, 0, "cancel")]:
        while held:
            dues = [due for _, _, due in held]
            cap = held[0][1] + (max_wait or math.inf)
            leads = mode == "leading" and not led and dues[0] <= cap
            quiet = {"last": dues[-1], "all": max(dues)}.get(mode, max(dues[0], dues[-1]))
            if (alarm := dues[0] if leads else min(quiet, cap)) >= at:
                break
            emit(alarm)
            held, led = held if leads else [], leads
        if action == "flush":
            emit(at)
        if action:
            held, led = [], False
        if action in (None, "replace"):
            held.append((name, at, at + delay))
            if len(held) == max_count:
                emit(at)
                held, led = [], False
    return outputs


@pytest.mark.parametrize("mode", MODES[1:])
@settings(max_examples=120)
@given(waits, counts, histories(st.integers(1, 8), st.integers(0, 15)))
def test_the_engine_agrees_with_a_plain_model(mode, max_wait, max_count, events):
    result = simulate(route(mode, max_wait, max_count=max_count), on_time(*messages(events)))
    assert result.timeline == model(mode, max_wait, max_count, events)


def jumbled(random, arrivals, ticks):
    """Deliveries at these ticks: in any order, in any batches, and with repeats."""
    arrivals = arrivals + random.choices(arrivals, k=3)
    random.shuffle(arrivals)
    cuts = [0, *sorted(random.choices(range(len(arrivals)), k=len(ticks) - 1)), len(arrivals)]
    return [(at, arrivals[start:end]) for at, start, end in zip(ticks, cuts, cuts[1:], strict=False)]


@pytest.mark.parametrize("mode", ["no", "first", "leading", "all"])
@settings(max_examples=60)
@given(waits, counts, histories(st.integers(0, 8), st.integers(0, 15)), st.randoms(use_true_random=True))
def test_a_backlog_gives_the_same_outputs_however_it_is_read(mode, max_wait, max_count, events, random):
    config = route(mode) if mode == "no" else route(mode, max_wait, max_count=max_count)
    end = events[-1][1]
    in_order = simulate(config, [(end, messages(events))])
    assert sorted(simulate(config, jumbled(random, messages(events), [end] * 12)).outputs) == sorted(in_order.outputs)


@pytest.mark.parametrize("mode", MODES)
@settings(max_examples=60)
@given(
    histories(st.integers(0, 2), st.integers(60, 90), actions.filter(lambda action: action != "flush")),
    st.randoms(use_true_random=True),
)
def test_arrival_order_changes_nothing_while_all_arrive_before_any_is_due(mode, events, random):
    in_order = simulate(route(mode), on_time(*messages(events)))
    result = simulate(route(mode), jumbled(random, messages(events), range(41, 55)))
    assert result.timeline == in_order.timeline
    ends = ("sent", "superseded", "cancelled") if mode != "all" else ("merged", "cancelled")
    assert sum(result.outcomes[end] for end in ends) == sum(action != "cancel" for *_, action in events)
