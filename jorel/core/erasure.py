"""Finding the selected messages inside an aggregate, so that an erase can take them and spare the rest."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from msgspec import Raw, Struct, json
from msgspec.structs import replace

from jorel.core.envelope import Envelope
from jorel.core.expressions.body import checked_json
from jorel.core.failure import StepFailed
from jorel.core.json_text import opened
from jorel.core.key_state import Member
from jorel.core.message import COUNT
from jorel.core.selection import Selector, as_judged
from jorel.core.times import from_datetime


class Verdict(NamedTuple):
    is_selected: bool | None  # None if the condition cannot be evaluated
    rest: Envelope | Member | None = None  # what stays of an aggregate that also holds other messages


class _Item(Struct, rename="camel"):
    """A member in Pub/Sub's REST form."""

    data: bytes
    attributes: dict[str, str]
    message_id: str
    publish_time: datetime


_decode_item = json.Decoder(_Item).decode


def of_message(selector: Selector, message: Envelope) -> Verdict:
    items = _items_in(message.data) if COUNT in message.attributes else []
    is_selected, kept = _sift(selector, message, items)
    if not kept:
        return Verdict(is_selected)
    attributes = message.attributes | {COUNT: str(len(kept))}
    return Verdict(True, replace(message, data=b"[%b]" % b",".join(kept), attributes=attributes))


def of_member(selector: Selector, member: Member) -> Verdict:
    if not (window := member.summary_of) or member.message.data:
        is_selected, rest = of_message(selector, member.message)
        if not isinstance(rest, Envelope):
            return Verdict(is_selected)
        return Verdict(True, replace(member, message=rest))
    items = _items_in(b"[%b]" % member.value) if type(member.value) is bytes else []
    is_selected, kept = _sift(selector, as_judged(member), items if len(items) == window.held else [])
    if not kept:
        return Verdict(is_selected)
    value = b",".join(kept)
    return Verdict(True, replace(member, value=value, summary_of=replace(window, held=len(kept), size=len(value) + 1)))


def _items_in(body: bytes) -> list[Raw]:
    try:
        items = checked_json(body, opened) if body.startswith(b"[") else None
    except StepFailed:
        return []
    return items if isinstance(items, list) else []


def _sift(selector: Selector, whole: Envelope, items: Sequence[Raw]) -> tuple[bool | None, list[bytes]]:
    """Whether any of it is selected and, if only some items are, the others."""
    verdicts = [selector.holds(_as_message(item, whole)) for item in items] if selector.where else []
    if any(verdicts):
        return True, [bytes(item) for item, verdict in zip(items, verdicts, strict=True) if not verdict]
    if (verdict := selector.holds(whole)) or not verdicts:
        return verdict, []
    return (None if None in verdicts else False), []


def _as_message(item: Raw, whole: Envelope) -> Envelope:
    try:
        member = _decode_item(item)
        published = from_datetime(member.publish_time)
    except ValueError, TypeError:  # with `format: json`, an item is a body
        return replace(whole, data=bytes(item))
    return replace(whole, data=member.data, attributes=member.attributes, publish_time=published)
