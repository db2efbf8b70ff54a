from tests.support.steps import chain, event, firings, played
from tests.support.timeline import control, simulate

SESSIONS = "- window: {type: session, size: 1s, format: json}"


def test_a_gap_ends_a_session_for_its_own_key():
    run = played(SESSIONS, event(1, 0), event(2, 50, key="j"), event(3, 100), event(4, 201))
    assert firings(run) == [(150, [2], "gap"), (200, [1, 3], "gap"), (301, [4], "gap")]
    assert (run.each("jorel-window-start")[1], run.each("jorel-window-end")[1]) == (
        "2030-01-01T00:00:00Z",
        "2030-01-01T00:00:02Z",
    )


def test_a_backlog_in_any_order_is_cut_by_publish_time():
    backlog = [(1000, [event(at, at)]) for at in (500, 160, 0, 450, 80)]
    assert firings(simulate(chain(SESSIONS), backlog)) == [(1000, [0, 80, 160], "gap"), (1000, [450, 500], "gap")]


def test_triggers_do_not_end_a_session():
    steps = "- window: {type: session, size: 1s, format: json, trigger-every: 2, on-trigger: keep}"
    run = played(steps, event(1, 0), event(2, 10), control("flush", 20), event(3, 30), event(4, 500))
    assert firings(run) == [(10, [1, 2], "every"), (20, [1, 2], "flush"), (130, [1, 2, 3], "gap"), (600, [4], "gap")]
