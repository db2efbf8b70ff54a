"""What each transaction did, written with it: its changes to the tallies, and the history of keyed messages.

Counting millions of rows is too slow for a status page, and a shared counter would make transactions queue. So each
transaction appends one row of changes, and housekeeping adds those up.

Sending must not need room on a disk that is full. A replica then keeps its changes in memory, and records no history.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence
from enum import StrEnum
from itertools import batched
from typing import NamedTuple

from jorel.core.effects import Effects
from jorel.core.times import MILLISECOND, MINUTE
from jorel.store import history
from jorel.store.db.codec import Damaged, decoder, encode
from jorel.store.db.connections import Transaction

TOTAL = 0  # the minute under which gauges stand, and counts that are too old to keep by the minute
LATENESS_BOUNDS_MS = (1, 2, 5, 10, 25, 50, 100, 250, 500, 1_000, 2_500, 5_000, 15_000, 60_000, 300_000, 3_600_000)
_CHANGES_A_ROW = 5_000  # since a row is added up whole


class Gauge(StrEnum):
    """Tallies that go up and down. The others are named for an outcome or by `lateness_name`, and go by the minute."""

    WAITING = "waiting"  # rows in the outbox
    DUE = "due"  # the same rows, under the minute in which each is due
    LIMITED = "limited"  # those of them that are parked for their value's rate limit, under the same minutes
    WINDOWS = "windows"
    MEMBERS = "members"
    DEAD_LETTERS = "dead-letters"


class Tally(NamedTuple):
    pipeline: str
    route: str
    name: str
    minute: int  # since the Unix epoch


_decode_changes = decoder(list[tuple[Tally, int]])


def lateness_name(bound_ms: int | None) -> str:
    """Outputs that were at most this late, and later than the bound before. None is for the rest."""
    return f"late-{bound_ms or 'more'}"


class Stats:
    """Gathers one pipeline's changes to the tallies, until its effects are recorded or the transaction ends."""

    def __init__(self, tx: Transaction, pipeline: str) -> None:
        self._tx, self._pipeline = tx, pipeline
        self._changes: Counter[Tally] = Counter()
        tx.before_commit.append(self.write)

    @classmethod
    def of(cls, tx: Transaction, pipeline: str) -> Stats:
        if not (stats := tx.remembered.get((cls, pipeline))):
            stats = tx.remembered[cls, pipeline] = cls(tx, pipeline)
        return stats

    def count(self, route: str, name: str, change: int, minute: int = TOTAL) -> None:
        self._changes[Tally(self._pipeline, route, name, minute)] += change

    def count_waiting(self, route: str, dues: Sequence[int], sign: int) -> None:
        """Rows with these due times came into the outbox (1) or left it (-1)."""
        self.count(route, Gauge.WAITING, sign * len(dues))
        self._count_by_minute(route, Gauge.DUE, dues, sign)

    def count_limited(self, route: str, dues: Sequence[int], sign: int) -> None:
        """Rows with these due times were parked (1), or are so no longer (-1)."""
        self._count_by_minute(route, Gauge.LIMITED, dues, sign)

    def _count_by_minute(self, route: str, name: Gauge, dues: Sequence[int], sign: int) -> None:
        for minute, count in Counter([due // MINUTE for due in dues]).items():
            self.count(route, name, sign * count, minute)

    def count_lateness(self, route: str, in_order: Sequence[int]) -> None:
        counted = 0
        for bound in (*LATENESS_BOUNDS_MS, None):
            within = bisect_right(in_order, bound * MILLISECOND) if bound else len(in_order)
            if within > counted:
                self.count(route, lateness_name(bound), within - counted, self._tx.now // MINUTE)
            if (counted := within) == len(in_order):
                break

    def record(self, effects: Effects) -> None:
        for (outcome, route, _), counted in effects.outcomes.items():
            self.count(route, outcome, len(counted), self._tx.now // MINUTE)
        for route, change in effects.windows_added.items():
            self.count(route, Gauge.WINDOWS, change)
        for route, change in effects.members_added.items():
            self.count(route, Gauge.MEMBERS, change)
        if self._tx.put_off is None:
            history.add(self._tx, self._pipeline, effects)
        self.write()

    def write(self) -> None:
        changes, self._changes = self._changes, Counter()
        if (put_off := self._tx.put_off) is None:
            write_changes(self._tx, changes)
        else:
            self._tx.after_commit.append(lambda: put_off.update(changes))


def write_changes(tx: Transaction, counted: Counter[Tally]) -> None:
    changes = [(tally, change) for tally, change in counted.items() if change]
    for row in batched(changes, _CHANGES_A_ROW, strict=False):
        tx.write("INSERT INTO tally_changes (changes) VALUES (%s)", encode(row))


def added_up(rows: Iterable[bytes]) -> tuple[Counter[Tally], list[Damaged]]:
    """The sum of rows of tally_changes, and the rows that it leaves out."""
    damaged = []
    total: Counter[Tally] = Counter()
    for row in rows:
        if isinstance(changes := _decode_changes(row), Damaged):
            damaged.append(changes)
        else:
            for tally, change in changes:
                total[tally] += change
    return total, damaged


async def read(tx: Transaction, first: int, last: int, summed_before: int = TOTAL) -> Counter[Tally]:
    """The tallies of these minutes, where those before `summed_before` stand together under TOTAL.

    It is one statement, so that changes which are being added up meanwhile count exactly once.
    """
    rows = await tx.rows(
        f"""
        SELECT NULL::bytea, sum(count)::bigint, pipeline, route, name,
            CASE WHEN minute < %s THEN {TOTAL} ELSE minute END
        FROM tallies WHERE minute BETWEEN %s AND %s GROUP BY 3, 4, 5, 6
        UNION ALL SELECT changes, NULL, NULL, NULL, NULL, NULL FROM tally_changes WHERE id > 0
        """,
        summed_before,
        first,
        last,
    )

    def add() -> Counter[Tally]:
        total = Counter({Tally(*tally): count for changes, count, *tally in rows if changes is None})
        pending, _ = added_up(changes for changes, *_ in rows if changes)
        for tally, change in pending.items():
            if first <= tally.minute <= last:
                total[tally._replace(minute=TOTAL) if tally.minute < summed_before else tally] += change
        return total

    return await tx.meanwhile(add)


async def gauge(tx: Transaction, name: Gauge, pipelines: list[str], route: str | None = None) -> int:
    return sum(
        count
        for tally, count in (await read(tx, TOTAL, TOTAL)).items()
        if tally.name == name and tally.pipeline in pipelines and route in (None, tally.route)
    )
