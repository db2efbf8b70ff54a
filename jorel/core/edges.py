"""The two contracts at a pipeline's edges. Pub/Sub implements them, and so does every other source and sink."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from jorel.core.limits import MAX_REQUEST_MESSAGES
from jorel.core.message import Message

# What an output's destination starts with, when it is not a topic's path.
PIPELINE = "pipeline:"
SINK = "sink:"
REMOTE = "remote:"  # a remote step's inputs, which have yet to run the rest of their route


class Batch(Protocol):
    messages: list[Message]


class Source(Protocol):
    """Delivers each message until it is acked. One that comes again must have the same id and publish time."""

    name: str  # what its message ids are unique within

    async def run(self) -> None:
        """Runs until it is closed and all that it delivered is acked. Raises JorelError for a wrong setting."""

    async def take(self) -> Batch | None:
        """The next batch, or None once it is closed or has ended. Two calls may wait at once."""

    def ack(self, batch: Any) -> None:
        """The batch's effects are committed."""

    def close(self) -> None: ...

    @property
    def is_open(self) -> bool:
        """Whether messages can arrive."""

    @property
    def keeping_up(self) -> bool:
        """Whether it has been open for a while, and nothing that it delivered has waited long for its ack."""


class PublishFailed(Exception):
    """The messages may or may not have landed, and another try may work."""


class Refused(PublishFailed):
    """The destination will never take some message of the batch. It need not say which."""


class Pace(NamedTuple):
    """How a sink takes messages. A call that fails is repeated whole, so one that is not atomic should be small."""

    messages: int = MAX_REQUEST_MESSAGES  # in one call
    calls: int = 200  # at once


class Sink(Protocol):
    pace: Pace

    async def publish(self, destination: str, messages: Sequence[Message]) -> None:
        """Returns once all have landed, in order. It tries once, since retries are the outbox's job."""
