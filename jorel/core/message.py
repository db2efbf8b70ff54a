"""A message as users see it, in plugins and in the library, and the attributes that speak to Jor-El."""

from collections.abc import Mapping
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
REPEAT = "jorel-repeat"
TIMEZONE = "jorel-timezone"
TICK = "jorel-tick"
COUNT = "jorel-count"


class Message(Struct, gc=False):
    data: bytes
    attributes: dict[str, str] = {}
    ordering_key: str = ""
    publish_time: int = 0  # microseconds since the Unix epoch
    message_id: str = ""

    def json(self) -> Any:
        return as_value(self.data.removeprefix(BOM))

    def with_data(self, data: bytes) -> Self:
        return replace(self, data=data)

    def with_json(self, value: Any) -> Self:
        return replace(self, data=json.encode(value))

    def with_attributes(self, attributes: Mapping[str, str]) -> Self:
        """Adds to those that it has."""
        return replace(self, attributes={**self.attributes, **attributes})
