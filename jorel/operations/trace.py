"""A key's trace: what happened to it, and what of it waits now."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from jorel.core.effects import Outcome
from jorel.core.envelope import KEY_PREFIX_BYTES, id_of, time_of, type_of
from jorel.core.times import SECOND, to_datetime
from jorel.operations.inputs import KeyName
from jorel.operations.key_ids import stand_in_for
from jorel.operations.names import pipelines_in
from jorel.operations.story import Story, keys_of
from jorel.operations.views import View
from jorel.operations.waiting import Waiting
from jorel.store.db.connections import Database, Transaction
from jorel.store.dead_letters import KeyedLetter
from jorel.store.history import KeyEvent
from jorel.store.ingest import watermarks


class TraceQuery(KeyName):
    limit: Annotated[int, Field(ge=1, le=1000)] = 200
    """The most to give of each list."""


class TraceEvent(View):
    at: datetime
    outcome: Outcome | Literal["rekeyed", "windowed"]
    """`rekeyed` is a step giving it another id, and `windowed` its entering a window with a key of its own."""
    pipeline: str
    route: str
    message_type: str
    message_id: str
    """Pub/Sub's id for the input, or `operator` for a cancel or flush from the CLI or the API."""
    publish_time: datetime
    due: datetime | None
    detail: str
    """The topic that it was sent to, the reason that it is dead, or the kind of control."""
    key_id: str | None
    """The id under which it happened, or after a change of key the new one. None if a step left it with no key."""
    from_key_id: str | None = None
    """The id before a change of key, if it had one."""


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
    told = Trace(id=query.id, events=[], waiting=[], dead_letters=[], truncated=False, kept_seconds=0)
    for pipeline in await pipelines_in(tx, query.pipeline):
        story = Story(tx, pipeline, query.limit)
        await story.gather(query)
        told.events += [_event(story, event) for event in story.events]
        told.waiting += story.waits
        told.dead_letters += map(_dead_letter, story.letters)
        told.truncated |= story.truncated
        kept = (await watermarks.read(tx, pipeline)).trace_window
        told.kept_seconds = min(kept / SECOND, told.kept_seconds or kept)
    told.events.sort(key=lambda event: event.at)
    return told


def _event(story: Story, event: KeyEvent) -> TraceEvent:
    def named(key: bytes) -> str | None:
        return story.names.get(key[:KEY_PREFIX_BYTES], stand_in_for(story.pipeline, key)) if key else None

    told = TraceEvent(
        at=to_datetime(event.at),
        outcome=event.outcome,
        pipeline=story.pipeline,
        route=event.route,
        message_type=type_of(event.key),
        message_id=id_of(event.position).decode(),
        publish_time=to_datetime(time_of(event.position)),
        due=to_datetime(event.due) if event.due else None,
        detail=event.detail,
        key_id=named(event.key),
    )
    if event.link:
        told.outcome = "windowed" if event.link.window else "rekeyed"
        told.from_key_id, told.key_id = map(named, keys_of(event))
        told.detail = f"from {told.from_key_id or 'no key'} to {told.key_id or 'no key'}"
    return told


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
