"""Counting, cancelling, flushing and erasing the messages that a selector selects."""

from collections import defaultdict
from collections.abc import AsyncGenerator
from contextlib import aclosing
from itertools import batched
from typing import Annotated, Self

from pydantic import Field, model_validator

from jorel.core.envelope import Reference, position
from jorel.operations.audit import Action
from jorel.operations.controls import OPERATOR
from jorel.operations.scan import Page, Part, Scan
from jorel.operations.selector import Cursor, Selecting
from jorel.operations.views import View
from jorel.store import stats, taking
from jorel.store.db import snapshots
from jorel.store.db.connections import Database, Transaction
from jorel.store.dead_letters import Conditions
from jorel.store.history import erasing
from jorel.store.keys import scan as keys
from jorel.store.outbox import scan as outbox
from jorel.store.outbox.routes import routes_of
from jorel.store.stats import Gauge
from jorel.store.stored import AsOf, Chosen, Stored, StoredLetter, StoredMember
from jorel.store.taking import Taken, Verb

_TAKEN_AT_ONCE = 1_000
# In the order in which messages move, so that one which moves on is met again. A flush must not meet what it has fired.
_PARTS = {
    Verb.CANCEL: [Part.MEMBERS, Part.OUTPUTS],
    Verb.FLUSH: [Part.OUTPUTS, Part.MEMBERS],
    Verb.ERASE: [Part.MEMBERS, Part.HANDOVERS, Part.OUTPUTS, Part.DEAD_LETTERS],
}
OUT_OF_REACH = [
    "what was already sent, and the history of keys that have no selected message left",
    "a publish that is in flight, which may land",
    "a message's share in a value that a window has already reduced, such as a sum",
    "input that Jor-El has yet to read",
    "backups, the write-ahead log, and deleted rows until Postgres overwrites them",
]


class Counting(Selecting):
    as_of: Annotated[str, Field(pattern=rf"{snapshots.PATTERN[:-1]}@[0-9]{{1,18}}$", max_length=50_000)] | None = None
    """From a count. What came or changed after it is left alone."""
    cursor: Cursor | None = None
    """The `next` of the answer before."""


class Order(Counting):
    @model_validator(mode="after")
    def _is_meant(self) -> Self:
        if not self.picks_messages and self.route is None:
            raise ValueError("say which messages: give a condition, a time or a route; `true` selects them all")
        return self


class Tally(View):
    """What one request got through. Add up the numbers of the answers until `next` is None."""

    count: int = 0
    in_windows: int = 0
    """How many of those are members of windows."""
    dead_letters: int = 0
    """How many of those are dead letters, which only an erase takes."""
    unevaluated: int = 0
    """Messages that the condition could not be evaluated on, which are not selected."""
    looked_at: int = 0
    next: str | None = None
    """Pass this as `cursor` to go on."""

    def add(self, messages: list[Stored]) -> None:
        self.count += len(messages)
        self.in_windows += sum(type(each) is StoredMember for each in messages)
        self.dead_letters += sum(type(each) is StoredLetter for each in messages)

    def passed(self, page: Page) -> None:
        self.unevaluated += page.unevaluated
        self.looked_at += page.looked_at
        self.next = page.cursor


class Counted(Tally):
    as_of: str
    """Pass this with the cursor, and to the action, which then leaves whatever came after the count."""


class Swept(Tally):
    in_flight: int = 0
    """How many of those cancelled or erased were being published. They may land, but are not retried."""
    left: int = 0
    """Selected messages that came or changed after the count, or moved on meanwhile. Run it again to take them."""
    paused_routes: list[str] = Field(default_factory=list)
    """Routes on which what was flushed still waits, for a resume."""
    out_of_reach: list[str] = Field(default_factory=list)
    """What an erase cannot remove."""


async def count(database: Database, which: Counting, verb: Verb = Verb.CANCEL) -> AsyncGenerator[Counted]:
    """Yields the running totals, of which the last has no `next`."""

    async def start(tx: Transaction) -> str:
        return f"{await snapshots.take(tx)}@{tx.now}"

    total = Counted(as_of=which.as_of or await database.run(start))
    scan = await _scan(database, which, verb, total.as_of)
    async with aclosing(scan.pages(_PARTS[verb], which.cursor)) as pages:
        async for page in pages:
            total.add([stored for stored, _ in page.selected if stored.is_counted])
            total.passed(page)
            yield total
    total.next = None
    yield total


async def sweep(database: Database, order: Order, verb: Verb) -> AsyncGenerator[Swept]:
    """Yields the running totals, of which the last has no `next`."""

    async def take(tx: Transaction, chosen: list[Chosen]) -> tuple[Taken, set[str]]:
        pipeline, at = chosen[0].stored.pipeline, position(tx.now, OPERATOR)
        taken = await taking.take(tx, verb, chosen, at)
        if verb is not Verb.ERASE:
            await action.tell_keys(tx, pipeline, [Reference(key, at, 0) for key in _keys_of(taken.messages)])
        await action.record(tx, len(taken.messages))
        routes = await routes_of(tx, [pipeline]) if verb is Verb.FLUSH else []
        return taken, {each.name for each in routes if each.paused} & {each.route for each in taken.messages}

    scan = await _scan(database, order, verb, order.as_of)
    action = Action(verb, order.pipeline, order.route, f"messages {order.for_audit()}".strip())
    total = Swept(out_of_reach=OUT_OF_REACH if verb is Verb.ERASE else [])
    if not order.cursor:
        await database.run(action.record, 0)
    async with aclosing(scan.pages(_PARTS[verb], order.cursor)) as pages:
        async for page in pages:
            by_pipeline = defaultdict(list)
            for stored, verdict in (selected := page.selected):
                if stored.is_counted:
                    by_pipeline[stored.pipeline].append(Chosen(stored, verdict.rest))
            total.left += len(selected)
            for pipeline, chosen in by_pipeline.items():
                if verb is Verb.ERASE:  # first, since only the messages tell a second run which keys are meant
                    await _erase_history(database, pipeline, [each.stored for each in chosen])
                for some in batched(chosen, _TAKEN_AT_ONCE, strict=False):
                    taken, paused = await database.run(take, list(some))
                    total.add(taken.messages)
                    total.left -= len(taken.messages)
                    total.in_flight += taken.in_flight
                    total.paused_routes = sorted({*total.paused_routes, *paused})
            total.passed(page)
            yield total
    total.next = None
    yield total


async def extent(tx: Transaction, which: Selecting, verb: Verb) -> int:
    """About how many messages a scan will look at."""
    selector = await which.selector(tx)
    letters = await stats.gauge(tx, Gauge.DEAD_LETTERS, selector.pipelines, which.route) if verb is Verb.ERASE else 0
    return await outbox.count(tx, selector) + await keys.gauge(tx, Gauge.MEMBERS, selector) + letters


async def _scan(database: Database, which: Selecting, verb: Verb, as_of: str | None) -> Scan:
    selector = await database.run(which.selector)
    snapshot, _, time = (as_of or "").partition("@")
    letters = Conditions(pipeline=which.pipeline, route=which.route, start=selector.start, end=selector.end)
    return Scan(
        database, selector, AsOf(snapshot, int(time)) if as_of else AsOf(), erases=verb is Verb.ERASE, letters=letters
    )


async def _erase_history(database: Database, pipeline: str, messages: list[Stored]) -> None:
    progress = erasing.Progress() if (its_keys := _keys_of(messages)) else None
    while progress:
        progress = await database.run(erasing.erase_some, pipeline, its_keys, progress)


def _keys_of(messages: list[Stored]) -> set[bytes]:
    """A window may have a key of its own."""
    own = {key for each in messages if (key := each.message.key)}
    return own | {each.at.key for each in messages if type(each) is StoredMember}
