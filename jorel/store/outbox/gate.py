"""The part of a claim that keeps each value of `rate-limit-by` to its route's limit.

The due rows of a route's lanes take turns with the first rows of the queues whose time has come. A row uses allowance
only when it is leased, so a cancel leaves no hole and an outage saves nothing up. One that gets no turn is parked, and
no claim reads it again until its queue wakes. Once a route has no such limit, its queues empty through the same steps.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from jorel.core.rate import Asker, Rate, Turn, take_turns
from jorel.core.times import SECOND
from jorel.store.db.connections import Transaction
from jorel.store.outbox import parking, queues
from jorel.store.outbox.due import DueRow, Search
from jorel.store.outbox.lanes import Lane, LaneKind
from jorel.store.outbox.parking import Locked, Move
from jorel.store.outbox.queues import Heads
from jorel.store.outbox.sort_keys import (
    FIRST_PARKED,
    FOLLOWING,
    QUEUED,
    TIME_BYTES,
    sort_key_before,
    time_in,
)
from jorel.store.stats import Stats

_EXPIRY_STEP = SECOND  # so that a queue does not wake for each row that expires


@dataclass(slots=True, eq=False)
class Gated:
    """One lane's way through the gate."""

    search: Search
    rows: int  # the most that its lease may hold
    first_wake: int | None
    expires_after: int | None
    has_expired: Callable[[DueRow], bool]
    heads: Heads = field(default_factory=lambda: Heads({}, [], set()))
    passing: list[DueRow] = field(default_factory=list)
    # By sort key, the rows to queue with their values, to put behind a leader, and to put back in the lane.
    queued: dict[bytes, int] = field(default_factory=dict)
    following: set[bytes] = field(default_factory=set)
    put_back: list[bytes] = field(default_factory=list)
    parked: int = 0  # how many it took out of the lane
    leaves_rows: bool = False  # whether some that it looked at are still in the lane
    is_stuck: bool = False  # whether a lock or the watermark held one back

    @property
    def lane(self) -> Lane:
        return self.search.lane

    @property
    def is_ordered(self) -> bool:
        return self.lane.kind is LaneKind.ORDERED

    @property
    def candidates(self) -> list[DueRow]:
        """In an ordered lane the search has read the heads' groups from their start."""
        return self.search.found if self.is_ordered else self.heads.rows + self.search.found


class Gate:
    """For the lanes of one route. The transaction has locked them, and the route too if it has a `rate`."""

    def __init__(self, tx: Transaction, rate: Rate | None) -> None:
        self.lanes: list[Gated] = []
        self._tx, self._rate = tx, rate
        self._next_sends: dict[int, int] = {}
        self._unread: dict[int, int] = {}  # by value, the due time of the first queued row that is no candidate
        self._locked: dict[bytes, Locked] = {}
        self._stuck: set[bytes] = set()  # rows that cannot be moved now

    async def wake(self) -> None:
        """Comes before the search."""
        tx = self._tx
        for each in self.lanes:
            if each.first_wake is not None and each.first_wake <= tx.now:
                rows = max(1, each.rows // 2)  # the rest of a lease is for values that have no backlog
                expired = tx.now - each.expires_after if each.expires_after else 0
                each.heads = await queues.heads(
                    tx, each.search, rows, self._rate.burst if self._rate else rows, expired
                )
                each.search.woken = [row.group for row in each.heads.rows if row.group not in each.heads.busy]

    async def choose(self) -> None:
        """Comes after the search. Says which rows are `passing`, and locks those that may have to move."""
        await self._read_values()
        while wanted := [row for row in self._take_turns() if row[1] not in self._locked and row[1] not in self._stuck]:
            self._locked |= await parking.lock(self._tx, wanted)
            if not (stuck := {sort_key for _, sort_key in wanted if sort_key not in self._locked}):
                break
            self._stuck |= stuck

    async def finish(self, leased: Mapping[Lane, Sequence[DueRow]]) -> None:
        """Takes those of the passing rows that are leased. They get their new sort keys."""
        tx, first = self._tx, self.lanes[0].lane
        used = Counter(row.rate_group for each in self.lanes for row in leased[each.lane] if not each.has_expired(row))
        after = {group: self._take(group, count)[1] for group, count in used.items()}
        if self._rate and after:
            queues.save_next_sends(tx, first, after)
        asked = []
        for each in self.lanes:
            rows = leased[each.lane]
            self._park(each, rows)
            released = self._release(each, rows)
            moved = parking.move(tx, each.lane, released, tells_where=True) if released else None
            changes_queues = self._set_wakes(each, after, any(map(each.has_expired, rows)))
            asked.append((each, moved, queues.ask_first_wake(tx, each.lane) if changes_queues else None))
        Stats.of(tx, first.pipeline).write()  # now, since a claim may commit in two parts
        for each, moved, first_wake in asked:
            addresses: dict[bytes, bytes] = dict(await tx.answer(moved)) if moved else {}
            for row in leased[each.lane]:
                row.address = addresses.get(row.sort_key, row.address)
            if first_wake:
                each.first_wake = next((wake for (wake,) in await tx.answer(first_wake)), None)

    async def _read_values(self) -> None:
        tx = self._tx
        groups = {row.rate_group for each in self.lanes for row in each.candidates}
        groups.update(*[each.heads.wakes for each in self.lanes])
        if not groups:
            return
        next_sends = queues.ask_next_sends(tx, self.lanes[0].lane, groups) if self._rate else None
        unread = [
            queues.ask_first_unread(tx, each.lane, dict.fromkeys(groups, 0) | Counter(_groups_of(each.heads.rows)))
            for each in self.lanes
            if each.first_wake is not None
        ]
        self._next_sends = dict(await tx.answer(next_sends)) if next_sends else dict.fromkeys(groups, 0)
        for asked in unread:
            for group, due in await tx.answer(asked):
                if due is not None and due <= self._unread.get(group, due):
                    self._unread[group] = due

    def _take(self, group: int, wanted: int) -> tuple[int, int]:
        now = self._tx.now
        return self._rate.take(wanted, self._next_sends[group], now) if self._rate else (wanted, now)

    def _take_turns(self) -> list[tuple[Lane, bytes]]:
        """Returns the rows that this would move."""
        rows = sorted([(each, row) for each in self.lanes for row in each.candidates], key=lambda pair: pair[1].due)
        allowed = {group: self._take(group, len(rows))[0] for group in self._next_sends}
        turns: dict[Gated, list[tuple[DueRow, Turn]]] = {each: [] for each in self.lanes}
        for (each, row), turn in zip(rows, take_turns([self._asker(*pair) for pair in rows], allowed), strict=True):
            turns[each].append((row, turn))
        moving = []
        for each, its_turns in turns.items():
            self._sort_out(each, its_turns)
            released = [row.sort_key for row in each.passing if row.is_parked]
            moving += [(each.lane, key) for key in (*released, *each.queued, *each.following, *each.put_back)]
        return moving

    def _asker(self, each: Gated, row: DueRow) -> Asker:
        is_held = row.sort_key in self._stuck or bool(row.key and row.due > each.search.watermark)
        each.is_stuck |= is_held
        unread = self._unread.get(row.rate_group)
        jumps_queue = unread is not None and (row.due > unread if row.has_waited else row.due >= unread)
        line = (each, row.group) if each.is_ordered else None
        return Asker(row.rate_group, line, is_held or jumps_queue, not is_held and each.has_expired(row))

    def _sort_out(self, each: Gated, turns: list[tuple[DueRow, Turn]]) -> None:
        going = [row for row, turn in turns if turn is Turn.GOES]
        waiting = [row for row, turn in turns if turn is Turn.WAITS and row.sort_key not in self._stuck]
        runs: dict[object, list[DueRow]] = {}
        for row in going:
            runs.setdefault(row.group if each.is_ordered else row.sort_key, []).append(row)
        alike = takewhile(lambda run: bool(run[0].attempts) is bool(going[0].attempts), runs.values())
        each.passing = [row for run in alike for row in run][: each.rows]
        if not each.is_ordered:
            each.queued = {row.sort_key: row.rate_group for row in waiting if not row.is_parked}
            return
        # A leader is locked even if it is queued already, so that no cancel can miss its new followers.
        each.queued = {row.sort_key: row.rate_group for row in waiting}
        stopped, read = {row.group for row in waiting}, {row.group for row, _ in turns}
        in_front = {row.sort_key for row in (*going, *waiting)} | self._stuck
        not_yet = sort_key_before(self._tx.now + 1)
        others = [pair for pair in each.search.seen if pair[0] < not_yet]
        others += [(row.sort_key, row.group) for row in (*each.search.found, *each.heads.rows)]
        each.following = {
            key for key, group in others if group in stopped and key not in in_front and time_in(key) < FOLLOWING
        }
        # One whose group cannot go now must not keep the rest of its queue waiting.
        each.put_back = [
            row.sort_key for row in each.heads.rows if row.group not in read and row.sort_key not in in_front
        ]

    def _park(self, each: Gated, leased: Sequence[DueRow]) -> None:
        now, locked = self._tx.now, self._locked
        moves = [Move(locked[key], QUEUED + locked[key].due) for key in each.queued]
        moves += [Move(locked[key], FOLLOWING + locked[key].due) for key in each.following]
        moves = [move for move in moves if move.time != time_in(move.row.sort_key)]
        each.parked = sum([move.row.sort_key < FIRST_PARKED for move in moves])
        gone = {row.sort_key for row in leased}.union(each.queued, each.following)
        staying = any(not row.is_parked and row.sort_key not in gone for row in each.search.found)
        each.leaves_rows = staying or bool(each.put_back)
        if moves := moves + [Move(locked[key], now, now) for key in each.put_back]:
            parking.move(self._tx, each.lane, moves)

    def _release(self, each: Gated, leased: Sequence[DueRow]) -> list[Move]:
        now, found = self._tx.now, each.search.found
        # Just in front of what the search found, so that the lease's stretch covers nothing else.
        time = time_in(found[0].sort_key) - 1 if found and not each.is_ordered else now
        moves = []
        for row in leased:
            if row.is_parked:
                turn = max(each.heads.wakes.get(row.rate_group, 0), self._next_sends[row.rate_group])
                row.released = min(turn, now) if turn and time_in(row.sort_key) < FOLLOWING else now
                moves.append(Move(self._locked[row.sort_key], time, row.released))
                row.sort_key = sort_key_before(time) + row.sort_key[TIME_BYTES:]
        return moves

    def _set_wakes(self, each: Gated, next_sends: Mapping[int, int], expires_rows: bool) -> bool:
        tx = self._tx
        if not (groups := {*each.heads.wakes, *each.queued.values()}):
            return False
        if each.heads.wakes:
            queues.drop(tx, each.lane, each.heads.wakes)
        turns = {group: max(next_sends.get(group) or self._take(group, 0)[1], tx.now) for group in groups}
        queues.set_wakes(tx, each.lane, turns, each.expires_after, tx.now + (0 if expires_rows else _EXPIRY_STEP))
        return True


def _groups_of(rows: Sequence[DueRow]) -> list[int]:
    return [row.rate_group for row in rows]
