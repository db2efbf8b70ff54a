"""Going through what is stored, a page at a time, and judging each message by a selector.

A page is read in a transaction that locks nothing, and is judged in a thread after that has ended. A cursor is the
letter of a part, and a place in that part.
"""

import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from enum import StrEnum
from functools import partial
from typing import NamedTuple

from jorel.core import erasure
from jorel.core.effects import Stage
from jorel.core.erasure import Verdict
from jorel.core.selection import Selector, as_judged
from jorel.errors import JorelError
from jorel.store import dead_letters
from jorel.store.db.connections import Database, Transaction
from jorel.store.dead_letters import Conditions
from jorel.store.keys import handovers
from jorel.store.keys import scan as keys
from jorel.store.keys.scan import FoundQueue
from jorel.store.outbox import scan as outbox
from jorel.store.stored import (
    SCAN_ROWS,
    AsOf,
    HandedOver,
    Place,
    Stored,
    StoredLetter,
    StoredMember,
    as_cursor,
    id_in,
    place_in,
)
from jorel.threads import in_thread

CALL_SECONDS = 2.0  # after this long, a request ends with its page and gives a cursor
_PAGE_SECONDS = 1.0  # a slow condition gets shorter pages
_WINDOWS_SORTED = 50_000  # at once, at most
_WINDOWS_READ = 500

_VERDICTS = {each: Verdict(each) for each in (True, False, None)}


class Part(StrEnum):
    OUTPUTS = "o"
    WINDOWS = "w"  # their members, by due time
    MEMBERS = "m"  # the same by key, which costs less
    HANDOVERS = "h"
    DEAD_LETTERS = "d"


class Page(NamedTuple):
    found: list[tuple[Stored, Verdict]]  # those that are selected, or that cannot be evaluated
    looked_at: int
    part: Part
    last: bytes

    @property
    def cursor(self) -> str:
        return self.part + self.last.hex()

    @property
    def selected(self) -> list[tuple[Stored, Verdict]]:
        return [each for each in self.found if each[1].is_selected]

    @property
    def unevaluated(self) -> int:
        return sum(verdict.is_selected is None for _, verdict in self.found)


_Batches = AsyncIterator[tuple[Sequence[Stored], bytes]]  # each with the place after it


@dataclass
class Scan:
    database: Database
    selector: Selector
    as_of: AsOf = field(default_factory=AsOf)
    rows: int = SCAN_ROWS  # about as many as will be needed at once
    erases: bool = False  # then it looks into aggregates, and at members that a mark has cancelled
    letters: Conditions = field(default_factory=Conditions)

    async def pages(self, parts: Sequence[Part], cursor: str | None) -> AsyncGenerator[Page]:
        if cursor and cursor[0] not in parts:
            raise JorelError("that cursor is from another kind of request")
        sources: dict[Part, Callable[[bytes], _Batches]] = {
            Part.OUTPUTS: self._outputs,
            Part.WINDOWS: self._members_by_due,
            Part.MEMBERS: self._members_by_key,
            Part.HANDOVERS: self._handed_over,
            Part.DEAD_LETTERS: self._letters,
        }
        after = bytes.fromhex(cursor[1:]) if cursor else b""
        for part in parts[parts.index(cursor[0]) if cursor else 0 :]:
            async for batch, last in sources[part](after):
                while True:
                    found, judged = await in_thread(partial(self._judged, batch))
                    if judged == len(batch):
                        break
                    yield Page(found, judged, part, batch[judged - 1].place)
                    batch = batch[judged:]
                yield Page(found, judged, part, last)
            after = b""

    async def window_places(self, after: bytes) -> AsyncGenerator[list[Place]]:
        """By due time, from the one at this place on."""
        start, wanted = place_in(after).window, _WINDOWS_SORTED if self.selector.where else self.rows + 1
        while True:
            places = await self.database.run(keys.soonest, self.selector, start, wanted)
            for first in range(0, len(places), _WINDOWS_READ):
                yield places[first : first + _WINDOWS_READ]
            if len(places) < wanted:
                return
            start = Place(places[-1].wake, places[-1].key, places[-1].number + 1)

    def _judged(self, batch: Sequence[Stored]) -> tuple[list[tuple[Stored, Verdict]], int]:
        """Also returns how many it got through."""
        found: list[tuple[Stored, Verdict]] = []
        deadline = time.monotonic() + _PAGE_SECONDS
        for index, stored in enumerate(batch):
            if index and time.monotonic() > deadline and stored.place != batch[index - 1].place:
                return found, index
            if (verdict := self._verdict(stored)).is_selected is not False:
                found.append((stored, verdict))
        return found, len(batch)

    def _verdict(self, stored: Stored) -> Verdict:
        selector, message = self.selector, stored.message
        if not stored.is_intact and (selector.where or type(stored) is StoredMember):
            return _VERDICTS[None]
        if type(stored) is StoredMember:
            if self.erases:
                return erasure.of_member(selector, stored.member)
            return _VERDICTS[not stored.is_cancelled and selector.holds(as_judged(stored.member))]
        if type(stored) is HandedOver:
            route = stored.route or selector.route or ""
            if not selector.covers(route, stored.due):
                return _VERDICTS[False]
            verdict = (
                erasure.of_member(selector, stored.member) if stored.member else erasure.of_message(selector, message)
            )
            return _VERDICTS[None] if verdict.is_selected and route != stored.route else verdict
        return erasure.of_message(selector, message) if self.erases else _VERDICTS[selector.holds(message)]

    async def _outputs(self, after: bytes) -> _Batches:
        more = True
        while more:
            outputs, more = await self.database.run(outbox.page, self.selector, self.as_of, after, self.rows)
            if outputs:
                yield outputs, (after := outputs[-1].place)

    async def _members_by_due(self, after: bytes) -> _Batches:
        async for places in self.window_places(after):
            windows = await self.database.run(keys.at_places, places)
            async for batch in self._members(windows, place_in(after)):
                yield batch

    async def _members_by_key(self, after: bytes) -> _Batches:
        start: Place | None = place_in(after)
        while start:
            windows, following = await self.database.run(keys.by_key, self.selector, self.as_of, start)
            async for batch in self._members(windows, start):
                yield batch
            if start := following:
                yield [], as_cursor(start)

    async def _members(self, windows: Sequence[FoundQueue], after: Place) -> _Batches:
        while windows:
            members, windows = await self.database.run(keys.members_of, windows, self.as_of, after)
            if members:
                after = members[-1].at
                yield members, members[-1].place

    async def _handed_over(self, after: bytes) -> _Batches:
        last: int | None = id_in(after)
        while last is not None:
            found, last = await self.database.run(handovers.page, self.selector.pipelines, self.as_of, last)
            if last:
                yield found, as_cursor(last)

    async def _letters(self, after: bytes) -> _Batches:
        async def read(tx: Transaction, last: int) -> list[StoredLetter]:
            rows = await dead_letters.rows_after(tx, self.letters, last)
            counted = {row.id for row in rows}
            if rows and self.as_of.snapshot:
                then = self.letters._replace(as_of=self.as_of.snapshot, until=rows[-1].id)
                counted = set(await dead_letters.ids_after(tx, then, last))
            return await tx.meanwhile(lambda: list(opened(rows, counted)))

        def opened(rows: list[dead_letters.LetterRow], counted: set[int]) -> Iterator[StoredLetter]:
            for row in rows:
                letter = row.decoded()
                about = row.created, letter.envelope, letter.stage is not Stage.DAMAGED, row.id in counted
                yield StoredLetter(as_cursor(row.id), row.pipeline, row.route, *about, row.id, letter)

        last = id_in(after)
        while letters := await self.database.run(read, last):
            last = letters[-1].id
            yield letters, letters[-1].place


async def last_of[T](steps: AsyncGenerator[T], *, in_one_call: bool) -> T:
    """The last of some running totals, or the last that one request has time for."""
    deadline = time.monotonic() + CALL_SECONDS
    async with aclosing(steps):
        async for step in steps:
            latest = step
            if in_one_call and time.monotonic() > deadline:
                break
    return latest
