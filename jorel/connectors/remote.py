"""Calling a remote step. Its types are step.proto's, declared here so that installing needs no protoc."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, message_factory

from jorel.core.destination import PublishFailed, Refused
from jorel.core.envelope import Envelope
from jorel.core.message import Message
from jorel.core.steps.remote import Answer, Endpoint
from jorel.core.times import SECOND

METHOD = "/jorel.step.v1.Step/Transform"
MAX_RESPONSE_BYTES = 16_000_000
MAX_OUTPUTS = 10_000  # for one input, as with split

_OPTIONS = [
    ("grpc.max_receive_message_length", MAX_RESPONSE_BYTES),
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 2_000),
    ("grpc.service_config_disable_resolution", 1),
]
# Each message's fields, numbered from 1. A type in a list is repeated.
_MESSAGES: dict[str, dict[str, Any]] = {
    "Attribute": {"key": "string", "value": "string"},  # what a map is on the wire
    "Message": {
        "data": "bytes",
        "attributes": ["Attribute"],
        "ordering_key": "string",
        "id": "string",
        "publish_time_micros": "int64",
    },
    "TransformRequest": {"messages": ["Message"]},
    "Result": {"outputs": ["Message"], "error": "string"},
    "TransformResponse": {"results": ["Result"]},
}


def _classes() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="step.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        add = file.message_type.add(name=name).field.add
        for number, (field, kind) in enumerate(fields.items(), 1):
            if isinstance(kind, list):
                add(name=field, number=number, label="LABEL_REPEATED", type="TYPE_MESSAGE", type_name=kind[0])
            else:
                add(name=field, number=number, label="LABEL_OPTIONAL", type=f"TYPE_{kind.upper()}")
    return dict(message_factory.GetMessages([file]))


_CLASSES = _classes()
Request, Response = _CLASSES["TransformRequest"], _CLASSES["TransformResponse"]


@lru_cache(maxsize=256)
def _method(address: str, tls: bool) -> Any:
    target = f"dns:///{address}"
    if tls:
        channel = grpc.secure_channel(target, grpc.ssl_channel_credentials(), _OPTIONS)
    else:
        channel = grpc.insecure_channel(target, _OPTIONS)
    return channel.unary_unary(METHOD, Request.SerializeToString, Response.FromString)


def _call(endpoint: Endpoint, messages: Sequence[Envelope], ids: Sequence[str]) -> list[Answer]:
    request = Request()
    for message, its_id in zip(messages, ids, strict=True):
        request.messages.add(
            data=message.data,
            attributes=[{"key": key, "value": value} for key, value in message.attributes.items()],
            ordering_key=message.ordering_key,
            id=its_id,
            publish_time_micros=message.publish_time,
        )
    try:
        results = _method(endpoint.address, endpoint.tls)(request, timeout=endpoint.timeout / SECOND).results
    except grpc.RpcError as error:
        code, details = error.code(), error.details() or ""
        # The same status also means that the server is busy, which is no message's fault.
        too_large = code == grpc.StatusCode.RESOURCE_EXHAUSTED and "larger than max" in details
        kind = Refused if too_large or code == grpc.StatusCode.INVALID_ARGUMENT else PublishFailed
        raise kind(f"{endpoint.address}: {code.name}: {details[:500]}") from None
    if len(results) != len(messages):
        raise PublishFailed(f"{endpoint.address} returned {len(results)} results for {len(messages)} messages")
    return [_answer(result) for result in results]


def transform(endpoint: Endpoint, messages: Sequence[Envelope], ids: Sequence[str]) -> list[Answer]:
    """Blocks for one batch. A message that the server refuses is answered with the reason."""
    try:
        return _call(endpoint, messages, ids)
    except Refused as refusal:
        if not (half := len(messages) // 2):
            return [str(refusal)]
    return transform(endpoint, messages[:half], ids[:half]) + transform(endpoint, messages[half:], ids[half:])


def _answer(result: Any) -> Answer:
    if len(result.outputs) > MAX_OUTPUTS:
        return f"it returned {len(result.outputs):,} outputs, and the limit is {MAX_OUTPUTS:,}"
    return str(result.error) or [
        Message(output.data, {each.key: each.value for each in output.attributes}, output.ordering_key)
        for output in result.outputs
    ]
