"""When a stream is left unread between two batches."""

from types import SimpleNamespace

import pytest

from jorel.connectors.pubsub.rests import Rests
from jorel.core.envelope import Envelope
from jorel.core.times import SECOND


@pytest.fixture
def rest_after(monkeypatch):
    """Takes a batch this many milliseconds after the last, and returns the milliseconds of rest."""
    rests, now = Rests(), 1_000.0
    monkeypatch.setattr("jorel.connectors.pubsub.rests.time", SimpleNamespace(monotonic=lambda: now, time=lambda: now))

    def take(interval, *, count=1, age=0.01, had_waited=True):
        nonlocal now
        now += interval / 1000
        rests.note_taken([Envelope(b"", {}, "", int((now - age) * SECOND), b"")] * count, had_waited=had_waited)
        return round(rests.seconds_left * 1000)

    assert take(0) == 0
    return take


def test_a_rest_ends_just_before_the_next_batch_is_expected(rest_after):
    assert [rest_after(interval) for interval in (47, 47, 45, 200, 21, 21)] == [41, 41, 39, 0, 15, 15]


def test_what_an_early_batch_missed_waits_for_no_second_rest(rest_after):
    assert [rest_after(interval) for interval in (47, 20, 47)] == [41, 0, 41]


@pytest.mark.parametrize("batch", [{"count": 500}, {"age": 0.2}, {"age": -3_600}, {"had_waited": False}])
def test_there_is_none_while_input_is_behind_or_is_being_waited_for(rest_after, batch):
    assert rest_after(47, **batch) == 0
