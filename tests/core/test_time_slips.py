"""Times in messages and steps: which way they round, and which are dead letters."""

import pytest

from jorel.core.attributes import BadInput, own_due
from jorel.core.expressions.expression import Expression
from jorel.core.message import Message
from jorel.core.times import SECOND
from jorel.core.windows.fixed import Fixed
from tests.support.steps import reasons, through

NOW = 1_893_456_000 * SECOND  # 2030-01-01T00:00:00Z


def due(deliver_at):
    return own_due(Message(b"", {"deliver-at": deliver_at}, "", NOW))


@pytest.mark.parametrize(
    ("text", "ending"),
    [
        *((number, "belong in delay") for number in ("7200", "0.5", "20300320", "999999999")),
        ("1970-01-22T21:57:36Z", "read as milliseconds?"),
        ("9999-12-31T23:59:59Z", "is over 10 years ahead"),
        ("253402300799", "is over 10 years ahead: the unit is seconds"),  # the same instant
        ("1893456000000", "it looks like milliseconds, and the unit is seconds"),
        ("1893456000000000000", "it looks like nanoseconds, and the unit is seconds"),
    ],
)
def test_a_deliver_at_that_can_only_be_a_slip_says_which(text, ending):
    with pytest.raises(BadInput) as raised:
        due(text)
    assert str(raised.value).endswith(ending)


@pytest.mark.parametrize("text", ["0", "-1", "1000000000", "1970-01-01T00:00:00Z", "2000-01-01T00:00:00Z"])
def test_a_time_that_is_plainly_past_is_due(text):
    assert due(text) < NOW


def test_a_delay_with_units_is_not_said_to_be_in_the_wrong_unit():
    with pytest.raises(BadInput, match=r"is over 10 years ahead$"):
        own_due(Message(b"", {"delay": "5000d"}, "", NOW))


@pytest.mark.parametrize(
    ("expression", "value", "cause"),
    [
        ("timestamp(int(data.at))", 7200, "is in 1970"),
        ("data.at", "1970-01-22T21:57:36Z", "is in 1970"),
        ("data.at", "P1M", "months or years"),
        ("data.at", "2030-01-01 09:00:00", "has no offset"),
    ],
)
def test_a_delay_step_makes_a_slip_a_dead_letter(expression, value, cause):
    run = through(f"- delay: {expression}", {"at": value})
    [reason] = reasons(run)
    assert cause in reason
    assert not run.outputs


@pytest.mark.parametrize(
    "step", ["delay: data.at", "window: {type: fixed, size: 1h, time: data.at, allowed-lateness: 0s}"]
)
def test_a_step_blames_the_unit_only_for_a_number(step):
    date, number = reasons(through(f"- {step}", {"at": "9999-12-31T23:59:59Z"}, {"at": 1893456000000}))
    assert date.endswith("over 10 years ahead")
    assert "a number counts as" in number


@pytest.mark.parametrize("text", ["2029-12-31T23:59:59.999999999Z", "1893455999.9999999"])
def test_an_event_time_rounds_down_and_a_due_time_up(text):
    window = Fixed(SECOND, Expression("attributes.at"))
    assert window.period_of(Message(b"", {"at": text}, "", NOW), NOW, False) == NOW - SECOND
    assert due(text) == NOW
