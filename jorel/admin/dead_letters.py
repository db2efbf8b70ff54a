"""Listing, showing, replaying and purging dead letters."""

from collections.abc import AsyncIterator, Callable
from datetime import datetime
from typing import Annotated, Any, Self

from msgspec.structs import replace
from pydantic import BaseModel, Field, model_validator

from jorel.admin import tallies
from jorel.admin.inputs import MAX_ID, Name, NotFound, RouteScope, Snapshot, Text
from jorel.admin.key_ids import key_fields
from jorel.admin.names import pipelines_of
from jorel.admin.views import Count, MessageView, View, view
from jorel.core.limits import MAX_ATTRIBUTES, attribute_flaw
from jorel.core.message import OUTPUT_ID
from jorel.core.pipeline import Pipeline
from jorel.core.plan import DeadLetter, Stage
from jorel.core.times import to_datetime
from jorel.store import snapshots
from jorel.store.arrays import bigints
from jorel.store.codec import decode_message
from jorel.store.database import Database, Row, Transaction
from jorel.store.dead_letters import remove
from jorel.store.ledger import Gauge
from jorel.store.replay import replay as replay_letters

_BATCH_ROWS = 2_000
_BATCH_BYTES = 8_000_000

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
        kept = {name: value for name, value in letter.message.attributes.items() if name not in self.unset}
        attributes = kept | self.set
        if attributes == letter.message.attributes:
            return letter
        if letter.stage is Stage.OUTPUT:
            attributes.pop(OUTPUT_ID, None)  # one jorel-id always stands for the same bytes
        return replace(letter, message=replace(letter.message, attributes=attributes))


class Replayed(View):
    replayed: int = 0
    dead_again: int = 0
    """These have new ids."""
    cancelled: int = 0
    """Left as they are, because their key was cancelled."""


async def page(database: Database, query: PageQuery) -> DeadLetterPage:
    async def work(tx: Transaction) -> DeadLetterPage:
        await pipelines_of(tx, query)
        rows = await _batch(tx, query, query.cursor, limit=query.limit)
        more = rows and await _following(tx, "id", query, rows[-1][0], limit=1)
        items = await tx.meanwhile(lambda: [_view(row, with_body=False) for row in rows])
        return DeadLetterPage(items=items, next=str(rows[-1][0]) if more else None)

    return await database.run(work)


async def show(database: Database, letter_id: int) -> DeadLetterView:
    if not 0 < letter_id <= MAX_ID or not (rows := await database.run(_batch, Selection(ids=[letter_id]), 0)):
        raise NotFound(f"there is no dead letter {letter_id}")
    return _view(rows[0], with_body=True)


async def count(database: Database, which: Filter) -> Count:
    async def work(tx: Transaction) -> Count:
        pipelines = await pipelines_of(tx, which)
        as_of = await tx.value(snapshots.TAKE)  # first, so that it covers nothing that the count misses
        if not which.reason and not _ids(which):
            return Count(count=await tallies.gauge(tx, Gauge.DEAD_LETTERS, pipelines, which.route), as_of=as_of)
        where, parameters = _where(which, 0, MAX_ID)
        return Count(
            count=await tx.value(f"SELECT count(*) FROM dead_letters WHERE {where}", **parameters), as_of=as_of
        )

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
    newest = await _start(database, which)

    async def replay_batch(tx: Transaction, after: int) -> tuple[list[Row], int, int]:
        rows = await _batch(tx, which, after, newest)
        letters = {row[0]: (row[2], mend.applied_to(letter)) for row in rows if not (letter := _letter(row)).cancelled}
        return rows, len(letters), await replay_letters(tx, letters, pipeline_named)

    rows, replayed, dead_again = await database.run(replay_batch, 0)
    while rows:
        total.replayed += replayed - dead_again
        total.dead_again += dead_again
        total.cancelled += len(rows) - replayed
        yield total
        rows, replayed, dead_again = await database.run(replay_batch, rows[-1][0])


async def purge(database: Database, which: Selection) -> int:
    """Only what is there when it starts."""
    total, newest = 0, await _start(database, which)

    async def purge_batch(tx: Transaction, after: int) -> tuple[list[int], int]:
        ids = [row[0] for row in await _following(tx, "id", which, after, newest)]
        return ids, await remove(tx, ids, cancelled_too=True)

    ids, purged = await database.run(purge_batch, 0)
    while ids:
        total += purged
        ids, purged = await database.run(purge_batch, ids[-1])
    return total


async def _start(database: Database, which: Selection) -> int:
    """Checks the selection, and returns the newest id that there is."""
    await database.run(pipelines_of, which)
    await require_all(database, which)
    return int(await database.run(lambda tx: tx.value("SELECT coalesce(max(id), 0) FROM dead_letters")))


def _ids(which: Filter) -> list[int]:
    return which.ids if isinstance(which, Selection) else []


def _where(which: Filter, after: int, until: int) -> tuple[str, dict[str, Any]]:
    given = {
        "id > %(after)s AND id <= %(until)s": True,
        "id = ANY (%(ids)s)": bool(_ids(which)),
        "pipeline = %(pipeline)s": which.pipeline is not None,
        "route = %(route)s": which.route is not None,
        "strpos(reason, %(reason)s) > 0": which.reason is not None,
        snapshots.written_by(which.as_of if isinstance(which, Selection) else None): True,
    }
    parameters = dict(which) | {"after": after, "until": until, "ids": bigints(_ids(which))}
    return " AND ".join(condition for condition, holds in given.items() if holds), parameters


async def _following(
    tx: Transaction, columns: str, which: Filter, after: int, until: int = MAX_ID, limit: int = _BATCH_ROWS
) -> list[Row]:
    where, parameters = _where(which, after, until)
    return await tx.rows(f"SELECT {columns} FROM dead_letters WHERE {where} ORDER BY id LIMIT {limit}", **parameters)


async def _batch(
    tx: Transaction, which: Filter, after: int, until: int = MAX_ID, limit: int = _BATCH_ROWS
) -> list[Row]:
    """The next rows, cut by bytes as well as by count."""
    before = "sum(octet_length(message)) OVER (ORDER BY id ROWS UNBOUNDED PRECEDING) - octet_length(message)"
    message = f"CASE WHEN {before} < {_BATCH_BYTES} THEN message END"
    columns = f"id, created, pipeline, {message}, reason, route, stage, place, cancelled"
    return [row for row in await _following(tx, columns, which, after, until, limit) if row[3] is not None]


def _letter(row: Row) -> DeadLetter:
    message, reason, route, stage, place, cancelled = row[3:]
    return DeadLetter(decode_message(message), reason, route, Stage(stage), place, cancelled)


def _view(row: Row, *, with_body: bool) -> DeadLetterView:
    letter = _letter(row)
    return DeadLetterView.model_validate(
        {
            "id": row[0],
            "reason": letter.reason,
            "created": to_datetime(row[1]),
            "pipeline": row[2],
            "route": letter.route,
            "stage": letter.stage,
            "topic": letter.place if letter.stage is Stage.OUTPUT else None,
            "cancelled": letter.cancelled,
            **key_fields(row[2], letter.message.key, letter.message.attributes),
            **view(letter.message, with_body=with_body),
        }
    )
