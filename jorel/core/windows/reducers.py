"""What a window emits."""

from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Literal

from msgspec import json
from msgspec.structs import replace

from jorel.core.envelope import Envelope
from jorel.core.expressions.body import checked_json
from jorel.core.failure import StepFailed
from jorel.core.json_text import BOM
from jorel.core.key_state import Member, Trigger
from jorel.core.limits import MAX_MESSAGE_BYTES, SAFE_BODY_BYTES, wire_size
from jorel.core.times import format_instant

_position = attrgetter("position")
_ADDED_ATTRIBUTE_BYTES = 1_500  # at most, by the window


class Reducer:
    """It keeps a template for its outputs, and a value that starts as None and is never changed in place."""

    selects = False  # its output is one of its members
    streams = False  # it reduces, and may emit for, each member as it comes
    owns_reset = False  # by default it says itself what is left after a trigger
    capacity: int | None = None  # the most that its members' sizes may add up to

    def measure(self, message: Envelope) -> tuple[Any, int]:
        """The member's value and size. Runs on arrival, before any lock is taken."""
        return None, len(message.data)

    def template(self, messages: Sequence[Envelope]) -> Envelope:
        """What the messages share, at the position of the last."""
        last = max(messages, key=_position)
        shared, ordering_key = last.attributes, last.ordering_key
        for message in messages:
            if not shared.items() <= message.attributes.items():
                shared = {name: value for name, value in shared.items() if message.attributes.get(name) == value}
            if message.ordering_key != ordering_key:
                ordering_key = ""
        return Envelope(b"", shared, ordering_key, last.publish_time, last.position, last.due, last.key)

    def fold(self, value: Any, members: Sequence[Member]) -> tuple[list[Envelope], Any]:
        """Returns what to emit at once, and the new value."""
        return [], value

    def emit(self, template: Envelope, value: Any, trigger: Trigger) -> tuple[list[Envelope], Any]:
        """Returns the outputs, and the value to keep."""
        return [template], value

    def dump(self, value: Any) -> bytes:
        """The value as a body, for the dead letter of a window that could not emit it."""
        return json.encode(value)


class First(Reducer):
    selects = True

    def template(self, messages: Sequence[Envelope]) -> Envelope:
        return min(messages, key=_position)


class Last(Reducer):
    selects = True

    def template(self, messages: Sequence[Envelope]) -> Envelope:
        last = messages[0]
        for message in messages:  # for the usual one or two, `max` with a key costs several times as much
            if message.position >= last.position:
                last = message
        return last


@dataclass
class Collect(Reducer):
    format: Literal["pubsub", "json"] = "pubsub"

    capacity = SAFE_BODY_BYTES

    def measure(self, message: Envelope) -> tuple[Any, int]:
        if self.format == "json":
            checked_json(message.data)
        size = len(self._item(message)) + 1
        if size > SAFE_BODY_BYTES - _ADDED_ATTRIBUTE_BYTES:
            room = MAX_MESSAGE_BYTES - _ADDED_ATTRIBUTE_BYTES - (wire_size(message) - len(message.data))
            if size > room:
                raise StepFailed(
                    f"too large for an aggregate even alone: it takes {size:,} bytes there, and {room:,} fit"
                )
        return None, size

    def fold(self, value: Any, members: Sequence[Member]) -> tuple[list[Envelope], Any]:
        items = [self._item(member.message) for member in members]
        return [], b",".join([value, *items] if value else items)

    def emit(self, template: Envelope, value: Any, trigger: Trigger) -> tuple[list[Envelope], Any]:
        return [replace(template, data=b"[%b]" % value)], value

    def _item(self, message: Envelope) -> bytes:
        if self.format == "json":
            return message.data.removeprefix(BOM).strip()
        return json.encode(
            {
                "data": b64encode(message.data).decode(),
                "attributes": message.attributes,
                "messageId": message.message_id,
                "publishTime": format_instant(message.publish_time),
            }
        )
