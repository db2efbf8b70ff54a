from datetime import datetime

from msgspec import Struct

from jorel.core.destination import Destination
from jorel.core.envelope import Envelope
from jorel.core.message import Message
from jorel.core.times import to_datetime


class Sent(Struct, gc=False):
    """An output, and when it goes out."""

    at: int
    route: str
    destination: Destination
    envelope: Envelope

    @property
    def message(self) -> Message:
        return self.envelope.opened()

    @property
    def topic(self) -> str:
        return str(self.destination)

    @property
    def time(self) -> datetime:
        return to_datetime(self.at)
