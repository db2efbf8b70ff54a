"""Rate limits in memory: outputs that are due, and wait for their turn."""

import heapq
from collections.abc import Callable

from jorel.core.pipeline import Pipeline
from jorel.simulator.sent import Sent

_Limit = tuple[str, int]  # a route, and a rate group within it


class Throttle:
    def __init__(self, pipeline: Pipeline) -> None:
        self._rates = {route.name: route.rate for route in pipeline.routes if route.rate}
        self._lines: dict[_Limit, dict[int, Sent]] = {}  # the rows by their identity, in order
        self._next_sends: dict[_Limit, int] = {}
        self._turns: list[tuple[int, _Limit]] = []  # a heap, with one entry for each line

    @property
    def next_turn(self) -> int | None:
        return self._turns[0][0] if self._turns else None

    def remove(self, row: Sent) -> None:
        del self._lines[_limit_of(row)][id(row)]

    def let_through(self, due: list[Sent], now: int, goes_free: Callable[[Sent], bool]) -> list[Sent]:
        """Takes rows that have fallen due. Returns those that may go now, of these and of the earlier ones."""
        if not self._rates:
            return due
        going = []
        for row in due:
            if row.route not in self._rates or goes_free(row):
                going.append(row)
            else:
                if (limit := _limit_of(row)) not in self._lines:
                    heapq.heappush(self._turns, (self._next_sends.get(limit, now), limit))
                self._lines.setdefault(limit, {})[id(row)] = row
        while self._turns and self._turns[0][0] <= now:
            line = self._lines[limit := heapq.heappop(self._turns)[1]]
            if line:
                going.append(row := line.pop(next(iter(line))))
                row.at = now
                if not goes_free(row):
                    _, self._next_sends[limit] = self._rates[row.route].take(1, now, now)
            if line:
                heapq.heappush(self._turns, (self._next_sends.get(limit, now), limit))
            else:
                del self._lines[limit]
        return going


def _limit_of(row: Sent) -> _Limit:
    return row.route, row.envelope.rate_group or 0
