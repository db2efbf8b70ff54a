"""What production Pub/Sub refuses. Stated apart from `jorel.core.limits`, which is tested against it."""

import re
from typing import Any

from google.protobuf.any_pb2 import Any as Packed
from google.rpc import error_details_pb2, status_pb2

from jorel.connectors.pubsub.wire import Code

MAX_CALLS_A_CONNECTION = 100
MAX_BATCH = 1_000
MAX_BATCH_BYTES = 10_000_000
MAX_ACK_REQUEST_BYTES = 524_288
_NAME = re.compile(r"projects/[^/]+/(topics|subscriptions)/(?!goog)[A-Za-z][\w.~+%-]{2,254}", re.ASCII)


class Refusal(Exception):
    """Ends a call with this status."""

    def __init__(self, code: Any, reason: str = "", failed_ack_ids: dict[str, str] | None = None) -> None:
        super().__init__(reason)
        self.code, self.reason, self.failed_ack_ids = code, reason, failed_ack_ids

    def trailer(self) -> tuple[tuple[str, bytes], ...]:
        if not self.failed_ack_ids:
            return ()
        detail = Packed()
        detail.Pack(
            error_details_pb2.ErrorInfo(
                reason="EXACTLY_ONCE_ACKID_FAILURE", domain="pubsub.googleapis.com", metadata=self.failed_ack_ids
            )
        )
        status = status_pb2.Status(code=self.code.value[0], message=self.reason, details=[detail])
        return (("grpc-status-details-bin", status.SerializeToString()),)


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Refusal(Code.INVALID_ARGUMENT, reason)


def check_name(name: str, kind: str) -> None:
    match = _NAME.fullmatch(name)
    require(match and match[1] == kind, f"Invalid [{kind}] name: (name={name[:300]})")


def check_publish(request: Any) -> None:
    count, size = len(request.messages), request.ByteSize()
    require(0 < count <= MAX_BATCH, f"A publish request holds 1 to {MAX_BATCH} messages, not {count}.")
    require(size <= MAX_BATCH_BYTES, f"Request payload size exceeds the limit: {MAX_BATCH_BYTES} bytes.")
    ordering_key = request.messages[0].ordering_key
    require(len(ordering_key.encode()) <= 1024, "An ordering key is longer than 1024 bytes.")
    for message in request.messages:
        if message.ordering_key != ordering_key:
            raise Refusal(Code.FAILED_PRECONDITION, "All messages of a publish request must have one ordering key.")
        if flaw := _flaw(message):
            raise Refusal(Code.INVALID_ARGUMENT, flaw)


def _flaw(message: Any) -> str | None:
    attributes = message.attributes
    if not attributes and not message.data:
        return "A message must contain either non-empty data, or at least one attribute."
    if len(attributes) > 100:
        return "A message has more than 100 attributes."
    for name in attributes:
        if not name or (name[:4].lower() == "goog" and name not in ("googclient_traceparent", "googclient_tracestate")):
            return f"The attribute key {name[:40]!r} is not valid: it is empty or begins with 'goog'."
        if len(name.encode()) > 256 or len(attributes[name].encode()) > 1024:
            return f"The attribute {name[:40]!r} has a key over 256 bytes or a value over 1024."
    return None


def check_ack_request(request: Any) -> None:
    size = request.ByteSize()
    require(size <= MAX_ACK_REQUEST_BYTES, f"Request payload size exceeds the limit: {MAX_ACK_REQUEST_BYTES} bytes.")


def check_deadline(seconds: int, least: int = 10) -> None:
    require(least <= seconds <= 600, f"An ack deadline is {least} to 600 seconds, not {seconds}.")


def check_later_stream_request(request: Any) -> None:
    repeated = request.subscription or request.max_outstanding_messages or request.max_outstanding_bytes
    require(not repeated, "The subscription and flow control may be set only in a stream's first request.")
