"""A key's trace: what happened to it, and what of it waits now."""

from datetime import datetime
from typing import Annotated

from pydantic import Field

from jorel.core.effects import Outcome
from jorel.core.envelope import id_of, time_of, type_of
from jorel.core.times import SECOND, to_datetime
from jorel.operations import waiting
from jorel.operations.inputs import KeyName
from jorel.operations.key_ids import key_range
from jorel.operations.names import pipelines_in
from jorel.operations.views import View
from jorel.operations.waiting import Waiting
from jorel.store import dead_letters, history
from jorel.store.db.connections import Database, Transaction
from jorel.store.dead_letters import KeyedLetter
from jorel.store.history import KeyEvent
from jorel.store.ingest import watermarks


class TraceQuery(KeyName):
    limit: Annotated[int, Field(ge=1, le=1000)] = 200
    """The most to give of each list."""


class TraceEvent(View):
    at: datetime
    outcome: Outcome
    pipeline: str
    route: str
    message_type: str
    message_id: str
    """Pub/Sub's id for the input, or `operator` for a cancel or flush from the CLI or the API."""
    publish_time: datetime
    due: datetime | None
    detail: str
    """The topic that it was sent to, the reason that it is dead, or the kind of control."""


class TracedDeadLetter(View):
    id: int
    created: datetime
    pipeline: str
    route: str
    message_type: str
    reason: str
    cancelled: bool


class Trace(View):
    id: str
    events: list[TraceEvent]
    """The latest, oldest first."""
    waiting: list[Waiting]
    dead_letters: list[TracedDeadLetter]
    truncated: bool
    """Whether the key has more than these lists hold."""
    kept_seconds: float
    """How long events are kept: the config's `trace-window`."""


async def trace(database: Database, query: TraceQuery) -> Trace:
    return await database.run(_trace, query)


async def _trace(tx: Transaction, query: TraceQuery) -> Trace:
    story = Trace(id=query.id, events=[], waiting=[], dead_letters=[], truncated=False, kept_seconds=0)
    for pipeline in await pipelines_in(tx, query.pipeline):
        first, last = key_range(pipeline, query)
        events, more_events = await history.latest(tx, pipeline, first, last, query.limit)
        waits, more_waits = await waiting.of_keys(tx, first, last, query.limit)
        letters = await dead_letters.of_keys(tx, first, last, query.limit + 1)
        story.events += [_event(pipeline, event) for event in events]
        story.waiting += [each.model_copy(update={"key_id": query.id}) for each in waits]
        story.dead_letters += map(_dead_letter, letters[: query.limit])
        story.truncated |= more_events or more_waits or len(letters) > query.limit
        kept = (await watermarks.read(tx, pipeline)).trace_window
        story.kept_seconds = min(kept / SECOND, story.kept_seconds or kept)
    story.events.sort(key=lambda event: event.at)
    return story


def _event(pipeline: str, event: KeyEvent) -> TraceEvent:
    return TraceEvent(
        at=to_datetime(event.at),
        outcome=event.outcome,
        pipeline=pipeline,
        route=event.route,
        message_type=type_of(event.key),
        message_id=id_of(event.position).decode(),
        publish_time=to_datetime(time_of(event.position)),
        due=to_datetime(event.due) if event.due else None,
        detail=event.detail,
    )


def _dead_letter(letter: KeyedLetter) -> TracedDeadLetter:
    return TracedDeadLetter(
        id=letter.id,
        created=to_datetime(letter.created),
        pipeline=letter.pipeline,
        route=letter.route,
        message_type=type_of(letter.key),
        reason=letter.reason,
        cancelled=letter.cancelled,
    )
