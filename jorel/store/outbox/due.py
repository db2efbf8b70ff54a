"""Finding the rows of lanes that are due and that no lease holds. The transaction has locked the lanes.

A row's sort key starts with the time at which it may go: its due time, or the end of its backoff.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby, takewhile
from operator import attrgetter, itemgetter

from msgspec import Struct

from jorel.store.db.arrays import bigints, byteas
from jorel.store.db.connections import Transaction
from jorel.store.db.wire import Row, Statement
from jorel.store.outbox.lanes import Lane, LaneKind
from jorel.store.outbox.parking import NO_GROUP
from jorel.store.outbox.sort_keys import FIRST_PARKED, sort_key_before, time_in

FEW_ROWS = 128  # a search for no more than this reads small messages as it finds them, which saves a round trip
SMALL_BYTES = 1_500
_LOOKAHEAD = 20_000  # rows of an ordered lane that one search reads

_COLUMNS = """
    sort_key, due, octet_length(message), coalesce(abs(attempts), 0), key, due.order_group IS DISTINCT FROM series,
    tidsend(address), CASE WHEN octet_length(message) <= wanted.bytes THEN message END
"""
LIMITED_COLUMNS = f"{_COLUMNS}, coalesce(due.rate_group, {NO_GROUP}), released"
_NOT_SKIPPED = f"lane # coalesce(rate_group, {NO_GROUP}) <> ALL (%(skipped)s)"
# The first rows that lie in some stretches of a lane.
_IN_STRETCHES = """
    SELECT wanted.search, number, {columns}
    FROM (SELECT unnest(%(searches)s), unnest(%(lanes)s), unnest(%(rows)s), unnest(%(bytes)s), unnest(%(first)s),
        unnest(%(last)s)) AS wanted (search, lane, rows, bytes, first, last),
    LATERAL (
        SELECT number, due.* FROM generate_series(wanted.first::int, wanted.last::int) AS number, LATERAL (
            SELECT *, ctid AS address FROM outbox WHERE lane = wanted.lane
                AND sort_key > (%(above)s)[number] AND sort_key < (%(below)s)[number] {skipping}
            ORDER BY sort_key LIMIT wanted.rows
        ) due LIMIT wanted.rows
    ) due
"""
_IN_GROUPS = """
    SELECT wanted.search, wanted.order_group, {columns}
    FROM (SELECT unnest(%s), unnest(%s), unnest(%s), unnest(%s), unnest(%s), unnest(%s))
        AS wanted (search, lane, rows, bytes, until, order_group),
    LATERAL (
        SELECT *, ctid AS address FROM outbox
        WHERE lane = wanted.lane AND order_group = wanted.order_group AND due <= wanted.until
        ORDER BY due, position, substr(sort_key, 9) LIMIT wanted.rows
    ) due
"""
BUSY_GROUPS = """
    SELECT unnest(order_groups) FROM leases WHERE lane = %(lane)s AND expires > %(expires)s
    UNION ALL SELECT order_group FROM outbox WHERE lane = %(lane)s AND attempts > 0 AND sort_key > %(now)s
"""
_FREE_GROUPS = f"""
    SELECT sort_key, CASE WHEN free THEN order_group END, number FROM (
        SELECT sort_key, order_group, row_number() OVER (ORDER BY sort_key ROWS UNBOUNDED PRECEDING) AS number,
            (key IS NULL OR due <= %(watermark)s) AND order_group NOT IN (
                SELECT unnest(%(besides)s) UNION ALL {BUSY_GROUPS}
            ) AS free
        FROM outbox WHERE lane = %(lane)s AND sort_key > %(after)s AND sort_key < %(now)s {{skipping}}
        ORDER BY sort_key LIMIT {_LOOKAHEAD}
    ) due
    WHERE free OR number = {_LOOKAHEAD} LIMIT %(rows)s
"""


class DueRow(Struct, gc=False):
    group: int  # its order group, or in a lane without those the number of the free stretch that it lies in
    sort_key: bytes
    due: int
    size: int
    attempts: int  # that have failed
    key: bytes | None
    has_ordering_key: bool
    address: bytes
    message: bytes | None
    # These two are read only where a lane is gated.
    rate_group: int = NO_GROUP
    released: int | None = None

    @property
    def is_parked(self) -> bool:
        return self.sort_key >= FIRST_PARKED

    @property
    def has_waited(self) -> bool:
        return self.released is not None or self.is_parked


@dataclass(slots=True)
class Search:
    """What is looked for in one lane, and then what was found."""

    lane: Lane
    since: int  # starting here spares a scan of the index's dead head
    rows: int
    until: int  # the present, or a little after it
    watermark: int  # keyed rows that are due after this wait
    leases_after: int
    sweep: bytes | None  # how far the search for order groups behind a crowded one has got
    leased: list[list[bytes]] = field(default_factory=list)  # the first and last sort key of each lease
    head: Statement | None = None
    is_gated: bool = False  # its rows go through `gate.py`
    skipped: frozenset[int] = frozenset()  # the values whose rows it passes over
    woken: list[int] = field(default_factory=list)  # further order groups to read, for their parked rows
    seen: list[tuple[bytes, int]] = field(default_factory=list)  # if gated, the rows that led to its order groups
    found: list[DueRow] = field(default_factory=list)  # all on their first try, or none; a group's are together
    more: int | None = None  # the time from which further rows may go now, if any may
    next_due: int | None = None  # that of the first row after the watermark

    @property
    def bytes_each(self) -> int:
        return SMALL_BYTES if self.rows <= FEW_ROWS else 0


def begin(tx: Transaction, search: Search) -> None:
    """Asks what can be asked before the lane's state is known."""
    if search.lane.kind is LaneKind.ORDERED:
        search.head = _ask_for_groups(tx, search, sort_key_before(search.since), [])


async def finish(tx: Transaction, searches: Sequence[Search]) -> None:
    groups = {number: await _free_groups(tx, each, each.head) for number, each in enumerate(searches) if each.head}
    in_stretches, in_groups = _ask_for_stretches(tx, searches), _ask_for_rows(tx, searches, groups)
    for number, rows in groupby(await tx.answer(in_stretches), itemgetter(0)):
        if number < 0:
            searches[~number].next_due = time_in(next(rows)[2])
        else:
            _keep_one_stretch(searches[number], [DueRow(*row[1:]) for row in rows])
    for number, rows in groupby(await tx.answer(in_groups) if in_groups else (), itemgetter(0)):
        _keep_runs(searches[number], [DueRow(*row[1:]) for row in rows])


def _ask_for_stretches(tx: Transaction, searches: Sequence[Search]) -> Statement:
    wanted: list[tuple[int, ...]] = []
    bounds: list[tuple[bytes, bytes]] = []

    def want(number: int, lane: Lane, rows: int, size: int, stretches: list[tuple[bytes, bytes]]) -> None:
        wanted.append((number, lane.id, rows, size, len(bounds) + 1, len(bounds) + len(stretches)))
        bounds.extend(stretches)

    for number, search in enumerate(searches):
        not_yet = sort_key_before(search.watermark + 1)
        if not search.head:
            want(number, search.lane, search.rows + 1, search.bytes_each, free_stretches(search, not_yet))
        want(~number, search.lane, 1, 0, [(not_yet, FIRST_PARKED)])
    names = "searches", "lanes", "rows", "bytes", "first", "last", "above", "below"
    arrays = [*map(bigints, zip(*wanted, strict=True)), *map(byteas, zip(*bounds, strict=True))]
    skipped = _skipped(searches)
    skipping = f"AND (wanted.search < 0 OR {_NOT_SKIPPED})" if skipped else ""
    statement = _IN_STRETCHES.format(columns=_columns(searches), skipping=skipping)
    return tx.ask(statement, **dict(zip(names, arrays, strict=True)), **skipped)


def _columns(searches: Sequence[Search]) -> str:
    return LIMITED_COLUMNS if any(each.is_gated for each in searches) else _COLUMNS


def _skipped(searches: Sequence[Search]) -> dict[str, object]:
    """The parameter of _NOT_SKIPPED, if it is needed."""
    hashes = [search.lane.id ^ group for search in searches for group in search.skipped]
    return {"skipped": bigints(hashes)} if hashes else {}


def free_stretches(search: Search, end: bytes) -> list[tuple[bytes, bytes]]:
    """Those between the leases, each as the sort keys just outside it."""
    above, stretches = sort_key_before(search.since), []
    for first, last in [*sorted(search.leased), [FIRST_PARKED, FIRST_PARKED]]:
        if above < (below := min(first, end)):
            stretches.append((above, below))
        above = max(above, last)
    return stretches


def _keep_one_stretch(search: Search, rows: list[DueRow]) -> None:
    stretch, is_retry = rows[0].group, bool(rows[0].attempts)
    search.found = list(
        takewhile(lambda row: row.group == stretch and bool(row.attempts) is is_retry, rows[: search.rows])
    )
    if len(search.found) < len(rows):
        search.more = time_in(rows[len(search.found)].sort_key)


async def _free_groups(tx: Transaction, search: Search, head: Statement) -> list[int]:
    """Where a few groups crowd the head of the lane, a sweep goes on through the rest, so that groups take turns."""
    groups, stopped_at = _groups_in((await tx.answer(head))[: search.rows], search)
    search.more = time_in(stopped_at) if stopped_at else None
    if stopped_at and 2 * len(groups) < search.rows:
        further = _ask_for_groups(tx, search, max(search.sweep or b"", stopped_at), groups)
        behind, search.sweep = _groups_in(await tx.answer(further), search)
        groups += behind[: search.rows - len(groups)]
        search.more = search.since if groups or search.sweep else None
    return list(dict.fromkeys(search.woken + groups)) if search.woken else groups


def _ask_for_groups(tx: Transaction, search: Search, after: bytes, besides: list[int]) -> Statement:
    return tx.ask(
        _FREE_GROUPS.format(skipping=f"AND {_NOT_SKIPPED}" if search.skipped else ""),
        lane=search.lane.id,
        after=after,
        now=sort_key_before(search.until + 1),
        watermark=search.watermark,
        besides=bigints(besides),
        expires=search.leases_after,
        rows=search.rows,
        **_skipped([search]),
    )


def _groups_in(rows: list[Row], search: Search) -> tuple[list[int], bytes | None]:
    """The order groups of the free rows, and where the search stopped, unless that was the end."""
    last, _, number = rows[-1] if rows else (None, None, 0)
    if search.is_gated:
        search.seen += [(sort_key, group) for sort_key, group, _ in rows if group is not None]
    cut_short = len(rows) == search.rows or number == _LOOKAHEAD
    return list(dict.fromkeys([group for _, group, _ in rows if group is not None])), last if cut_short else None


def _ask_for_rows(tx: Transaction, searches: Sequence[Search], groups: dict[int, list[int]]) -> Statement | None:
    wanted: list[tuple[int, ...]] = []
    for number, its_groups in groups.items():
        search = searches[number]
        rows = max(search.rows // max(len(its_groups), 1), 1)
        about = number, search.lane.id, rows, search.bytes_each, search.until
        wanted += [(*about, group) for group in its_groups]
    if not wanted:
        return None
    return tx.ask(_IN_GROUPS.format(columns=_columns(searches)), *map(bigints, zip(*wanted, strict=True)))


def _keep_runs(search: Search, rows: list[DueRow]) -> None:
    # A keyed row waits for the watermark, and so must whatever follows it in its group.
    runs = [
        list(takewhile(lambda row: not row.key or row.due <= search.watermark, run))
        for _, run in groupby(rows, attrgetter("group"))
    ]
    runs = [run for run in runs if run]
    alike = [run for run in runs if bool(run[0].attempts) is bool(runs[0][0].attempts)]
    search.found = [row for run in alike for row in run]
    if len(alike) < len(runs):
        search.more = search.since
