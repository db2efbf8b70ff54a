"""Finding a key's latest events.

Packing goes on meanwhile. It only moves events from `events` to `event_blocks`, and they are read in that order, so
none is missed. A commit that is met in both counts once.
"""

import heapq
from collections.abc import Callable, Iterator, Set
from functools import partial
from typing import Any, NamedTuple

from jorel.core.effects import Outcome
from jorel.core.envelope import KEY_PREFIX_BYTES, time_of
from jorel.core.times import MINUTE
from jorel.store.db.arrays import tids
from jorel.store.db.connections import Transaction
from jorel.store.db.wire import Row
from jorel.store.history import blocks, commits
from jorel.store.history.commits import KeyEvent

_PAGE_ROWS = 500  # that one statement looks through, few enough for a disk that must seek for each
_READ_BYTES = 500_000
_END_OF_TIME = 2**63 - 1
_MOST_PASSED = 20_000  # events of a busy key, in search of a few of its messages
_CLOCK_SKEW = MINUTE  # by which an event may seem to precede its publish time
_CAUSES = (Outcome.RECEIVED, Outcome.CONTROL)  # told before the other outcomes of their transaction


class _Table(NamedTuple):
    page: str  # gives the time at which a page ends, its size, and where its rows with the key are, newest first
    read: str  # gives each row's time, and then what `events_of` takes
    events_of: Callable[..., list[KeyEvent]]


def _page(table: str, condition: str, searched: str, stored: str) -> str:
    return f"""
        SELECT min(at), count(*),
            array_agg(tidsend(ctid) ORDER BY at DESC) FILTER (WHERE found),
            array_agg(size ORDER BY at DESC) FILTER (WHERE found)
        FROM (
            SELECT ctid, at, position(%(sought)s IN {searched}) > 0 AS found, octet_length({stored}) AS size
            FROM {table} WHERE {condition} AND at < %(before)s ORDER BY at DESC FETCH FIRST {_PAGE_ROWS} ROWS WITH TIES
        ) page
        """


_COMMITS = _Table(
    _page("events", "pipeline = %(pipeline)s", "entries", "entries"),
    "SELECT at, at, id, entries FROM events WHERE ctid = ANY (%s)",
    commits.events_of,
)
_BLOCKS = _Table(
    _page("event_blocks", "pipeline = %(pipeline)s AND shard = %(shard)s", "tags", "body"),
    "SELECT at, tags, body FROM event_blocks WHERE ctid = ANY (%s)",
    blocks.events_of,
)


async def latest(tx: Transaction, pipeline: str, first: bytes, last: bytes, limit: int) -> tuple[list[KeyEvent], bool]:
    """The latest outcomes of a range of keys that share a prefix, oldest first, and whether there are earlier ones."""
    events, more = await with_links(tx, pipeline, first, last, limit)
    return [event for event in events if not event.link], more


async def with_links(
    tx: Transaction, pipeline: str, first: bytes, last: bytes, limit: int
) -> tuple[list[KeyEvent], bool]:
    """The same, with the changes of key."""
    return await _Search(first, limit, lambda event: first <= event.key <= last).run(tx, pipeline)


async def of_messages(
    tx: Transaction, pipeline: str, key: bytes, messages: Set[tuple[str, bytes]], limit: int
) -> tuple[list[KeyEvent], bool]:
    """The same, for some of one key's messages. Each is a route and a position."""
    since = min(time_of(position) for _, position in messages) - _CLOCK_SKEW
    search = _Search(key, limit, lambda event: event.key == key and (event.route, event.position) in messages, since)
    search.patience = _MOST_PASSED
    return await search.run(tx, pipeline)


def in_order(events: list[KeyEvent]) -> list[KeyEvent]:
    """Within a commit, what caused it comes first, and then the changes of key."""
    return sorted(
        events, key=lambda each: (each.at, each.commit, each.outcome not in _CAUSES, each.position, bool(each.link))
    )


class _Search:
    def __init__(self, key: bytes, limit: int, wants: Callable[[KeyEvent], bool], since: int = -1) -> None:
        self.prefix = key[:KEY_PREFIX_BYTES]
        self.found: list[KeyEvent] = []
        self.patience = _END_OF_TIME  # how many more of the key's events it will look through
        self._limit, self._wants = limit, wants
        self._commits: set[tuple[int, int]] = set()
        self._newest = [since] * (limit + 1)  # a heap of the latest times found, so nothing before its first is needed

    async def run(self, tx: Transaction, pipeline: str) -> tuple[list[KeyEvent], bool]:
        await self.through(tx, _COMMITS, pipeline=pipeline, sought=self.prefix)
        for shard in blocks.shards_of(self.prefix):
            await self.through(tx, _BLOCKS, pipeline=pipeline, shard=shard, sought=blocks.tag_of(self.prefix))
        events = await tx.meanwhile(partial(in_order, self.found)) if self.found else []
        return events[-self._limit :], len(events) > self._limit or self.patience <= 0

    async def through(self, tx: Transaction, table: _Table, **parameters: Any) -> None:
        before, looked_at = _END_OF_TIME, _PAGE_ROWS
        while looked_at >= _PAGE_ROWS and before > self._newest[0] and self.patience > 0:
            before, looked_at, addresses, sizes = await tx.row(table.page, before=before, **parameters)
            for batch in _batches(addresses or [], sizes or []):
                rows = await tx.rows(table.read, tids(batch))
                if not await tx.meanwhile(partial(self._take, table, rows)):
                    return

    def _take(self, table: _Table, rows: list[Row]) -> bool:
        """Says whether older rows can still matter."""
        for at, *stored in sorted(rows, reverse=True):
            if at < self._newest[0] or self.patience <= 0:
                return False
            events = [event.opened() for event in table.events_of(self.prefix, *stored)]
            self.patience -= len(events)
            events = [each for each in events if self._wants(each) and (each.at, each.commit) not in self._commits]
            self.found += events
            for event in events:
                self._commits.add((event.at, event.commit))
                heapq.heappushpop(self._newest, event.at)
        return True


def _batches(addresses: list[bytes], sizes: list[int]) -> Iterator[list[bytes]]:
    batch, room = [], _READ_BYTES
    for address, size in zip(addresses, sizes, strict=True):
        batch.append(address)
        if (room := room - size) <= 0:
            yield batch
            batch, room = [], _READ_BYTES
    if batch:
        yield batch
