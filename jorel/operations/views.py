"""What all answers share, and how a stored message is shown."""

from base64 import b64encode
from datetime import datetime
from typing import Any

from pydantic import BaseModel, ConfigDict

from jorel.core.envelope import Envelope
from jorel.core.times import to_datetime


class View(BaseModel):
    """An answer, to the CLI or over HTTP."""

    model_config = ConfigDict(use_attribute_docstrings=True, defer_build=True)


class Count(View):
    count: int
    as_of: str
    """Pass this to the action, and it leaves whatever came after the count."""


class KeyedView(View):
    key_id: str | None
    """The `id` by which a trace, cancel or flush reaches it. None if it has no key."""
    message_type: str | None
    """The `type` that goes with that id. A step may have given the attribute another value."""


class MessageView(KeyedView):
    message_id: str
    publish_time: datetime
    attributes: dict[str, str]
    ordering_key: str
    size: int
    data: str | None = None
    """The body as text, with an escape for each byte that is not UTF-8."""
    data_base64: str | None = None
    """The exact body."""


def view(message: Envelope, *, with_body: bool) -> dict[str, object]:
    return {
        "message_id": message.message_id,
        "publish_time": to_datetime(message.publish_time),
        "attributes": message.attributes,
        "ordering_key": message.ordering_key,
        "size": len(message.data),
        **body_of(message, with_body),
    }


def body_of(message: Envelope, is_wanted: bool) -> dict[str, Any]:
    if not is_wanted:
        return {}
    return {"data": message.data.decode(errors="backslashreplace"), "data_base64": b64encode(message.data).decode()}
