"""A message as a JSON object: what `jorel try` and the sources read, and what the terminal sink prints."""

from base64 import b64decode, b64encode
from difflib import get_close_matches
from typing import Any

from msgspec import Raw

from jorel.core.expressions.body import as_object, checked_json
from jorel.core.expressions.editor import as_text
from jorel.core.failure import StepFailed
from jorel.core.json_text import BOM, well_formed
from jorel.core.limits import flaw
from jorel.core.message import Message

KEYS = ["data", "data-base64", "attributes", "ordering-key"]


def read_message(text: bytes, attributes: dict[str, str]) -> Message:
    """`attributes` are defaults for its own. Raises ValueError with the reason."""
    text = text.removeprefix(BOM).strip()
    return message_of(as_message_fields(text, fields_of(text), KEYS), attributes)


def fields_of(text: bytes) -> dict[str, Raw]:
    try:
        checked_json(text)
    except StepFailed as failure:
        raise ValueError(failure.reason.replace("the body", "it", 1)) from None
    given = as_object(text) if text.startswith(b"{") else {}
    return {name.replace("_", "-").replace("orderingKey", "ordering-key"): value for name, value in given.items()}


def as_message_fields(text: bytes, fields: dict[str, Raw], valid: list[str]) -> dict[str, Raw]:
    """JSON that has none of a message's keys is a body."""
    if fields.keys().isdisjoint(["data", "data-base64", "attributes"]):
        return {"data": Raw(text)}
    if (unknown := next((name[:60] for name in fields if name not in valid), None)) is not None:
        near = get_close_matches(unknown.lower(), valid, 1, 0.5)
        hint = f"did you mean {near[0]!r}?" if near else f"it can be {', '.join(valid)}"
        raise ValueError(f'unknown key {unknown!r}: {hint} (a body goes under "data")')
    return fields


def message_of(fields: dict[str, Raw], attributes: dict[str, str]) -> Message:
    data = as_text(fields.get("data", "")).encode()
    if "data-base64" in fields:
        try:
            data = b64decode(as_text(fields["data-base64"]), validate=True)
        except ValueError:
            raise ValueError("data-base64 is not base64") from None
    try:
        own = as_object(fields.get("attributes", b"{}"))
    except ValueError:
        raise ValueError('attributes must be an object, such as {"delay": "5m"}') from None
    attributes = attributes | {well_formed(name): as_text(value) for name, value in own.items()}
    message = Message(data, attributes, as_text(fields.get("ordering-key", "")))
    if reason := flaw(message):
        raise ValueError(f"Pub/Sub would refuse this message: {reason}")
    return message


def content(message: Message) -> dict[str, Any]:
    try:
        body = {"data": message.data.decode()}
    except UnicodeDecodeError:
        body = {"data-base64": b64encode(message.data).decode()}
    return {**body, "attributes": message.attributes, "ordering-key": message.ordering_key}
