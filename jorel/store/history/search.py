"""Finding a key's latest events.

Packing goes on meanwhile. It only moves events from `events` to `event_blocks`, and they are read in that order, so
none is missed. A commit that is met in both counts once.
"""

import heapq
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from jorel.core.effects import Outcome
from jorel.core.envelope import KEY_PREFIX_BYTES
from jorel.store.db.arrays import tids
from jorel.store.db.connections import Transaction
from jorel.store.db.wire import Row
from jorel.store.history import blocks, commits
from jorel.store.history.commits import KeyEvent

_PAGE_ROWS = 500  # that one statement looks through, few enough for a disk that must seek for each
_READ_BYTES = 500_000
_END_OF_TIME = 2**63 - 1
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
    """The latest events of a range of keys that share a prefix, oldest first, and whether there are earlier ones."""
    search = _Search(first, last, limit + 1)
    await search.through(tx, _COMMITS, pipeline=pipeline, sought=search.prefix)
    for shard in blocks.shards_of(search.prefix):
        await search.through(tx, _BLOCKS, pipeline=pipeline, shard=shard, sought=blocks.tag_of(search.prefix))
    events = await tx.meanwhile(search.in_order) if search.found else []
    return events[-limit:], len(events) > limit


class _Search:
    def __init__(self, first: bytes, last: bytes, wanted: int) -> None:
        self.prefix = first[:KEY_PREFIX_BYTES]
        self.found: list[KeyEvent] = []
        self._first, self._last = first, last
        self._commits: set[tuple[int, int]] = set()
        self._newest = [-1] * wanted  # a heap of the latest times found, so nothing before its first is needed

    async def through(self, tx: Transaction, table: _Table, **parameters: Any) -> None:
        before, looked_at = _END_OF_TIME, _PAGE_ROWS
        while looked_at >= _PAGE_ROWS and before > self._newest[0]:
            before, looked_at, addresses, sizes = await tx.row(table.page, before=before, **parameters)
            for batch in _batches(addresses or [], sizes or []):
                rows = await tx.rows(table.read, tids(batch))
                if not await tx.meanwhile(partial(self._take, table, rows)):
                    return

    def in_order(self) -> list[KeyEvent]:
        return sorted(self.found, key=lambda each: (each.at, each.commit, each.outcome not in _CAUSES, each.position))

    def _take(self, table: _Table, rows: list[Row]) -> bool:
        """Says whether older rows can still matter."""
        for at, *stored in sorted(rows, reverse=True):
            if at < self._newest[0]:
                return False
            events = [
                event
                for event in table.events_of(self.prefix, *stored)
                if self._first <= event.key <= self._last and (event.at, event.commit) not in self._commits
            ]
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
