from tests.support.steps import chain, event, firings
from tests.support.timeline import control, on_time, published, simulate

SECONDS = chain("- window: {type: periodic, size: 1s, reducer: {sum: data}}")


def test_members_go_by_arrival_into_periods_aligned_to_the_epoch():
    run = simulate(SECONDS, [(30, [event(1, 30)]), (100, [event(2, 40)]), (199, [event(4, 199)]), (450, [event(8, 9)])])
    assert firings(run) == [(100, 1, "period"), (200, 6, "period"), (500, 8, "period")]
    assert (run.each("jorel-window-start")[1], run.each("jorel-window-end")[1]) == (
        "2030-01-01T00:00:01Z",
        "2030-01-01T00:00:02Z",
    )


def test_a_flush_fires_it_and_a_cancel_empties_it():
    messages = [event(1, 10), control("flush", 20), event(2, 30), control("cancel", 40), event(4, 50)]
    assert firings(simulate(SECONDS, on_time(*messages))) == [(20, 1, "flush"), (100, 4, "period")]


def test_its_output_waits_until_every_member_is_due():
    assert firings(simulate(SECONDS, on_time(published(1, 0, 250), published(2, 1, 0)))) == [(250, 3, "period")]
