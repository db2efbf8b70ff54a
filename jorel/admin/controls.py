"""Cancelling and flushing a key. Each is a control message, published at the database's now."""

from dataclasses import dataclass
from datetime import datetime

from jorel.admin import trace
from jorel.admin.inputs import Ambiguous, KeyName, NotFound
from jorel.admin.key_ids import key_named
from jorel.admin.names import pipelines_in
from jorel.admin.views import View
from jorel.core.message import CONTROL, KEY_PREFIX_BYTES, Message, position
from jorel.core.plan import Control, Outcome, Plan
from jorel.core.windows.model import KeyState
from jorel.store import health, keys, steer
from jorel.store.database import Database, Transaction

OPERATOR = "operator"  # stands where a control message has its id
_EVENTS_READ = 100
_TYPES_NAMED = 10
_MOST_IN_FLIGHT = 50_000  # in one lane, whose earliest rows go first


class Controlled(View):
    pipeline: str
    id: str
    type: str
    """The type of the key that was acted on. Empty for messages that have none."""
    other_types: list[str]
    """Where no type was given: the other types that have this id, which were left alone."""
    waiting: int
    """The waiting outputs that it reached."""
    in_windows: int
    """The messages in open windows that it reached."""
    last_sent: datetime | None
    """When the key's latest output went out, if one did within `trace-window`."""


class Cancelled(Controlled):
    caught: int
    """`waiting` and `in_windows` together. These will not go out."""
    in_flight: int
    """Outputs that were being published. They may land, but are not retried."""
    dead_letters: int
    """Marked as cancelled, so that a replay leaves them."""
    too_late: bool
    """Something was in flight, or nothing was caught and the key has been sent."""


class Flushed(Controlled):
    paused_routes: list[str]
    """Routes on which what was flushed still waits, for a resume."""


@dataclass
class _Reach:
    """A key, and what an operator's control finds there."""

    key: bytes
    mark: bytes
    clock: int
    outputs: list[tuple[int, bytes, int, int | None]]  # lane, place, due and sequence of those that may be in flight
    routes: set[str]
    found: Controlled


async def cancel(database: Database, name: KeyName) -> Cancelled:
    async def work(tx: Transaction) -> Cancelled:
        reach = await _reach(tx, name)
        dead_letters = await tx.value(
            "SELECT count(*) FROM dead_letters WHERE key = %s AND NOT cancelled AND position < %s",
            reach.key,
            reach.mark,
        )
        await _apply(tx, Control.CANCEL, reach)
        found, in_flight = reach.found, await steer.count_leased(tx, reach.outputs)
        found.waiting -= in_flight
        caught = found.waiting + found.in_windows
        too_late = bool(in_flight or (not caught and found.last_sent))
        return Cancelled(
            **dict(found), caught=caught, in_flight=in_flight, dead_letters=dead_letters, too_late=too_late
        )

    return await database.run(work)


async def flush(database: Database, name: KeyName) -> Flushed:
    async def work(tx: Transaction) -> Flushed:
        reach = await _reach(tx, name)
        await _apply(tx, Control.FLUSH, reach)
        paused = await tx.rows("SELECT name FROM routes WHERE pipeline = %s AND paused", reach.found.pipeline)
        return Flushed(**dict(reach.found), paused_routes=sorted(reach.routes & {route for (route,) in paused}))

    return await database.run(work)


async def _apply(tx: Transaction, control: Control, reach: _Reach) -> None:
    message = Message(b"", {CONTROL: control.value}, "", tx.now, reach.mark, 0, reach.key)
    plan = Plan(tx.now, controls=[(control, message)])
    plan.outcomes[Outcome.CONTROL, ""].append(message)
    await keys.apply(tx, reach.found.pipeline, {}, plan, reach.clock)


async def _reach(tx: Transaction, name: KeyName) -> _Reach:
    """Locks the key and its outputs, so that what it counts is what the control then acts on."""
    pipeline, message_type, other_types = await _complete(tx, name)
    key, mark = key_named(pipeline, message_type, name.id), position(tx.now, OPERATOR)
    clock = (await health.read(tx, pipeline)).clock_at(tx.now)
    state = (await keys.lock(tx, [key], clock))[key]
    outputs = await tx.rows(
        """
        SELECT lane, place, due, sequence, (SELECT route FROM lanes WHERE id = lane), total FROM (
            SELECT *, row_number() OVER (PARTITION BY lane ORDER BY place) AS number, count(*) OVER () AS total FROM (
                SELECT lane, place, due, sequence FROM outbox WHERE key = %s AND position < %s FOR UPDATE
            ) locked
        ) numbered
        WHERE number <= %s
        """,
        key,
        mark,
        _MOST_IN_FLIGHT,
    )
    events, _ = await trace.events_of(tx, pipeline, KeyName(id=name.id, type=message_type), _EVENTS_READ)
    found = Controlled(
        pipeline=pipeline,
        id=name.id,
        type=message_type,
        other_types=other_types,
        waiting=outputs[0][5] if outputs else 0,
        in_windows=await _members_before(tx, key, state, mark),
        last_sent=max((event.at for event in events if event.outcome is Outcome.SENT), default=None),
    )
    routes = {row[4] for row in outputs} | {queue.route for queue in state.queues}
    return _Reach(key, mark, clock, [row[:4] for row in outputs], routes, found)


async def _members_before(tx: Transaction, key: bytes, state: KeyState, mark: bytes) -> int:
    """Not those that are reduced already, or that an earlier cancel has left for the timer to drop."""
    inline = [member for queue in state.queues for member in queue.members if state.cancelled < member.rank < mark]
    stored: int = await tx.value(
        "SELECT count(*) FROM members WHERE key = %s AND rank > %s AND rank < %s", key, state.cancelled, mark
    )
    return len(inline) + stored


async def _complete(tx: Transaction, name: KeyName) -> tuple[str, str, list[str]]:
    """The pipeline and type that the name means, and the id's other types. A guess never picks among several."""
    if not (pipelines := await pipelines_in(tx, name.pipeline)):
        raise NotFound("no replica has run on this database yet")
    known = {pipeline: types for pipeline in pipelines if (types := await _known_types(tx, pipeline, name))}
    if len(candidates := list(known) or pipelines) > 1:
        if not known:
            raise NotFound(f"no pipeline knows the id {name.id!r}")
        raise Ambiguous(f"the id {name.id!r} is in the pipelines {_listed(candidates)}: say which; nothing was changed")
    types = known.get(candidates[0], [name.type or ""])
    # As in a control message, no type means the key that has none, wherever that key exists.
    if len(types) > 1 and types[0]:
        raise Ambiguous(f"the id {name.id!r} has the types {_listed(types)}: say which type; nothing was changed")
    return candidates[0], types[0], types[1:]


async def _known_types(tx: Transaction, pipeline: str, name: KeyName) -> list[str]:
    """Those already sent count too: a late cancel of order 1042 must not fall on product 1042."""
    first, last = trace.key_range(pipeline, name)
    tables = [
        f"SELECT key FROM {table} WHERE key BETWEEN %(first)s AND %(last)s"
        for table in ("outbox", "dead_letters", "keys")
    ]
    # An idle key's row may be all that an earlier control left behind.
    rows = await tx.rows(" UNION ".join(tables) + " AND idle_since IS NULL", first=first, last=last)
    events, _ = await trace.events_of(tx, pipeline, name, _EVENTS_READ)
    return sorted(
        {key[KEY_PREFIX_BYTES:].decode() for (key,) in rows} | {event.message_type for event in events if event.route}
    )


def _listed(names: list[str]) -> str:
    return ", ".join(map(repr, names[:_TYPES_NAMED])) + " and more" * (len(names) > _TYPES_NAMED)
