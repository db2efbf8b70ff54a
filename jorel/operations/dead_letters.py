"""Listing, showing, replaying and purging dead letters."""

import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from datetime import datetime
from typing import Annotated, NamedTuple, Self

from msgspec.structs import replace
from pydantic import BaseModel, Field, model_validator

from jorel.core.effects import DeadLetter, Stage
from jorel.core.limits import MAX_ATTRIBUTES, attribute_flaw
from jorel.core.message import DELAY, OUTPUT_ID
from jorel.core.pipeline import Pipeline
from jorel.core.replay import with_new_delay
from jorel.core.times import to_datetime
from jorel.operations import scan
from jorel.operations.audit import Action
from jorel.operations.inputs import Name, NotFound, Snapshot, Text
from jorel.operations.key_ids import key_fields
from jorel.operations.names import pipelines_of
from jorel.operations.scan import Part, Scan
from jorel.operations.selector import Selecting
from jorel.operations.views import Count, MessageView, View, view
from jorel.store import dead_letters, stats
from jorel.store.db import snapshots
from jorel.store.db.connections import Database, Transaction
from jorel.store.dead_letters import MAX_ID, Conditions, LetterRow
from jorel.store.replay import replay as replay_letters
from jorel.store.stats import Gauge
from jorel.store.stored import StoredLetter, as_cursor, id_in
from jorel.threads import in_thread

Id = Annotated[int, Field(ge=0, le=MAX_ID)]


class DeadLetterView(MessageView):
    id: int
    reason: str
    created: datetime
    pipeline: str
    route: str
    stage: Stage
    topic: str | None
    cancelled: bool


class DeadLetterPage(View):
    items: list[DeadLetterView]
    """Oldest first, without bodies."""
    next: str | None
    """The cursor for the next page, or None at the end."""
    unevaluated: int = 0
    """Those in this page's stretch that `where` could not be evaluated on, which are not listed."""


class Resumable(View):
    """With `where`, a request may stop early. Add up the numbers of the answers until one has no `next`."""

    unevaluated: int | None = None
    """Those that `where` could not be evaluated on, which are not selected."""
    next: str | None = None
    """Pass this as `cursor` to go on."""


class LetterCount(Count, Resumable):
    pass


class Purged(Resumable):
    purged: int = 0


class Filter(Selecting):
    reason: Name | None = None
    """Any part of it."""

    def conditions(self) -> Conditions:
        start, end = self.span()
        return Conditions(pipeline=self.pipeline, route=self.route, reason=self.reason, start=start, end=end)


class PageQuery(Filter):
    limit: Annotated[int, Field(ge=1, le=1000)] = 100
    cursor: Id = 0
    """The `next` of the page before."""


class Counting(Filter):
    as_of: Snapshot | None = None
    """From a count. Dead letters that came after it are left alone."""
    cursor: Annotated[str, Field(pattern=r"^[0-9]{1,18}-[0-9]{1,18}$")] | None = None
    """The `next` of the answer before."""

    def conditions(self) -> Conditions:
        return super().conditions()._replace(as_of=self.as_of)


class Selection(Counting):
    """Those that meet every condition given."""

    ids: Annotated[list[Id], Field(max_length=10_000)] = Field(default_factory=list)
    all: Annotated[bool, Field(strict=True)] = False
    """Needed where there is no condition, so that an empty request takes nothing."""

    @model_validator(mode="after")
    def _is_meant(self) -> Self:
        if not (self.ids or self.all or self.pipeline or self.reason or self.route is not None or self.picks_messages):
            raise ValueError(
                "say which dead letters: give ids, a condition, a time, a route, a reason, a pipeline, or all"
            )
        return self

    def conditions(self) -> Conditions:
        return super().conditions()._replace(ids=self.ids)

    def action(self, name: str) -> Action:
        """A reason can quote a message, so only the use of one is recorded."""
        ids = ", ".join(map(str, self.ids[:10])) + ", ..." * (len(self.ids) > 10)
        parts = [f"dead letters {ids}".strip(), "by reason" * bool(self.reason), self.for_audit()]
        return Action(name, self.pipeline, self.route, ", ".join(filter(None, parts)))


class Mend(BaseModel):
    """Changes to a dead letter's attributes, made before it is replayed."""

    set: Annotated[dict[Text, Text], Field(max_length=MAX_ATTRIBUTES)] = {}
    unset: Annotated[list[Text], Field(max_length=MAX_ATTRIBUTES)] = []

    @model_validator(mode="after")
    def _is_legal(self) -> Self:
        for name, value in self.set.items():
            if flaw := attribute_flaw(name, value):
                raise ValueError(flaw)
        return self

    def applied_to(self, letter: DeadLetter, now: int) -> DeadLetter:
        if DELAY in self.set:
            letter = with_new_delay(letter, now)
        if not self.set and not self.unset:
            return letter
        kept = {name: value for name, value in letter.envelope.attributes.items() if name not in self.unset}
        attributes = kept | self.set
        if attributes == letter.envelope.attributes:
            return letter
        if letter.stage is Stage.OUTPUT:
            attributes.pop(OUTPUT_ID, None)  # one jorel-id always stands for the same bytes
        return replace(letter, envelope=replace(letter.envelope, attributes=attributes))


class Replayed(Resumable):
    replayed: int = 0
    dead_again: int = 0
    """These have new ids."""
    cancelled: int = 0
    """Left as they are, because their key was cancelled."""


class _Batch(NamedTuple):
    ids: list[int]  # of those that are selected
    unevaluated: list[int]
    last: int


async def page(database: Database, query: PageQuery) -> DeadLetterPage:
    ids: list[int] = []
    unevaluated: list[int] = []
    stopped_at, deadline = None, time.monotonic() + scan.CALL_SECONDS
    async with aclosing(_batches(database, query, query.conditions(), query.cursor)) as batches:
        async for batch in batches:
            ids, unevaluated = ids + batch.ids, unevaluated + batch.unevaluated
            if len(ids) > query.limit or (query.where and time.monotonic() > deadline):
                stopped_at = batch.last
                break
    rows = await database.run(_rows, ids[: query.limit])
    last = rows[-1].id if rows and rows[-1].id < ids[-1] else stopped_at
    items = await in_thread(lambda: [_view(row, with_body=False) for row in rows])
    passed = sum(each <= (last or MAX_ID) for each in unevaluated)
    return DeadLetterPage(items=items, next=str(last) if last else None, unevaluated=passed)


async def show(database: Database, letter_id: int) -> DeadLetterView:
    which = Conditions(ids=[letter_id])
    if not 0 < letter_id <= MAX_ID or not (rows := await database.run(dead_letters.rows_after, which, 0)):
        raise NotFound(f"there is no dead letter {letter_id}")
    return _view(rows[0], with_body=True)


async def count(database: Database, which: Counting) -> AsyncGenerator[LetterCount]:
    """Yields the running totals, as `replay` and `purge` do. The last has no `next`."""

    async def at_once(tx: Transaction) -> int:
        pipelines, conditions = await pipelines_of(tx, which), which.conditions()
        if conditions.reason or conditions.ids or conditions.as_of or which.is_timed:
            return await dead_letters.count(tx, conditions)
        return await stats.gauge(tx, Gauge.DEAD_LETTERS, pipelines, which.route)

    total = LetterCount(count=0, as_of=which.as_of or await database.run(snapshots.take))
    if which.where:
        async for ids in _selected(database, which.model_copy(update={"as_of": total.as_of}), total):
            total.count += len(ids)
            yield total
    else:
        total.count = await database.run(at_once)
    yield total


async def replay(
    database: Database, which: Selection, mend: Mend, pipeline_named: Callable[[str], Pipeline]
) -> AsyncGenerator[Replayed]:
    total, action = Replayed(), which.action("replay")

    async def replay_batch(tx: Transaction, ids: list[int]) -> tuple[list[LetterRow], int, int]:
        rows = await _rows(tx, ids)
        letters = {row.id: (row.pipeline, mend.applied_to(row.decoded(), tx.now)) for row in rows if not row.cancelled}
        await _record(tx, action, list(letters))
        return rows, len(letters), await replay_letters(tx, letters, pipeline_named)

    await _begin(database, which, action)
    async for ids in _selected(database, which, total):
        while ids:  # large messages take several transactions
            rows, replayed, dead_again = await database.run(replay_batch, ids)
            total.replayed += replayed - dead_again
            total.dead_again += dead_again
            total.cancelled += len(rows) - replayed
            ids = [each for each in ids if rows and each > rows[-1].id]
        yield total
    yield total


async def purge(database: Database, which: Selection) -> AsyncGenerator[Purged]:
    total, action = Purged(), which.action("purge")

    async def purge_batch(tx: Transaction, ids: list[int]) -> int:
        await _record(tx, action, ids)
        return await dead_letters.remove(tx, ids, cancelled_too=True)

    await _begin(database, which, action)
    async for ids in _selected(database, which, total):
        total.purged += await database.run(purge_batch, ids) if ids else 0
        yield total
    yield total


async def _begin(database: Database, which: Selection, action: Action) -> None:
    """An id that is not there is more likely a slip than a wish to go on without it."""

    async def work(tx: Transaction) -> None:
        await pipelines_of(tx, which)
        if (named := set(which.ids)) and (found := await dead_letters.count(tx, which.conditions())) < len(named):
            raise NotFound(f"found only {found:,} of the {len(named):,} dead letters named; nothing was changed")
        await action.record(tx, 0)

    if not which.cursor:
        await database.run(work)


async def _selected(database: Database, which: Counting, total: Resumable) -> AsyncGenerator[list[int]]:
    """Only what is there when it first starts, since what fails again gets a new id. It keeps the total's cursor."""
    after, until = (
        map(int, which.cursor.split("-")) if which.cursor else (0, await database.run(dead_letters.newest_id))
    )
    total.unevaluated = 0 if which.where else None
    async for batch in _batches(database, which, which.conditions()._replace(until=until), after):
        if total.unevaluated is not None:
            total.unevaluated, total.next = total.unevaluated + len(batch.unevaluated), f"{batch.last}-{until}"
        yield batch.ids
    total.next = None


async def _batches(database: Database, which: Filter, conditions: Conditions, after: int) -> AsyncGenerator[_Batch]:
    selector = await database.run(which.selector)
    if not which.where:
        while ids := await database.run(dead_letters.ids_after, conditions, after):
            yield _Batch(ids, [], after := ids[-1])
        return
    scanning = Scan(database, selector, letters=conditions)
    async for found in scanning.pages([Part.DEAD_LETTERS], Part.DEAD_LETTERS + as_cursor(after).hex()):
        verdicts = {each.id: verdict.is_selected for each, verdict in found.found if isinstance(each, StoredLetter)}
        ids, unevaluated = ([each for each in verdicts if verdicts[each] is wanted] for wanted in (True, None))
        yield _Batch(ids, unevaluated, id_in(found.last))


async def _rows(tx: Transaction, ids: list[int]) -> list[LetterRow]:
    return await dead_letters.rows_after(tx, Conditions(ids=ids), 0) if ids else []


async def _record(tx: Transaction, action: Action, ids: list[int]) -> None:
    by_pipeline = await dead_letters.references(tx, ids)
    for pipeline, letters in by_pipeline.items():
        await action.tell_keys(tx, pipeline, letters)
    await action.record(tx, sum(map(len, by_pipeline.values())))


def _view(row: LetterRow, *, with_body: bool) -> DeadLetterView:
    letter = row.decoded()
    return DeadLetterView.model_validate(
        {
            "id": row.id,
            "reason": letter.reason,
            "created": to_datetime(row.created),
            "pipeline": row.pipeline,
            "route": letter.route,
            "stage": letter.stage,
            "topic": letter.resume_at if letter.stage is Stage.OUTPUT else None,
            "cancelled": letter.cancelled,
            **key_fields(row.pipeline, letter.envelope.key, letter.envelope.attributes),
            **view(letter.envelope, with_body=with_body),
        }
    )
