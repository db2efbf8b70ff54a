"""The message, and the two values derived from it: its position in publish order, and its key."""

from collections.abc import Mapping
from functools import lru_cache
from hashlib import blake2b
from typing import Any, Self

from msgspec import Struct, json
from msgspec.structs import replace

from jorel.core.json_text import BOM, as_value

DELAY = "delay"
DELIVER_AT = "deliver-at"
MESSAGE_TYPE = "message-type"
AGGREGATION_ID = "aggregation-id"
CONTROL = "jorel-control"
DEDUP_ID = "jorel-dedup-id"
OUTPUT_ID = "jorel-id"

KEY_PREFIX_BYTES = 16


class Message(Struct, array_like=True, omit_defaults=True, gc=False):
    """Times are microseconds since the Unix epoch. Stored as an array, so new fields go last, with a default.

    Routes share one message, so nothing changes one in place: a step makes a new one.
    """

    data: bytes
    attributes: dict[str, str] = {}
    ordering_key: str = ""
    publish_time: int = 0
    position: bytes = b""
    due: int = 0
    key: bytes | None = None
    own_due: int | None = None  # its due time before any delay step
    fired: int = 0  # for a window's output, when the window fired
    due_after: int = 0  # while it waits for a remote step, which it is due for at once: its real due time
    series: int | None = None  # shared by the outputs of one `last` window on one key, of which the newest counts

    @property
    def message_id(self) -> str:
        return self.position[10:].decode()

    def json(self) -> Any:
        return as_value(self.data.removeprefix(BOM))

    def with_data(self, data: bytes) -> Self:
        return replace(self, data=data)

    def with_json(self, value: Any) -> Self:
        return replace(self, data=json.encode(value))

    def with_attributes(self, attributes: Mapping[str, str]) -> Self:
        """Adds to those that it has."""
        return replace(self, attributes={**self.attributes, **attributes})


def position(publish_time: int, message_id: str) -> bytes:
    """Bytes that sort by publish time, then by id (shorter first), in Python and in Postgres alike."""
    name = message_id.encode()
    return (publish_time << 16 | len(name)).to_bytes(10) + name


def time_of(position: bytes) -> int:
    return int.from_bytes(position[:8])


def digest(*parts: str) -> bytes:
    return blake2b(repr([part.encode() for part in parts]).encode(), digest_size=16).digest()


def key_of(pipeline: str, message_type: str, aggregation_id: str) -> bytes:
    """A hash of the id and then the type, so that one range of an index holds an id's keys of every type."""
    hasher = _pipeline_hasher(pipeline).copy()
    hasher.update(aggregation_id.encode())
    return hasher.digest() + message_type.encode()


@lru_cache(maxsize=1024)
def _pipeline_hasher(pipeline: str) -> blake2b:
    return blake2b(digest(pipeline), digest_size=KEY_PREFIX_BYTES)
