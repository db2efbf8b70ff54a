from dataclasses import dataclass
from zlib import crc32

from jorel.core.envelope import Envelope, hashed_number, id_of
from jorel.core.steps.base import Step, StepContext
from jorel.core.steps.delay import moved


@dataclass
class Spread(Step):
    """Adds to each message's due time its own share of a span."""

    span: int

    def run(self, batch: list[Envelope], context: StepContext) -> list[Envelope]:
        return [moved(message, message.due + share_of(self.span, message)) for message in batch]


def share_of(span: int, message: Envelope, salt: bytes = b"") -> int:
    """From zero to just under the span, evenly, and the same for a redelivery.

    The publish time has no say, since it can drift. The body has, since the elements of a split share their id.
    """
    return hashed_number(salt + crc32(message.data).to_bytes(4) + id_of(message.position)) % span
