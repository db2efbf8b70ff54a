"""Pub/Sub's raw protobuf types, and a channel to it."""

import os
from typing import Any, TypeAlias
from urllib.parse import quote

import grpc
from google.auth.exceptions import GoogleAuthError
from google.pubsub_v1 import types
from google.pubsub_v1.services.publisher.transports import PublisherGrpcAsyncIOTransport

from jorel.errors import JorelError

PublishRequest = types.PublishRequest.pb()
StreamingPullRequest = types.StreamingPullRequest.pb()
StreamingPullResponse = types.StreamingPullResponse.pb()
AcknowledgeRequest = types.AcknowledgeRequest.pb()
ModifyAckDeadlineRequest = types.ModifyAckDeadlineRequest.pb()

Channel = Any
Code = grpc.StatusCode
RpcError: TypeAlias = grpc.aio.AioRpcError

_OPTIONS = [
    ("grpc.max_send_message_length", -1),
    ("grpc.max_receive_message_length", -1),
    ("grpc.max_metadata_size", 4 << 20),  # a failed exactly-once ack lists each id in its trailer
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 2_000),
    ("grpc.use_local_subchannel_pool", 1),  # a connection a channel, so that acks never queue behind publishes
]


def open_channel(emulator_host: str | None = None) -> Channel:
    """A channel to the given emulator, to `PUBSUB_EMULATOR_HOST`, or else to Google with the default credentials."""
    if host := emulator_host or os.environ.get("PUBSUB_EMULATOR_HOST"):
        return grpc.aio.insecure_channel(host, options=_OPTIONS)
    try:
        return PublisherGrpcAsyncIOTransport.create_channel("pubsub.googleapis.com:443", options=_OPTIONS)
    except GoogleAuthError as error:
        raise JorelError(
            "no usable Google credentials: set GOOGLE_APPLICATION_CREDENTIALS to a key file, "
            f"or PUBSUB_EMULATOR_HOST to an emulator ({error.args[0]})"
        ) from None


def routing_header(field: str, resource: str) -> tuple[tuple[str, str]]:
    """Google's front end picks the region by this header."""
    return (("x-goog-request-params", f"{field}={quote(resource)}"),)


def describe(error: RpcError) -> str:
    return f"{error.code().name}: {error.details()}"
