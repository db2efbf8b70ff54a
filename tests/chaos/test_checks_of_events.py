"""Each check on the features for events passes a true record, and fails a doctored one."""

import pytest

from jorel.core.times import format_instant
from tests.chaos.broker import Output
from tests.chaos.checker import check
from tests.chaos.workload import LIMIT, SPREAD, Input


def stored(kind, delay, at, **fields):
    return Input(kind, "key", delay, **{"published": at, "offered": at, "acked": at} | fields)


def broken(inputs, sent, delays=()):
    """Takes each output's time, the numbers of its inputs, and any attributes."""
    outputs = []
    for name, (at, numbers, *attributes) in enumerate(sent):
        data = str([[n, 0] for n in numbers] if isinstance(numbers, list) else [numbers, 0]).encode()
        kind = inputs[numbers[0] if isinstance(numbers, list) else numbers].kind
        outputs.append(Output(at, kind, data, {"jorel-id": str(name), **dict(attributes)}, False))
    return set(check(inputs, outputs, [], delays).broken)


def test_an_order_expires_unless_it_is_paid():
    payment = stored("cancel", 0, 11)
    inputs = [stored("expiring", 4, 10, cancel=payment), stored("expiring", 4, 10), payment]
    assert broken(inputs, [(14, 1)]) == set()
    assert broken(inputs, [(14, 0), (14, 1)]) == {"sent though cancelled"}
    assert broken(inputs, []) == {"lost"}


def test_only_a_replaced_message_is_missing():
    inputs = [stored("replaced", 1, at) for at in (10, 10.5, 30)]
    assert broken(inputs, [(11.5, 1), (31, 2)]) == set()
    assert broken(inputs, [(11, 0), (11.5, 1), (31, 2)]) == {"sent though superseded"}
    assert broken(inputs, [(31, 2)]) == {"lost"}


def tick(time, at=None, repeat=0):
    return at or time, repeat, ("jorel-tick", format_instant(time * 1_000_000))


@pytest.mark.parametrize(
    ("ticks", "promises"),
    [
        ([tick(20), tick(30), tick(40)], set()),
        ([tick(20), tick(30), tick(40), tick(50)], {"a repeat outlived its end"}),
        ([tick(20), tick(40)], {"a lost tick"}),
        ([tick(20), tick(30)], {"a lost tick"}),
        ([], {"a lost tick"}),
        ([tick(20), tick(30), tick(30), tick(40)], {"a tick with two ids"}),
        ([tick(20), tick(30, at=29.9), tick(40)], {"early"}),
        ([tick(20), tick(30, at=36), tick(40)], {"late"}),
        ([tick(20), tick(30), tick(35), tick(40)], {"a tick at a wrong time"}),
    ],
)
def test_a_repeat_ticks_until_its_cancel(ticks, promises):
    assert broken([stored("repeated", 10, 10), stored("unsubscribed", 0, 48)], ticks) == promises


def test_a_replaced_repeat_ticks_no_more():
    inputs = [stored("repeated", 10, 10), stored("repeated", 10, 25), stored("unsubscribed", 0, 38)]
    assert broken(inputs, [tick(20), tick(35, repeat=1)]) == set()
    assert broken(inputs, [tick(20), tick(30), tick(35, repeat=1)]) == {"a repeat outlived its end"}


def test_missed_ticks_may_give_one_but_the_repeat_must_go_on():
    inputs, outage = [stored("repeated", 10, 10, alive_at=50), stored("unsubscribed", 0, 51)], [(15, 45)]
    assert broken(inputs, [tick(20, at=45), tick(50)], outage) == set()
    assert broken(inputs, [tick(20, at=45)], outage) == {"lost"}


UNTIL, MAX_WAIT = ("jorel-trigger", "until"), ("jorel-trigger", "max-wait")


@pytest.mark.parametrize(
    ("second_at", "sent", "promises"),
    [
        (11, [(11, [0, 1], UNTIL)], set()),
        (14, [(13, [0], MAX_WAIT), (17, [1], MAX_WAIT)], set()),
        (11, [(13, [0], MAX_WAIT), (14, [1], MAX_WAIT)], {"timed out though complete"}),
        (11, [(14, [0, 1], MAX_WAIT)], {"a wrong trigger"}),
        (14, [(10, [0], UNTIL), (17, [1], MAX_WAIT)], {"a wrong trigger"}),
        (14, [(14, [0, 1], UNTIL)], {"joined after max-wait"}),
        (14, [(12, [0], MAX_WAIT), (17, [1], MAX_WAIT)], {"early"}),
        (11, [(17, [0, 1], UNTIL)], {"late"}),
        (14, [(13, [0], MAX_WAIT)], {"lost"}),
    ],
)
def test_a_pair_fires_once_it_is_whole_or_else_times_out(second_at, sent, promises):
    second = stored("paired", 3, second_at, amount=2)
    assert broken([stored("paired", 3, 10, amount=1, partner=second), second], sent) == promises


def test_a_spread_fills_its_span():
    inputs = [stored("spread", 1, 10) for _ in range(100)]
    assert broken(inputs, [(11 + n * SPREAD / 100, n) for n in range(100)]) == set()
    assert broken(inputs, [(11, n) for n in range(100)]) == {"not spread"}
    assert broken(inputs, [(17 + SPREAD, n) for n in range(100)]) == {"late"}


def test_a_crowded_value_keeps_to_its_limit_and_delays_no_other():
    inputs = [*(stored("limited", 0, 10, harmed=True) for _ in range(400)), stored("limited", 0, 10, amount=1)]
    paced = [(10 + n / LIMIT, n) for n in range(400)]
    assert broken(inputs, [*paced, (10, 400)]) == set()
    assert broken(inputs, [*paced, (20, 400)]) == {"late"}
    assert broken(inputs, [*paced[1:], (10, 400)]) == {"lost"}
    assert broken(inputs, [*((10 + 0.9 * n / LIMIT, n) for n in range(400)), (10, 400)]) == {"over the limit"}
    assert broken(inputs, [*((60, n) for n in range(400)), (10, 400)]) == {"over the limit"}
