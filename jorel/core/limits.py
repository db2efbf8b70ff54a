"""What Pub/Sub accepts. Legal input can be illegal output, so outputs are checked before they are stored."""

from collections.abc import Iterable, Iterator

from jorel.core.envelope import Envelope
from jorel.core.message import Message

MAX_REQUEST_BYTES = 10_000_000
MAX_REQUEST_MESSAGES = 1_000
MAX_ATTRIBUTES = 100
MAX_NAME_BYTES = 256
MAX_VALUE_BYTES = 1_024
TRACE_PARENT = "googclient_traceparent"
TRACE_STATE = "googclient_tracestate"

# A request also holds the topic's path, and each output gains a jorel-id.
MAX_MESSAGE_BYTES = MAX_REQUEST_BYTES - 400
# No attributes can take a body of this size past the limit.
SAFE_BODY_BYTES = MAX_MESSAGE_BYTES - (MAX_ATTRIBUTES + 1) * (MAX_NAME_BYTES + MAX_VALUE_BYTES + 9)


def is_googles(name: str) -> bool:
    return name[:4].lower() == "goog" and name not in (TRACE_PARENT, TRACE_STATE)


def shortened(text: str) -> str:
    """As much of it as an attribute's value holds, cut between characters."""
    return text.encode(errors="replace")[:MAX_VALUE_BYTES].decode(errors="ignore")


def attribute_flaw(name: str, value: str) -> str | None:
    if not name:
        return "an attribute has an empty name"
    if is_googles(name):
        return f"the attribute name {name[:40]!r} starts with goog, which Pub/Sub reserves"
    if len(name.encode()) > MAX_NAME_BYTES:
        return f"the attribute name {name[:40]!r} is over Pub/Sub's {MAX_NAME_BYTES} bytes"
    if len(value.encode()) > MAX_VALUE_BYTES:
        return f"the attribute {name[:40]!r} is over Pub/Sub's {MAX_VALUE_BYTES:,} bytes"
    return None


def flaw(message: Message | Envelope) -> str | None:
    """Why Pub/Sub would refuse the message, if it would."""
    if len(message.attributes) > MAX_ATTRIBUTES:
        return f"it has {len(message.attributes)} attributes, and Pub/Sub allows {MAX_ATTRIBUTES}"
    if len(message.ordering_key.encode()) > MAX_VALUE_BYTES:
        return f"its ordering key is over Pub/Sub's {MAX_VALUE_BYTES:,} bytes"
    if len(message.data) > SAFE_BODY_BYTES and (size := wire_size(message)) > MAX_MESSAGE_BYTES:
        return f"it is {size:,} bytes, and only {MAX_MESSAGE_BYTES:,} fit in a Pub/Sub request"
    return next(filter(None, map(attribute_flaw, message.attributes, message.attributes.values(), strict=True)), None)


def wire_size(message: Message | Envelope) -> int:
    """At least the bytes that the message takes in a request."""
    attributes = message.attributes
    text = "".join([*attributes, *attributes.values(), message.ordering_key])
    return len(message.data) + len(text.encode()) + 9 * len(attributes) + 13


def requests(messages: Iterable[Message]) -> Iterator[list[Message]]:
    """Cuts messages into runs that each fit one publish request, which may hold only one ordering key."""
    run: list[Message] = []
    room = MAX_MESSAGE_BYTES
    for message in messages:
        size = wire_size(message)
        if run and (size > room or len(run) == MAX_REQUEST_MESSAGES or message.ordering_key != run[0].ordering_key):
            yield run
            run, room = [], MAX_MESSAGE_BYTES
        run.append(message)
        room -= size
    if run:
        yield run
