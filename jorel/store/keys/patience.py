"""How long a turn keeps its keys locked for its steps. A plugin can block, and other routes' keys share the turn."""

import asyncio
import time
from collections.abc import Callable

from jorel.core.steps.base import StepContext
from jorel.store.db.connections import Transaction

_FIRST_SECONDS = 1.5
_LONG_SECONDS = 1.0
_REST_SECONDS = 0.5
_MOST_GROWTH = 4
_REMEMBERED_SECONDS = 600


class TurnGivenUp(Exception):
    """Its steps took too long. They go on in their thread, and what they make is not used."""


class Patience:
    def __init__(self) -> None:
        self.busy: set[str] = set()  # routes whose due keys are put off, so that the others go first
        self._seconds, self._until = _FIRST_SECONDS, 0.0

    async def run(self, tx: Transaction, work: Callable[[], None], context: StepContext) -> None:
        started, loop = time.monotonic(), asyncio.get_running_loop()
        seconds = self._seconds if started < self._until else _FIRST_SECONDS
        ended = loop.create_future()

        def watched() -> None:
            try:
                work()
            finally:
                loop.call_soon_threadsafe(ended.set_result, None)

        def try_again(_: object) -> None:
            """Steps that are only slow get longer next time, so that they finish in the end."""
            now = time.monotonic()
            self.busy.discard(route)
            self._seconds, self._until = min(2 * (now - started), _MOST_GROWTH * seconds), now + _REMEMBERED_SECONDS

        try:
            async with asyncio.timeout(seconds):
                await tx.meanwhile(watched)
        except TimeoutError:
            self.busy.add(route := context.route)
            ended.add_done_callback(try_again)
            raise TurnGivenUp(route) from None
        if time.monotonic() - started > _LONG_SECONDS:  # or other routes would wait behind all of its backlog
            self.busy.add(context.route)
            loop.call_later(_REST_SECONDS, self.busy.discard, context.route)
