import pytest

from tests.support.steps import chain, event, firings, played
from tests.support.timeline import on_time, published, route, simulate


@pytest.mark.parametrize(("reducer", "mode"), [("last", "last"), ("first", "first"), ("collect", "all")])
def test_it_is_the_same_as_the_aggregation_mode(reducer, mode):
    history = on_time(
        *(published(n, at, delay) for n, (at, delay) in enumerate([(0, 30), (5, 5), (8, 5), (50, 9), (58, 20)]))
    )
    step = chain(f"- window: {{type: debounce, reducer: {reducer}, max-wait: 250ms, max-count: 3}}")
    outputs = simulate(step, history).outputs
    assert outputs == simulate(route(mode, 25, max_count=3), history).outputs and len(outputs) == 2


def test_a_delay_step_gives_it_its_time_and_any_reducer_will_do():
    steps = "- delay: 1s\n- window: {type: debounce, key: data.user, reducer: {max: data.n}}"
    run = played(steps, *(event({"user": "u", "n": n}, at, key=None) for n, at in [(7, 0), (3, 90), (1, 300)]))
    assert firings(run) == [(190, 7, "due"), (400, 1, "due")]


def test_stragglers_from_within_a_window_are_superseded_however_far_apart_they_are():
    chain_of_edits = on_time(*(published(at, at, 10) for at in range(0, 49, 6)))
    stragglers = [(50, [published("first", 7, 10), published("second", 31, 10)])]
    assert simulate(route("last"), chain_of_edits + stragglers).timeline == [(58, "48")]
