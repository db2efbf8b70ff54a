"""Windows that fire as soon as their members meet a condition."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jorel.core.windows.until import MAX_MEMBERS, Until
from jorel.errors import JorelError
from tests.support.timeline import control, on_time, one_by_one, pipeline, published, route, simulate

BOTH = 'members.exists(m, m.attributes.part == "paid") && members.exists(m, m.attributes.part == "stock")'


def part(name, at, delay=None):
    return published(f"{name}{at}", at, delay, part=name)


def fired(run):
    return [(output.at, output.attributes["jorel-trigger"], output.content) for output in run.outputs]


def test_it_fires_at_once_and_the_next_member_waits_for_max_wait():
    run = simulate(route("all", 50, until=BOTH), on_time(part("paid", 0), part("stock", 7), part("paid", 9)))
    assert fired(run) == [(7, "until", ["paid0", "stock7"]), (59, "max-wait", ["paid9"])]


def test_members_with_a_delay_go_when_all_are_due_unless_it_holds_sooner():
    config = route("all", until=BOTH)
    assert fired(simulate(config, on_time(part("paid", 0, 30), part("paid", 5)))) == [(30, "due", ["paid0", "paid5"])]
    assert fired(simulate(config, on_time(part("paid", 0, 30), part("stock", 5, 99))))[0][:2] == (5, "until")
    assert fired(simulate(config, on_time(part("paid", 0)))) == []


def test_a_cancelled_member_does_not_count():
    inputs = part("paid", 0), control("cancel", 1), part("stock", 2), part("paid", 3)
    assert fired(simulate(route("all", until=BOTH), on_time(*inputs))) == [(3, "until", ["stock2", "paid3"])]


def test_what_is_left_after_a_late_cancel_is_tried_again():
    alone = route("all", until='size(members) == 1 && members[0].attributes.part == "stock"')
    deliveries = [*on_time(part("paid", 0), part("stock", 2)), (9, [control("cancel", 1)])]
    assert fired(simulate(alone, deliveries)) == [(9, "until", ["stock2"])]


@given(st.permutations([part("other", 0), part("paid", 1), part("other", 2), part("other", 3), part("stock", 4)]))
def test_it_holds_as_soon_as_the_members_have_arrived_in_any_order(arrived):
    run = simulate(route("all", 100, until=BOTH), [(10 + n, [each]) for n, each in enumerate(arrived)])
    complete = 10 + max(n for n, each in enumerate(arrived) if each.attributes["part"] != "other")
    assert fired(run)[0][:2] == (complete, "until")
    assert sorted(name for _, _, names in fired(run) for name in names) == sorted(
        each.data.decode() for each in arrived
    )


@pytest.mark.parametrize(
    "window", [{"type": "global"}, {"type": "session", "size": "9s"}, {"type": "fixed", "size": "1m"}]
)
def test_any_collecting_window_takes_it_and_waits_for_no_due_time(window):
    config = {"topic-name": "out", "steps": [{"window": window | {"until": BOTH}}]}
    run = simulate(config, on_time(*(part(name, at, 500) for at, name in enumerate(["paid", "stock"] * 2))))
    assert fired(run) == [(1, "until", ["paid0", "stock1"]), (3, "until", ["paid2", "stock3"])]


@pytest.mark.parametrize("before", [0, 1, 8])
def test_the_member_that_it_fails_on_is_the_one_dead_letter(before):
    config = route("all", until="members.map(m, m.data.n).exists(n, n < 0)", format="json")
    bodies = [{"n": n} for n in range(before)] + [{}, {"n": 1}, {"n": -1}]
    run = simulate(
        config, on_time(*(published(at, at, None, data=json.dumps(each).encode()) for at, each in enumerate(bodies)))
    )
    assert [json.loads(output.data) for output in run.outputs] == [[each for each in bodies if each]]
    assert [(letter.envelope.data, "until: " in letter.reason) for letter in run.dead] == [(b"{}", True)]


def test_each_member_is_tried_once_and_a_window_fires_at_the_limit(monkeypatch):
    tried, is_met = [], Until.is_met
    monkeypatch.setattr(Until, "is_met", lambda *given: tried.append(len(given[1])) or is_met(*given))
    inputs = [part("other", at) for at in range(MAX_MEMBERS + 2)]
    run = simulate(route("all", until=BOTH), on_time(*inputs[:20]) + one_by_one(300, inputs[20:]))
    assert [(trigger, len(names)) for _, trigger, names in fired(run)] == [("max-count", MAX_MEMBERS)]
    assert tried == [*range(1, MAX_MEMBERS + 1), 1, 2]


@pytest.mark.parametrize(
    ("config", "problem"),
    [
        (route("last", until=BOTH), "until: has no effect with `aggregation: last`"),
        (route("all", until="data.paid"), "until: 'data.paid' is not valid CEL"),
        (route("all", until="size(members)"), "gives a value of type int"),
        (route("all", until=BOTH, max_count=1000), "a window with until holds at most 250 members"),
        (route("no", steps=[{"window": {"type": "global", "reducer": "count", "until": BOTH}}]), "only with `reducer"),
        (route("no", steps=[{"filter": "size(members) > 1"}]), "is not valid CEL"),
    ],
)
def test_a_mistake_is_refused(config, problem):
    with pytest.raises(JorelError, match=problem.replace("(", r"\(")):
        pipeline(config)
