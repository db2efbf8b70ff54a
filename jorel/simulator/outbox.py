"""The outbox in memory."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import groupby
from operator import attrgetter

from msgspec.structs import replace

from jorel.core.effects import Effects
from jorel.core.outputs import Revision, WaitingOutput, as_waiting
from jorel.simulator.sent import Sent
from jorel.simulator.throttle import Throttle

STALE_ALLOWED = 1_000  # entries in a heap that stand for nothing any more, beyond as many as do

_due, _position = attrgetter("due"), attrgetter("envelope.position")


class Outbox:
    def __init__(self, throttle: Throttle) -> None:
        self._throttle = throttle
        # Rows are kept by their identity, in the order in which they came.
        self._by_due: dict[int, dict[int, Sent]] = {}
        self._by_name: dict[bytes | int, dict[int, Sent]] = defaultdict(dict)  # by key, and by series
        self._dues: list[int] = []  # a heap, whose stale entries are skipped when they come up

    @property
    def next_due(self) -> int | None:
        due, turn = self._first_due(), self._throttle.next_turn
        return turn if due is None or (turn is not None and turn < due) else due

    def add(self, effects: Effects, now: int) -> None:
        for (route, destination), messages in effects.sends.items():
            for due, run in groupby(messages, _due):
                at = max(due, now)
                self._put(due, [Sent(at, route, destination, message) for message in run])

    def waiting(self, names: Iterable[bytes | int]) -> list[WaitingOutput]:
        """The rows that have one of these keys or series."""
        rows = [row for name in names if name in self._by_name for row in self._by_name[name].values()]
        return [as_waiting(row.envelope, row.route, row.destination, row) for row in rows]

    def revise(self, revision: Revision, now: int) -> None:
        for output in [*revision.removed, *(output for output, _ in revision.hastened)]:
            if not self._by_due.get(output.due, {}).pop(id(output.row), None):
                self._throttle.remove(output.row)
            elif not self._by_due[output.due]:
                del self._by_due[output.due]
            self._unname([output.row])
        for output, due in revision.hastened:
            self._put(due, [replace(output.row, at=max(due, now), envelope=replace(output.row.envelope, due=due))])
        # Otherwise a timer that is set again and again would grow the heap until its first time came.
        if len(self._dues) > 2 * len(self._by_due) + STALE_ALLOWED:
            self._dues = sorted(self._by_due)

    def take_due(self, now: int, goes_free: Callable[[Sent], bool]) -> list[Sent]:
        """In order of due time, and then of position. What `goes_free` is no publish, and has no rate limit."""
        rows: list[Sent] = []
        while (due := self._first_due()) is not None and due <= now:
            rows += sorted(self._by_due.pop(due).values(), key=_position)
        rows = self._throttle.let_through(rows, now, goes_free)
        if self._by_name:
            self._unname(rows)
        return rows

    def _first_due(self) -> int | None:
        while self._dues and self._dues[0] not in self._by_due:
            heapq.heappop(self._dues)
        return self._dues[0] if self._dues else None

    def _put(self, due: int, rows: list[Sent]) -> None:
        if due not in self._by_due:
            self._by_due[due] = {}
            heapq.heappush(self._dues, due)
        at_due = self._by_due[due]
        for row in rows:
            at_due[identity := id(row)] = row
            if row.envelope.key:
                self._by_name[row.envelope.key][identity] = row
            if row.envelope.series:
                self._by_name[row.envelope.series][identity] = row

    def _unname(self, rows: list[Sent]) -> None:
        for row in rows:
            for name in (row.envelope.key, row.envelope.series):
                if name:
                    named = self._by_name[name]
                    del named[id(row)]
                    if not named:
                        del self._by_name[name]
