"""A message's change of key, as events. It is filed under both keys, so that a trace of either finds the other.

Each is stored as a `received` event with a detail, and the other keys stand inside its position, before the id. So it
packs like any event, and a replica of an earlier release still reads the row.
"""

import struct
from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

from jorel.core.effects import Counted, KeyChange, Outcome
from jorel.core.envelope import Reference

_HEAD_BYTES = 10
_LENGTHS = struct.Struct(">HB")  # of the other key, and of the window's


class Side(StrEnum):
    LEFT = "left this key"
    CAME = "came to this key"
    NAMED = "window of"  # filed under a window's own key, and leads to the key that its value names


class Link(NamedTuple):
    side: Side
    other: bytes  # empty if the message had no key, or has none now
    window: bytes  # empty unless it entered a window with a key of its own


_SIDES = {side.value: side for side in Side}


def as_events(changes: list[KeyChange]) -> Iterator[tuple[tuple[Outcome, str, str], list[Counted]]]:
    filed: dict[tuple[str, Side], list[Counted]] = {}

    def file(change: KeyChange, side: Side, key: bytes | None, other: bytes | None) -> None:
        head, tail, other = change.position[:_HEAD_BYTES], change.position[_HEAD_BYTES:], other or b""
        position = b"".join([head, _LENGTHS.pack(len(other), len(change.window)), other, change.window, b"\xff", tail])
        filed.setdefault((change.route, side), []).append(Reference(key, position, change.due))

    for change in changes:
        file(change, Side.CAME, change.new, change.old)
        if change.old != change.new:
            file(change, Side.LEFT, change.old, change.new)
    for change in {change.window: change for change in changes if change.window}.values():
        file(change, Side.NAMED, change.window, change.new)
    for (route, side), references in filed.items():
        yield (Outcome.RECEIVED, route, side.value), references


def opened(outcome: Outcome, detail: str, position: bytes) -> tuple[bytes, Link | None]:
    """A stored event's real position, and its link if it is one."""
    start = _HEAD_BYTES + _LENGTHS.size
    if outcome is not Outcome.RECEIVED or detail not in _SIDES or len(position) < start:
        return position, None
    other, window = _LENGTHS.unpack_from(position, _HEAD_BYTES)
    middle, end = start + other, start + other + window
    link = Link(_SIDES[detail], position[start:middle], position[middle:end])
    return position[:_HEAD_BYTES] + position[end + 1 :], link
