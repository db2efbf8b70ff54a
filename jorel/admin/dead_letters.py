"""Listing, showing, replaying and purging dead letters."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from msgspec.structs import replace
from pydantic import BaseModel
from sqlalchemy import ColumnElement, Select, func, select

from jorel.admin.sql import fetch
from jorel.admin.views import MessageView, view
from jorel.core.limits import attribute_flaw
from jorel.core.message import OUTPUT_ID
from jorel.core.pipeline import Pipeline
from jorel.core.plan import DeadLetter, Stage
from jorel.core.times import to_datetime
from jorel.errors import JorelError
from jorel.store.codec import clean, decode_message
from jorel.store.database import Database, Row, Transaction
from jorel.store.dead_letters import remove
from jorel.store.replay import replay as replay_letters
from jorel.store.tables import dead_letters

_BATCH_ROWS = 2_000
_BATCH_BYTES = 8_000_000
_c = dead_letters.c
_LETTER = (_c.message, _c.reason, _c.route, _c.stage, _c.place, _c.cancelled)


class NotFound(JorelError):
    pass


class DeadLetterView(MessageView):
    id: int
    reason: str
    created: datetime
    pipeline: str
    route: str
    stage: Stage
    topic: str | None
    cancelled: bool


@dataclass(frozen=True)
class Filter:
    ids: Sequence[int] = ()
    route: str | None = None
    reason: str | None = None  # any part of it

    def conditions(self) -> list[ColumnElement[bool]]:
        conditions: list[ColumnElement[bool]] = []
        if self.ids:
            conditions.append(_c.id.in_([each for each in self.ids if 0 < each < 2**63]))
        if self.route is not None:
            conditions.append(_c.route == clean(self.route))
        if self.reason is not None:
            conditions.append(func.strpos(_c.reason, clean(self.reason)) > 0)
        return conditions


@dataclass(frozen=True)
class Mend:
    """Changes to a dead letter's attributes, made before it is replayed."""

    set: Mapping[str, str] = field(default_factory=dict)
    unset: Sequence[str] = ()

    def __post_init__(self) -> None:
        for name, value in self.set.items():
            if flaw := attribute_flaw(name, value):
                raise JorelError(flaw)

    def applied_to(self, letter: DeadLetter) -> DeadLetter:
        kept = {name: value for name, value in letter.message.attributes.items() if name not in self.unset}
        attributes = kept | dict(self.set)
        if attributes == letter.message.attributes:
            return letter
        if letter.stage is Stage.OUTPUT:
            attributes.pop(OUTPUT_ID, None)  # one jorel-id always stands for the same bytes
        return replace(letter, message=replace(letter.message, attributes=attributes))


class Replayed(BaseModel):
    replayed: int = 0
    dead_again: int = 0
    cancelled: int = 0
    """Left as they are, because their key was cancelled."""


async def page(database: Database, which: Filter, limit: int, after: int = 0) -> list[DeadLetterView]:
    """Oldest first, without bodies."""
    views: list[DeadLetterView] = []
    while len(views) < limit and (rows := await database.run(_batch, which.conditions(), after, limit - len(views))):
        views += [_view(row, with_body=False) for row in rows]
        after = views[-1].id
    return views


async def show(database: Database, letter_id: int) -> DeadLetterView:
    if not (rows := await database.run(_batch, Filter([letter_id]).conditions(), 0, 1)):
        raise NotFound(f"there is no dead letter {letter_id}")
    return _view(rows[0], with_body=True)


async def count(database: Database, which: Filter) -> int:
    [(total,)] = await database.run(fetch, select(func.count()).where(_c.id > 0, *which.conditions()))
    return int(total)


async def replay(
    database: Database, which: Filter, mend: Mend, pipeline_named: Callable[[str], Pipeline]
) -> AsyncIterator[Replayed]:
    """Yields the running totals after each batch."""
    total = Replayed()
    # What fails again gets a new id, and must not be picked up again.
    [(newest,)] = await database.run(fetch, select(func.coalesce(func.max(_c.id), 0)))
    conditions = [*which.conditions(), _c.id <= newest]

    async def replay_batch(tx: Transaction, after: int) -> tuple[list[Row], int, int]:
        rows = await _batch(tx, conditions, after, _BATCH_ROWS)
        letters = {row[0]: (row[2], mend.applied_to(letter)) for row in rows if not (letter := _letter(row)).cancelled}
        return rows, len(letters), await replay_letters(tx, letters, pipeline_named)

    rows, replayed, dead_again = await database.run(replay_batch, 0)
    while rows:
        total.replayed += replayed - dead_again
        total.dead_again += dead_again
        total.cancelled += len(rows) - replayed
        yield total
        rows, replayed, dead_again = await database.run(replay_batch, rows[-1][0])


async def purge(database: Database, which: Filter) -> AsyncIterator[int]:
    """Yields the running total after each batch."""

    async def purge_batch(tx: Transaction, after: int) -> tuple[list[int], int]:
        ids = [row[0] for row in await fetch(tx, _following(select(_c.id), which.conditions(), after, _BATCH_ROWS))]
        return ids, await remove(tx, ids, cancelled_too=True)

    total = 0
    ids, purged = await database.run(purge_batch, 0)
    while ids:
        yield (total := total + purged)
        ids, purged = await database.run(purge_batch, ids[-1])


def _following(query: Select[*Row], conditions: list[ColumnElement[bool]], after: int, limit: int) -> Select[*Row]:
    return query.where(_c.id > after, *conditions).order_by(_c.id).limit(limit)


async def _batch(tx: Transaction, conditions: list[ColumnElement[bool]], after: int, limit: int) -> list[Row]:
    """The next rows, cut by bytes as well as by count."""
    size = func.octet_length(_c.message)
    before = (func.sum(size).over(order_by=_c.id) - size).label("before")
    query = select(_c.id, _c.created, _c.pipeline, *_LETTER, before)
    *columns, before_each = (rows := _following(query, conditions, after, min(limit, _BATCH_ROWS)).subquery()).c
    return await fetch(tx, select(*columns).where(before_each < _BATCH_BYTES).order_by(rows.c.id))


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
            **view(letter.message, with_body=with_body),
        }
    )
