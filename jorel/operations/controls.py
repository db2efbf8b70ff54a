"""Cancelling and flushing a key. Each acts as a control message would that was published at the database's now."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from jorel.core.effects import Control, Effects, Mark, Outcome
from jorel.core.envelope import position, type_of
from jorel.core.times import to_datetime
from jorel.operations.audit import Action
from jorel.operations.inputs import Ambiguous, KeyName, KeyNames, NotFound
from jorel.operations.key_ids import key_named, key_range
from jorel.operations.names import pipelines_in
from jorel.operations.views import View
from jorel.store import dead_letters, history
from jorel.store.commit import commit
from jorel.store.db.connections import Database, Transaction
from jorel.store.keys import listing
from jorel.store.keys.rows import LockedKeys, lock_keys
from jorel.store.outbox.in_flight import LockedOutput, count_leased, lock_outputs
from jorel.store.outbox.routes import routes_of

OPERATOR = "operator"  # stands where a control message has its id
_EVENTS_READ = 100
_TYPES_NAMED = 10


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


class _Aim(NamedTuple):
    pipeline: str
    id: str
    type: str
    other_types: list[str]


@dataclass
class _Reach:
    """An operator's control, and what it finds on its key."""

    mark: Mark
    held: LockedKeys
    outputs: list[LockedOutput]  # those that may be in flight
    routes: set[str]
    found: Controlled


async def cancel(database: Database, name: KeyName) -> Cancelled:
    return (await _on_each(database, [name], _cancel))[0]


async def flush(database: Database, name: KeyName) -> Flushed:
    return (await _on_each(database, [name], _flush))[0]


async def cancel_each(database: Database, names: KeyNames) -> list[Cancelled]:
    return await _on_each(database, names.each(), _cancel)


async def flush_each(database: Database, names: KeyNames) -> list[Flushed]:
    return await _on_each(database, names.each(), _flush)


async def _on_each[T: Controlled](
    database: Database, names: list[KeyName], act: Callable[[Transaction, _Aim], Awaitable[T]]
) -> list[T]:
    """Every name is looked up first, so one that is ambiguous leaves them all as they are."""
    done = []
    for aims in [await database.run(_complete, name) for name in names]:
        answers = [await database.run(act, aim) for aim in aims]
        done.append(max(answers, key=lambda answer: answer.waiting + answer.in_windows))
    return done


async def _cancel(tx: Transaction, aim: _Aim) -> Cancelled:
    reach = await _reach(tx, aim, Control.CANCEL)
    flagged = await dead_letters.count_cancellable(tx, reach.mark)
    await _apply(tx, reach)
    found, in_flight = reach.found, await count_leased(tx, reach.outputs)
    found.waiting -= in_flight
    caught = found.waiting + found.in_windows
    too_late = bool(in_flight or (not caught and found.last_sent))
    return Cancelled(**dict(found), caught=caught, in_flight=in_flight, dead_letters=flagged, too_late=too_late)


async def _flush(tx: Transaction, aim: _Aim) -> Flushed:
    reach = await _reach(tx, aim, Control.FLUSH)
    await _apply(tx, reach)
    paused = {route.name for route in await routes_of(tx, [aim.pipeline]) if route.paused}
    return Flushed(**dict(reach.found), paused_routes=sorted(reach.routes & paused))


async def _apply(tx: Transaction, reach: _Reach) -> None:
    effects = Effects(marks=[reach.mark])
    found, mark = reach.found, reach.mark
    target = f"a key of type {found.type}" if found.type else "a key"
    action = Action(mark.control, found.pipeline, target=target, keys=[mark.key])
    effects.note(Outcome.CONTROL, "", [mark], await action.signature(tx))
    await commit(tx, found.pipeline, effects, held=reach.held)
    await action.record(tx, found.waiting + found.in_windows)


async def _reach(tx: Transaction, aim: _Aim, control: Control) -> _Reach:
    """Locks the key and its outputs, so that what it counts is what the control then acts on."""
    pipeline, key = aim.pipeline, key_named(aim.pipeline, aim.type, aim.id)
    mark = Mark(key, position(tx.now, OPERATOR), 0, control)
    events, _ = await history.latest(tx, pipeline, key, key, _EVENTS_READ)  # slow, so before any lock
    held = await lock_keys(tx, pipeline, {key})
    waiting, outputs = await lock_outputs(tx, key, mark.position)
    found = Controlled(
        **aim._asdict(),
        waiting=waiting,
        in_windows=await listing.count_members(tx, key, held[key], mark.position),
        last_sent=max((to_datetime(event.at) for event in events if event.outcome is Outcome.SENT), default=None),
    )
    routes = {output.route for output in outputs} | {queue.route for queue in held[key].queues}
    return _Reach(mark, held, outputs, routes, found)


async def _complete(tx: Transaction, name: KeyName) -> list[_Aim]:
    """The key that the name means. A guess never picks among several."""
    if not (pipelines := await pipelines_in(tx, name.pipeline)):
        raise NotFound("no replica has run on this database yet")
    known = {pipeline: types for pipeline in pipelines if (types := await _known_types(tx, pipeline, name))}
    if not known:  # its message may be unread, in any of them
        return [_Aim(pipeline, name.id, name.type or "", []) for pipeline in pipelines]
    if len(candidates := list(known)) > 1:
        raise Ambiguous(f"the id {name.id!r} is in the pipelines {_listed(candidates)}: say which; nothing was changed")
    types = known[candidates[0]]
    # As in a control message, no type means the key that has none, wherever that key exists.
    if len(types) > 1 and types[0]:
        raise Ambiguous(f"the id {name.id!r} has the types {_listed(types)}: say which type; nothing was changed")
    return [_Aim(candidates[0], name.id, types[0], types[1:])]


async def _known_types(tx: Transaction, pipeline: str, name: KeyName) -> list[str]:
    """Those already sent count too: a late cancel of order 1042 must not fall on product 1042."""
    first, last = key_range(pipeline, name)
    keys = await listing.in_use_between(tx, first, last)
    events, _ = await history.latest(tx, pipeline, first, last, _EVENTS_READ)
    keys += [event.key for event in events if event.route]
    return sorted(set(map(type_of, keys)))


def _listed(names: list[str]) -> str:
    return ", ".join(map(repr, names[:_TYPES_NAMED])) + " and more" * (len(names) > _TYPES_NAMED)
