"""What a window emits."""

from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Literal

from msgspec import json

from jorel.core.body import checked_json
from jorel.core.json_text import BOM
from jorel.core.limits import MAX_MESSAGE_BYTES, SAFE_BODY_BYTES, wire_size
from jorel.core.message import Message
from jorel.core.steps.base import StepFailed
from jorel.core.times import format_instant
from jorel.core.windows.model import Member, Trigger

_position = attrgetter("position")
_ADDED_ATTRIBUTE_BYTES = 1_500  # at most, by the window


class Reducer:
    """The accumulator is a carrier message, and a value that starts as None and is never changed in place."""

    selects = False  # its output is one of its members
    streams = False  # it reduces, and may emit for, each member as it comes
    owns_reset = False  # by default it says itself what is left after a trigger
    capacity: int | None = None  # the most that its members' sizes may add up to

    def measure(self, message: Message) -> tuple[Any, int]:
        """The member's value and size. Runs on arrival, before any lock is taken."""
        return None, len(message.data)

    def carrier(self, messages: Sequence[Message]) -> Message:
        """What they share, at the place of the last."""
        last = max(messages, key=_position)
        shared, ordering_key = last.attributes, last.ordering_key
        for message in messages:
            if not shared.items() <= message.attributes.items():
                shared = {name: value for name, value in shared.items() if message.attributes.get(name) == value}
            if message.ordering_key != ordering_key:
                ordering_key = ""
        return Message(b"", shared, ordering_key, last.publish_time, last.position, last.due, last.key)

    def fold(self, value: Any, members: Sequence[Member]) -> tuple[list[Message], Any]:
        """Returns what to emit at once, and the new value."""
        return [], value

    def emit(self, carrier: Message, value: Any, trigger: Trigger) -> tuple[list[Message], Any]:
        """Returns the outputs, and the value to keep."""
        return [carrier], value

    def dump(self, value: Any) -> bytes:
        """The value as a body, for the dead letter of a window that could not emit it."""
        return json.encode(value)


class First(Reducer):
    selects = True

    def carrier(self, messages: Sequence[Message]) -> Message:
        return min(messages, key=_position)


class Last(Reducer):
    selects = True

    def carrier(self, messages: Sequence[Message]) -> Message:
        return max(reversed(messages), key=_position)


@dataclass
class Collect(Reducer):
    format: Literal["pubsub", "json"] = "pubsub"

    capacity = SAFE_BODY_BYTES

    def measure(self, message: Message) -> tuple[Any, int]:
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

    def fold(self, value: Any, members: Sequence[Member]) -> tuple[list[Message], Any]:
        items = [self._item(member.message) for member in members]
        return [], b",".join([value, *items] if value else items)

    def emit(self, carrier: Message, value: Any, trigger: Trigger) -> tuple[list[Message], Any]:
        return [carrier.with_data(b"[%b]" % value)], value

    def _item(self, message: Message) -> bytes:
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
