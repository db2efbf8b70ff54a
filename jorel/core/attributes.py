"""Reading Jor-El's own attributes off an input, and naming what is wrong with them."""

import re
from collections.abc import Callable, Iterable
from difflib import get_close_matches

from jorel.core.effects import Control
from jorel.core.envelope import Envelope
from jorel.core.limits import is_googles
from jorel.core.message import AGGREGATION_ID, CONTROL, DELAY, DELIVER_AT, REPEAT, Message
from jorel.core.times import SECOND, TEN_YEARS, is_in_1970, is_number, parse_duration, parse_instant, to_datetime

UNREADABLE = "jorel-unreadable"  # a source's reason for not making a proper message of what it read
_LEAST_UNIX_TIME = 10**9 * SECOND  # in 2001; a smaller number is a duration, or a date such as 20300131
_CONTROLS = {control.value: control for control in Control}


class BadInput(Exception):
    """The reason why an input is a dead letter."""

    def __init__(self, reason: str, route: str = "") -> None:
        super().__init__(reason)
        self.route = route


def is_reserved(name: str) -> bool:
    """Whether an attribute speaks to Jor-El or to Pub/Sub, and so does not go out."""
    return name in (DELAY, DELIVER_AT) or name.startswith("jorel-") or is_googles(name)


def own_due(message: Message | Envelope) -> int | None:
    """The later of the message's `delay` and `deliver-at`."""
    attributes, published, due = message.attributes, message.publish_time, None
    if DELAY in attributes:
        since = (type(message) is Envelope and message.delay_from) or published
        due = _read(DELAY, attributes[DELAY], parse_duration, since, since)
    if DELIVER_AT in attributes:
        due = max(due or 0, _read(DELIVER_AT, attributes[DELIVER_AT], parse_instant, 0, published))
    return due if due is None or due > 0 else 0


def _read(name: str, text: str, parse: Callable[[str], int], origin: int, published: int) -> int:
    try:
        value = parse(text)
    except ValueError as error:
        raise BadInput(f"{name} {text[:60]!r} {error}") from None
    if origin + value > published + TEN_YEARS:
        slip = _unit_slip(name, value, published) if is_number(text) else ""
        raise BadInput(f"{name} {text[:60]!r} is over 10 years ahead{slip}")
    # Zero stays a way to say "now".
    if name == DELIVER_AT and 0 < value < _LEAST_UNIX_TIME:
        if is_number(text):
            raise BadInput(
                f"{name} {text[:60]!r} is a Unix time in {to_datetime(value).year}: "
                f"a date is written as 2030-01-31T09:00:00Z, and seconds from now belong in {DELAY}"
            )
        if is_in_1970(value):
            raise BadInput(f"{name} {text[:60]!r} is in 1970: was it made from seconds that were read as milliseconds?")
    return origin + value


def _unit_slip(name: str, value: int, published: int) -> str:
    """What a number that is too large was probably meant as."""
    if name == DELAY and abs(value - published) < TEN_YEARS:
        return ": it looks like a Unix time, which belongs in deliver-at"
    now = 0 if name == DELAY else published
    for unit, per_second in (("milliseconds", 10**3), ("microseconds", 10**6), ("nanoseconds", 10**9)):
        if abs(value // per_second - now) <= TEN_YEARS:
            return f": it looks like {unit}, and the unit is seconds"
    return ": the unit is seconds"


def check_readable(message: Envelope) -> None:
    if UNREADABLE in message.attributes:
        raise BadInput(message.attributes[UNREADABLE])


def control_of(message: Message | Envelope) -> Control | None:
    text = message.attributes.get(CONTROL)
    if text is None:
        return None
    if not (control := _CONTROLS.get(text)):
        known = list(_CONTROLS)
        hint = "".join(f" (did you mean {name!r}?)" for name in get_close_matches(text.lower(), known, 1))
        raise BadInput(f"unknown {CONTROL} {text[:60]!r}{hint}: it can be {', '.join(known)}")
    if control is not Control.REPLACE and not message.attributes.get(AGGREGATION_ID):  # a route may give it a key
        raise no_key(message, f"{CONTROL} {text!r}")
    return control


def no_key(message: Message | Envelope, what: str) -> BadInput:
    return BadInput(f"{what} needs an {AGGREGATION_ID}{_slip(message.attributes, [AGGREGATION_ID])}")


def no_time(message: Envelope, route: str) -> BadInput:
    slip = _slip(message.attributes, [DELAY, DELIVER_AT, CONTROL, REPEAT])
    return BadInput(f"no {DELAY} or {DELIVER_AT} attribute, and route {route!r} gives no time of its own{slip}", route)


def _slip(names: Iterable[str], wanted: list[str]) -> str:
    for name in names:
        if name not in wanted and (near := get_close_matches(re.sub("[_ ]", "-", name[:40].lower()), wanted, 1, 0.7)):
            return f" (it has {name[:40]!r}: did you mean {near[0]!r}?)"
    return ""
