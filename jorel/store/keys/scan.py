"""Reading open windows and their members, without locks.

A window's due time is inside its key's state. A scan by due time reads the keys that wake in its span or just before
it, and those whose `final_wake` says that a later window may lie there.
"""

import time
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from functools import partial
from typing import NamedTuple

from msgspec import Raw, Struct

from jorel.core.key_state import KeyState, Member, Queue
from jorel.core.selection import Selector
from jorel.errors import JorelError
from jorel.store import stats
from jorel.store.db import snapshots
from jorel.store.db.arrays import byteas
from jorel.store.db.codec import Damaged, decode_member, decode_state, decoder, encode, intact
from jorel.store.db.connections import Transaction
from jorel.store.db.wire import Row
from jorel.store.keys.members import columns_of
from jorel.store.keys.rows import WAKE_SLACK
from jorel.store.outbox.listing import as_listed
from jorel.store.stats import Gauge
from jorel.store.stored import NEVER, SCAN_BYTES, SCAN_ROWS, AsOf, Place, StoredMember, if_it_fits

_LONGEST_SECONDS = 30


class FoundQueue(NamedTuple):
    at: Place
    pipeline: str
    state: KeyState
    queue: Queue
    is_unchanged: bool  # its key's row, since the count began


class _Outline(Struct, array_like=True, gc=False):
    """A queue as far as its wake, with its members left unread."""

    grouping: Raw
    period: Raw
    route: str
    number: int
    members: list[Raw]
    stored: int = 0
    stored_bytes: Raw = Raw()
    oldest: Raw = Raw()
    window: Raw = Raw()
    wake: int | None = None


class _Outlines(Struct, array_like=True, gc=False):
    queues: list[_Outline] = []


_decode_outlines = decoder(_Outlines)
_NONE = _Outlines()


async def by_key(
    tx: Transaction, selector: Selector, as_of: AsOf, after: Place
) -> tuple[list[FoundQueue], Place | None]:
    """The selector's windows on the next keys, and the place after which to go on, unless that was all."""
    rows = await tx.rows(
        f"""
        SELECT key, pipeline, {if_it_fits("state", "key")}, is_unchanged FROM (
            SELECT key, pipeline, {snapshots.written_by(as_of.snapshot)} AS is_unchanged,
                CASE WHEN idle_since IS NULL AND pipeline = ANY (%s) THEN state ELSE '' END AS state
            FROM keys WHERE key >= %s ORDER BY key LIMIT %s
        ) page ORDER BY key
        """,
        selector.pipelines,
        after.key,
        SCAN_ROWS,
    )
    read = [row for row in rows if row[2] is not None]
    found = [
        each
        for each in await tx.meanwhile(partial(_queues_in, read))
        # Taking members moves a window's wake, so one that has been begun is finished whatever its time is now.
        if each.at == after.window or (each.at > after and selector.covers(each.queue.route, each.queue.wake))
        if selector.route in (None, each.queue.route)
    ]
    is_all = len(read) == len(rows) < SCAN_ROWS
    return found, None if is_all else Place(0, read[-1][0] + b"\0", -1)


async def at_places(tx: Transaction, places: Sequence[Place]) -> list[FoundQueue]:
    """The windows that are still open, in the order of their places."""
    rows = await tx.rows(
        "SELECT key, pipeline, state, true FROM keys WHERE key = ANY ((SELECT %s)::bytea[])",
        byteas(list({place.key for place in places})),
    )
    found = {(each.at.key, each.at.number): each for each in await tx.meanwhile(partial(_queues_in, rows))}
    return [found[at.key, at.number]._replace(at=at) for at in places if (at.key, at.number) in found]


def _queues_in(rows: list[Row]) -> list[FoundQueue]:
    return [
        FoundQueue(Place(0, key, queue.number), pipeline, state, queue, is_unchanged)
        for key, pipeline, stored, is_unchanged in rows
        if stored
        for state in [intact(decode_state(stored), KeyState())]
        for queue in sorted(state.queues, key=lambda queue: queue.number)
    ]


async def soonest(tx: Transaction, selector: Selector, start: Place, limit: int) -> list[Place]:
    """The first windows from this place on, by due time. Those that have none come last."""
    best: list[tuple[int, bytes, int]] = []
    first, seen = (start.wake, start.key, start.number), 0

    def keep(windows: list[tuple[bytes, _Outline]], is_timed: bool) -> int:
        wanted = [(key, each) for key, each in windows if (each.wake is not None) == is_timed]
        places = ((NEVER if each.wake is None else each.wake, key, each.number) for key, each in wanted)
        best[:] = sorted([*best, *(place for place in places if place >= first)])[:limit]
        return len(wanted)

    for pipeline in selector.pipelines:
        async for windows, wake in _by_wake(tx, selector, pipeline, max(selector.start, start.wake)):
            seen += await tx.meanwhile(partial(keep, windows, True))
            if len(best) == limit and wake > best[-1][0]:
                tx.write("CLOSE ALL")
                break
    if len(best) < limit and not selector.is_timed and seen < await gauge(tx, Gauge.WINDOWS, selector):
        from_key = start.key if start.wake == NEVER else b""
        async for windows, _ in _walk(tx, selector, _BY_KEY, selector.pipelines, from_key):
            keep(windows, False)
            if len(best) == limit:
                break
    return [Place(*each) for each in best]


async def count(tx: Transaction, selector: Selector, *, members: bool) -> int:
    """Windows or their members, without the condition."""
    total = await gauge(tx, Gauge.MEMBERS if members else Gauge.WINDOWS, selector)
    if total and selector.is_timed:
        total = 0
        for pipeline in selector.pipelines:
            async for windows, _ in _by_wake(tx, selector, pipeline, selector.start):
                total += sum(len(each.members) + each.stored if members else 1 for _, each in windows)
    return total


async def gauge(tx: Transaction, name: Gauge, selector: Selector) -> int:
    return await stats.gauge(tx, name, selector.pipelines, selector.route)


_BY_WAKE = "SELECT key, state, wake FROM keys WHERE pipeline = %s AND wake >= %s AND wake < %s ORDER BY wake"
_WOKEN_EARLIER = """
    SELECT key, state, 0 FROM keys WHERE pipeline = %s AND final_wake >= %s AND wake IS NOT NULL AND wake + 0 < %s
    ORDER BY final_wake
"""
_BY_KEY = "SELECT key, state, 0 FROM keys WHERE idle_since IS NULL AND pipeline = ANY (%s) AND key >= %s ORDER BY key"


async def _by_wake(
    tx: Transaction, selector: Selector, pipeline: str, start: int
) -> AsyncIterator[tuple[list[tuple[bytes, _Outline]], int]]:
    """Like `_walk`, over each key that can have a window due from `start` on."""
    first = start - WAKE_SLACK
    for statement, *bounds in ((_WOKEN_EARLIER, start, first), (_BY_WAKE, first, selector.end)):
        async for page in _walk(tx, selector, statement, pipeline, *bounds):
            yield page


async def _walk(
    tx: Transaction, selector: Selector, statement: str, *parameters: object
) -> AsyncIterator[tuple[list[tuple[bytes, _Outline]], int]]:
    """Gives the selector's windows a page at a time, with the wake of the page's last row."""

    def covered(rows: list[Row]) -> list[tuple[bytes, _Outline]]:
        queues = ((key, each) for key, state, _ in rows for each in intact(_decode_outlines(state), _NONE).queues)
        return [(key, each) for key, each in queues if selector.covers(each.route, each.wake)]

    deadline = tx.remembered.setdefault(_walk, time.monotonic() + _LONGEST_SECONDS)
    async for rows in tx.pages(statement, *parameters):
        if time.monotonic() > deadline:
            raise JorelError("too many windows are open to put them in order: ask for one pipeline, or export them")
        yield await tx.meanwhile(partial(covered, rows)), rows[-1][2]


async def members_of(
    tx: Transaction, windows: Sequence[FoundQueue], as_of: AsOf, after: Place
) -> tuple[list[StoredMember], Sequence[FoundQueue]]:
    """The next members of these windows, and the windows that may have more."""
    taken = count = size = 0
    for each in windows:
        count, size = count + each.queue.stored, size + each.queue.stored_bytes
        if taken and (count >= SCAN_ROWS or size >= SCAN_BYTES):
            break
        taken += 1
    starts = [max(each.at, after) for each in windows[:taken] if each.queue.stored]
    rows = await tx.rows(
        f"""
        SELECT wanted.key, wanted.queue, page.rank, page.arrival, is_unchanged,
            {if_it_fits("member", "number, page.rank, page.arrival")}
        FROM unnest(%s, %s, %s, %s) WITH ORDINALITY AS wanted (key, queue, rank, arrival, number), LATERAL (
            SELECT rank, arrival, member, {snapshots.written_by(as_of.snapshot)} AS is_unchanged FROM members
            WHERE key = wanted.key AND queue = wanted.queue AND (rank, arrival) > (wanted.rank, wanted.arrival)
            ORDER BY rank, arrival LIMIT {SCAN_ROWS}
        ) page
        ORDER BY number, page.rank, page.arrival
        """,
        *columns_of(starts),
    )
    members, done = await tx.meanwhile(partial(_opened, windows[:taken], rows, as_of, after))
    return members, windows[done:]


def _opened(
    windows: Sequence[FoundQueue], rows: list[Row], as_of: AsOf, after: Place
) -> tuple[list[StoredMember], int]:
    """Also returns how many of the windows have been read to their end."""
    stored = defaultdict(list)
    for key, number, *row in rows:
        stored[key, number].append(row)
    members = []
    for done, window in enumerate(windows):
        inline = sorted(window.queue.members, key=lambda member: member.rank)
        for arrival, member in enumerate(inline, -len(inline)):
            if (found := _member(window, member.rank, arrival, member, window.is_unchanged, as_of)).at > after:
                members.append(found)
        its_rows = stored.get((window.at.key, window.at.number), [])
        for rank, arrival, is_unchanged, encoded in its_rows:
            if encoded is None:
                return members, done
            members.append(_member(window, rank, arrival, decode_member(encoded), is_unchanged, as_of))
        if len(its_rows) == SCAN_ROWS:
            return members, done
    return members, len(windows)


def _member(
    window: FoundQueue, rank: bytes, arrival: int, decoded: Member | Damaged, is_unchanged: bool, as_of: AsOf
) -> StoredMember:
    member = Member(as_listed(decoded), b"", 0, 0, 0) if isinstance(decoded, Damaged) else decoded
    at, message, queue = (
        Place(window.at.wake, window.at.key, window.at.number, rank, arrival),
        member.message,
        window.queue,
    )
    # Any arrival rewrites the row, so a snapshot cannot tell its members apart. A survivor has the first's `arrived`.
    is_counted = is_unchanged or max(member.arrived, message.publish_time) < as_of.time
    is_cancelled = not member.summary_of and window.state.cancels(message)
    about = window.pipeline, queue.route, queue.wake, message, member is decoded, is_counted
    return StoredMember(encode(at), *about, at, queue, member, is_cancelled)
