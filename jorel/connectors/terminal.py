"""The sink that prints each message as a line of JSON."""

import asyncio
import json
import sys
from collections.abc import Sequence

from jorel.connectors.contracts import Pace
from jorel.core.destination import Destination, DestinationFailed
from jorel.core.envelope import Envelope
from jorel.core.json_form import content
from jorel.threads import in_thread


class Terminal:
    """All terminal sinks share one, so that their lines do not mix."""

    pace = Pace(messages=100, calls=1)

    def __init__(self) -> None:
        self._lock = asyncio.Lock()

    async def publish(self, destination: Destination, messages: Sequence[Envelope]) -> None:
        async with self._lock:
            try:
                await in_thread(lambda: _print(messages))  # a pipe that nobody reads must stop only this sink
            except OSError as error:
                raise DestinationFailed(f"cannot write to standard output: {error.strerror}") from None

    async def aclose(self) -> None:
        """Standard output stays open."""


def _print(messages: Sequence[Envelope]) -> None:
    # Not through sys.stdout, whose lock a blocked write would hold while the interpreter exits.
    with open(sys.stdout.fileno(), "wb", closefd=False) as output:
        output.write("".join(f"{_line(message)}\n" for message in messages).encode())


def _line(message: Envelope) -> str:
    text = json.dumps(content(message.opened()), ensure_ascii=False)
    # JSON allows C1 controls and bidi marks as they are, and terminals obey them.
    return text if text.isprintable() else "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in text)
