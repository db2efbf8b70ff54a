"""Listing, showing, replaying and purging dead letters."""

from collections.abc import AsyncIterator, Callable
from datetime import datetime
from typing import Annotated, Self

from msgspec.structs import replace
from pydantic import BaseModel, Field, model_validator

from jorel.core.effects import DeadLetter, Stage
from jorel.core.limits import MAX_ATTRIBUTES, attribute_flaw
from jorel.core.message import OUTPUT_ID
from jorel.core.pipeline import Pipeline
from jorel.core.times import to_datetime
from jorel.operations.audit import Action
from jorel.operations.inputs import Name, NotFound, RouteScope, Snapshot, Text
from jorel.operations.key_ids import key_fields
from jorel.operations.names import pipelines_of
from jorel.operations.views import Count, MessageView, View, view
from jorel.store import dead_letters, stats
from jorel.store.db import snapshots
from jorel.store.db.connections import Database, Transaction
from jorel.store.dead_letters import MAX_ID, Conditions, LetterRow
from jorel.store.replay import replay as replay_letters
from jorel.store.stats import Gauge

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


class Filter(RouteScope):
    reason: Name | None = None
    """Any part of it."""

    def conditions(self) -> Conditions:
        return Conditions(pipeline=self.pipeline, route=self.route, reason=self.reason)


class PageQuery(Filter):
    limit: Annotated[int, Field(ge=1, le=1000)] = 100
    cursor: Id = 0
    """The `next` of the page before."""


class Selection(Filter):
    """Those that meet every condition given."""

    ids: Annotated[list[Id], Field(max_length=10_000)] = Field(default_factory=list)
    all: Annotated[bool, Field(strict=True)] = False
    """Needed where there is no condition, so that an empty request takes nothing."""
    as_of: Snapshot | None = None
    """From a count. Dead letters that came after it are left alone."""

    @model_validator(mode="after")
    def _is_meant(self) -> Self:
        if not (self.ids or self.all or self.pipeline or self.reason or self.route is not None):
            raise ValueError("say which dead letters: give ids, a route, a reason, a pipeline, or all")
        return self

    def conditions(self) -> Conditions:
        return super().conditions()._replace(ids=self.ids, as_of=self.as_of)

    def action(self, name: str) -> Action:
        """A reason can quote a message, so only the use of one is recorded."""
        ids = ", ".join(map(str, self.ids[:10])) + ", ..." * (len(self.ids) > 10)
        return Action(
            name, self.pipeline, self.route, f"dead letters {ids}".strip() + ", by reason" * bool(self.reason)
        )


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

    def applied_to(self, letter: DeadLetter) -> DeadLetter:
        if not self.set and not self.unset:
            return letter
        kept = {name: value for name, value in letter.envelope.attributes.items() if name not in self.unset}
        attributes = kept | self.set
        if attributes == letter.envelope.attributes:
            return letter
        if letter.stage is Stage.OUTPUT:
            attributes.pop(OUTPUT_ID, None)  # one jorel-id always stands for the same bytes
        return replace(letter, envelope=replace(letter.envelope, attributes=attributes))


class Replayed(View):
    replayed: int = 0
    dead_again: int = 0
    """These have new ids."""
    cancelled: int = 0
    """Left as they are, because their key was cancelled."""


async def page(database: Database, query: PageQuery) -> DeadLetterPage:
    async def work(tx: Transaction) -> DeadLetterPage:
        await pipelines_of(tx, query)
        rows = await dead_letters.rows_after(tx, query.conditions(), query.cursor, query.limit)
        more = rows and await dead_letters.ids_after(tx, query.conditions(), rows[-1].id, limit=1)
        items = await tx.meanwhile(lambda: [_view(row, with_body=False) for row in rows])
        return DeadLetterPage(items=items, next=str(rows[-1].id) if more else None)

    return await database.run(work)


async def show(database: Database, letter_id: int) -> DeadLetterView:
    which = Conditions(ids=[letter_id])
    if not 0 < letter_id <= MAX_ID or not (rows := await database.run(dead_letters.rows_after, which, 0)):
        raise NotFound(f"there is no dead letter {letter_id}")
    return _view(rows[0], with_body=True)


async def count(database: Database, which: Filter) -> Count:
    async def work(tx: Transaction) -> Count:
        pipelines, conditions = await pipelines_of(tx, which), which.conditions()
        as_of = await snapshots.take(tx)
        if conditions.reason or conditions.ids:
            return Count(count=await dead_letters.count(tx, conditions), as_of=as_of)
        return Count(count=await stats.gauge(tx, Gauge.DEAD_LETTERS, pipelines, which.route), as_of=as_of)

    return await database.run(work)


async def require_all(database: Database, which: Selection) -> None:
    """An id that is not there is more likely a slip than a wish to go on without it."""
    if (named := set(which.ids)) and (found := (await count(database, which)).count) < len(named):
        raise NotFound(f"found only {found:,} of the {len(named):,} dead letters named; nothing was changed")


async def replay(
    database: Database, which: Selection, mend: Mend, pipeline_named: Callable[[str], Pipeline]
) -> AsyncIterator[Replayed]:
    """Yields the running totals after each batch."""
    total = Replayed()
    # What fails again gets a new id, and must not be picked up again.
    conditions, action = await _present(database, which), which.action("replay")

    async def replay_batch(tx: Transaction, after: int) -> tuple[list[LetterRow], int, int]:
        rows = await dead_letters.rows_after(tx, conditions, after)
        letters = {row.id: (row.pipeline, mend.applied_to(row.decoded())) for row in rows if not row.cancelled}
        await _record(tx, action, list(letters))
        return rows, len(letters), await replay_letters(tx, letters, pipeline_named)

    rows, replayed, dead_again = await database.run(replay_batch, 0)
    while rows:
        total.replayed += replayed - dead_again
        total.dead_again += dead_again
        total.cancelled += len(rows) - replayed
        yield total
        rows, replayed, dead_again = await database.run(replay_batch, rows[-1].id)


async def purge(database: Database, which: Selection) -> int:
    """Only what is there when it starts."""
    total, conditions, action = 0, await _present(database, which), which.action("purge")

    async def purge_batch(tx: Transaction, after: int) -> tuple[list[int], int]:
        ids = await dead_letters.ids_after(tx, conditions, after)
        await _record(tx, action, ids)
        return ids, await dead_letters.remove(tx, ids, cancelled_too=True)

    ids, purged = await database.run(purge_batch, 0)
    while ids:
        total += purged
        ids, purged = await database.run(purge_batch, ids[-1])
    return total


async def _record(tx: Transaction, action: Action, ids: list[int]) -> None:
    by_pipeline = await dead_letters.references(tx, ids)
    for pipeline, letters in by_pipeline.items():
        await action.tell_keys(tx, pipeline, letters)
    await action.record(tx, sum(map(len, by_pipeline.values())))


async def _present(database: Database, which: Selection) -> Conditions:
    """Checks the selection, and narrows it to the dead letters that are there now."""
    await database.run(pipelines_of, which)
    await require_all(database, which)
    return which.conditions()._replace(until=await database.run(dead_letters.newest_id))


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
