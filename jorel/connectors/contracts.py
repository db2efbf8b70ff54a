"""The two contracts that Pub/Sub and every other connector keep: one for input, and one for output."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from jorel.core.destination import Destination
from jorel.core.envelope import Envelope
from jorel.core.limits import MAX_REQUEST_MESSAGES
from jorel.core.receipts import Origin


class Batch(Protocol):
    messages: list[Envelope]


class Source(Protocol):
    """Delivers each message until it is acked. One that comes again has the same id."""

    origin: Origin

    async def run(self) -> None:
        """Runs until it is closed and all that it delivered is acked. Raises JorelError for a wrong setting."""

    async def take(self) -> Batch | None:
        """The next batch, or None once it is closed or has ended."""

    def ack(self, batch: Any) -> None:
        """The batch's effects are committed."""

    def close(self) -> None: ...

    @property
    def is_open(self) -> bool:
        """Whether messages can arrive."""

    @property
    def is_reading(self) -> bool:
        """Whether it is open, and nothing keeps it from delivering what is published now."""


class Pace(NamedTuple):
    """How a destination takes messages. A failed call is repeated whole, so one that is not atomic should be small."""

    messages: int = MAX_REQUEST_MESSAGES  # in one call
    calls: int = 200  # at once, on one replica
    mixes_ordering_keys: bool = False  # whether one call may hold several


class Sender(Protocol):
    pace: Pace

    async def publish(self, destination: Destination, messages: Sequence[Envelope]) -> None:
        """Returns once all have landed, in order. It tries once, and raises PublishFailed."""
