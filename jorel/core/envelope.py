"""A message as the engine carries it, with its position in publish order and its key.

Times are microseconds since the Unix epoch.
"""

import struct
from functools import lru_cache
from hashlib import blake2b

from msgspec import Struct

from jorel.core.message import Message

KEY_PREFIX_BYTES = 16
_NOT_TEXT = b"\xff"  # UTF-8 never holds this byte, so no message id does
_BIGINT = struct.Struct("!q")
_BIGINT_HASHER = blake2b(digest_size=_BIGINT.size)  # copying a hasher is cheaper than making one


class Envelope(Struct, array_like=True, gc=False):
    """It is stored as an array, so a new field goes last, with a default.

    Routes share one envelope, so nothing changes one in place: a step makes a new one.
    """

    data: bytes
    attributes: dict[str, str]
    ordering_key: str
    publish_time: int
    position: bytes
    due: int = 0
    key: bytes | None = None
    own_due: int | None = None  # its due time before any step changed that
    delay_from: int = 0  # when a window's output starts a delay step, or a replayed input its mended `delay`
    due_after: int = 0  # its real due time, while it waits for a remote step and so is due at once
    # The rest are set only on a window's output.
    series: int | None = None  # shared by the outputs of one `last` window on one key
    fired: int = 0  # when its window fired
    flushed: bytes = b""  # the position of the last flush that its window obeyed
    exempt: bytes = b""  # controls up to this position do not reach it
    # This is set only by a send.
    rate_group: int | None = None  # shared by the outputs that have one value of their route's rate-limit-by
    subscription: str = ""  # the path of the one that an input came from

    @property
    def message_id(self) -> str:
        return id_of(self.position).decode()

    def opened(self) -> Message:
        """The message inside, as a copy that a user may change."""
        return Message(self.data, dict(self.attributes), self.ordering_key, self.publish_time, self.message_id)


class Reference(Struct, gc=False):
    """Names a stored message that has not been read, which is enough to count it and to trace it."""

    key: bytes | None
    position: bytes
    due: int


def published(message: Message, publish_time: int, message_id: str, subscription: str = "") -> Envelope:
    """The message as an input."""
    at = position(publish_time, message_id)
    return Envelope(
        message.data, dict(message.attributes), message.ordering_key, publish_time, at, subscription=subscription
    )


def position(publish_time: int, message_id: str = "") -> bytes:
    """Bytes that sort by publish time, then by id (shorter first), in Python and in Postgres alike."""
    name = message_id.encode()
    return (publish_time << 16 | len(name)).to_bytes(10) + name


def position_following(earlier: bytes, publish_time: int, message_id: str) -> bytes:
    """A new position for a message that had one. Messages with one publish time keep the order that they had."""
    return publish_time.to_bytes(8) + 2 * _NOT_TEXT + earlier + _NOT_TEXT + message_id.encode()


def time_of(position: bytes) -> int:
    return int.from_bytes(position[:8])


def id_of(position: bytes) -> bytes:
    return position[10:].rpartition(_NOT_TEXT)[2]


def digest(*parts: str) -> bytes:
    return blake2b(repr([part.encode() for part in parts]).encode(), digest_size=16).digest()


def hashed_number(name: bytes) -> int:
    """A hash that fits a bigint column."""
    hasher = _BIGINT_HASHER.copy()
    hasher.update(name)
    number: int = _BIGINT.unpack(hasher.digest())[0]
    return number


def key_of(pipeline: str, message_type: str, aggregation_id: str) -> bytes:
    """A hash of the id and then the type, so that one range of an index holds an id's keys of every type."""
    hasher = _pipeline_hasher(pipeline).copy()
    hasher.update(aggregation_id.encode())
    return hasher.digest() + message_type.encode()


def type_of(key: bytes) -> str:
    return key[KEY_PREFIX_BYTES:].decode()


@lru_cache(maxsize=1024)
def _pipeline_hasher(pipeline: str) -> blake2b:
    return blake2b(digest(pipeline), digest_size=KEY_PREFIX_BYTES)
