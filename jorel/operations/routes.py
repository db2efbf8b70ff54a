"""Acting on whole routes: pause, resume, flush, and moving outputs to another destination."""

import asyncio
import dataclasses
from collections.abc import Mapping
from contextlib import suppress

from pydantic import TypeAdapter, ValidationError

from jorel.config.outline import Outline
from jorel.config.reading.graph import cycle_in
from jorel.config.schema.values import Topic as TopicName
from jorel.config.schema.values import resource_path
from jorel.core.destination import Destination, Feed, RemoteStep, Sink, Topic, parse_destination
from jorel.core.envelope import Reference, position
from jorel.errors import JorelError
from jorel.operations.audit import Action
from jorel.operations.controls import OPERATOR
from jorel.operations.inputs import Ambiguous, Name, NotFound, RouteName, RouteScope, Snapshot, first_problem
from jorel.operations.names import find_route, nearest, pipelines_of
from jorel.operations.views import Count, View
from jorel.store import stats
from jorel.store.db import snapshots
from jorel.store.db.connections import Database, Transaction
from jorel.store.keys import firing, listing
from jorel.store.outbox import lanes, routes
from jorel.store.outbox.lanes import Lane
from jorel.store.outbox.reroute import count_outputs, lanes_of, move_outputs
from jorel.store.pipelines import registry, route_versions
from jorel.store.stats import Gauge

_KEYS_A_BATCH = 500
_PASSES = 4  # over a lane: a publish to a missing topic fails at once, which frees its rows for the next
_BETWEEN_PASSES = 0.2


class Paused(View):
    pipeline: str
    route: str
    paused: bool
    changed: bool


class RouteFlushed(View):
    pipeline: str
    route: str
    windows: int
    paused: bool
    """Whether the windows' outputs will wait for a resume."""


class Move(RouteScope):
    old: Name
    """A topic's short name, projects/P/topics/T, sink:NAME or pipeline:NAME."""
    new: Name
    """The same. A short name is in the old topic's project, or else in the pipeline's."""


class Reroute(Move):
    as_of: Snapshot | None = None
    """From a count. Outputs that came after it are left alone."""


class Rerouted(View):
    moved: int = 0
    left: int = 0
    """Outputs that still wait for the old topic, because they were being published or came meanwhile."""
    open_windows: int = 0
    """At most this many open windows will yet send to the old topic. Reroute again once they have fired."""


async def set_paused(database: Database, name: RouteName, paused: bool) -> Paused:
    async def work(tx: Transaction) -> Paused:
        route = await find_route(tx, name)
        routes.set_paused(tx, route, paused)
        await Action("pause" if paused else "resume", route.pipeline, route.name).record(
            tx, int(route.paused != paused)
        )
        return Paused(pipeline=route.pipeline, route=route.name, paused=paused, changed=route.paused != paused)

    return await database.run(work)


async def flush(database: Database, name: RouteName) -> RouteFlushed:
    """Fires what the route's windows hold at this moment."""

    async def start(tx: Transaction) -> tuple[routes.RouteRow, bytes]:
        return await find_route(tx, name), position(tx.now, OPERATOR)

    async def batch(tx: Transaction, after: bytes) -> tuple[int, bytes | None]:
        found, last = await listing.with_windows(tx, [route.pipeline], route.name, after, _KEYS_A_BATCH)
        flushed = await firing.flush_route(tx, route.pipeline, route.name, set(found), flushed_at)
        await action.tell_keys(tx, route.pipeline, [Reference(key, flushed_at, 0) for key in flushed])
        await action.record(tx, windows := sum(flushed.values()))
        return windows, last

    route, flushed_at = await database.run(start)
    action = Action("flush", route.pipeline, route.name, "its windows")
    total, after = await database.run(batch, b"")
    while after:
        flushed, after = await database.run(batch, after)
        total += flushed
    return RouteFlushed(pipeline=route.pipeline, route=route.name, windows=total, paused=route.paused)


async def count_bound_for(database: Database, order: Move) -> Count:
    as_of = await database.run(snapshots.take)
    moves, _ = await database.run(_moves, order)
    return Count(count=sum([await database.run(count_outputs, old) for old, _ in moves]), as_of=as_of)


async def reroute(database: Database, order: Reroute) -> Rerouted:
    async def move(tx: Transaction, old: Lane, new: Lane, after: bytes) -> tuple[int, bytes | None]:
        moved, last = await move_outputs(tx, old, new, after, order.as_of)
        await action.record(tx, moved)
        return moved, last

    moves, open_windows = await database.run(_moves, order)
    action = Action("reroute", order.pipeline, order.route, f"{order.old} to {order.new}")
    done = Rerouted(open_windows=open_windows)
    for old, new in moves:
        for attempt in range(_PASSES):
            await asyncio.sleep(_BETWEEN_PASSES * attempt)
            after: bytes | None = b""
            while after is not None:
                moved, after = await database.run(move, old, new, after)
                done.moved += moved
            if not (left := await database.run(_left_in, old)):
                break
        done.left += left
    return done


async def _left_in(tx: Transaction, lane: Lane) -> int:
    """A lane that has been emptied forgets its failures."""
    if not (left := await count_outputs(tx, lane)):
        lanes.recover(tx, lane)
    return left


async def _moves(tx: Transaction, order: Move) -> tuple[list[tuple[Lane, Lane]], int]:
    """Each lane to the old destination with its counterpart, and how many open windows may yet add to them."""
    old, new = _parse_typed(order.old), _parse_typed(order.new)
    pipelines = await pipelines_of(tx, order)
    known = await lanes_of(tx, pipelines, order.route)
    sources = [lane for lane in known if old in (lane.destination, _short(lane.destination))]
    if len(topics := sorted({str(lane.destination) for lane in sources})) > 1:
        raise Ambiguous(f"{order.old!r} could be {' or '.join(topics)}: give its whole path")
    senders = [
        pipeline
        for pipeline, destinations in await route_versions.destinations_of(tx, pipelines)
        if any(old in (each, _short(each)) for each in destinations)
    ]
    if not sources and not senders:
        hint = nearest(order.old, [str(_short(lane.destination)) for lane in known])
        raise NotFound(f"nothing is bound for {order.old!r}{hint}")
    outlines = await registry.outlines(tx)
    moves = [(lane, dataclasses.replace(lane, destination=_checked(lane, new, outlines))) for lane in sources]
    if any(source == target for source, target in moves):
        raise JorelError("the old destination and the new one are the same")
    return moves, await stats.gauge(tx, Gauge.WINDOWS, senders, order.route)


def _parse_typed(text: str) -> Topic | Sink | Feed:
    """A topic may be left with only its short name."""
    with suppress(ValueError):  # only the version of a remote step can fail to parse
        if not isinstance(destination := parse_destination(text), RemoteStep):
            return destination
    raise JorelError("a remote step cannot be rerouted from or to: its inputs have yet to run the rest of their route")


def _short(destination: Destination) -> Destination:
    return Topic(destination.path.rpartition("/")[2]) if isinstance(destination, Topic) else destination


def _checked(old: Lane, new: Topic | Sink | Feed, outlines: Mapping[str, Outline]) -> Destination:
    """The new destination in full, if this lane's outputs can go there."""
    known: list[Destination] = [
        *map(Feed, outlines),
        *(Sink(name) for each in outlines.values() for name in each.sinks),
    ]
    match new:
        case Topic(name):
            return Topic(_topic_path(old, name, outlines))
        case _ if new not in known:
            raise NotFound(f"no deployed config uses {str(new)!r}{nearest(str(new), list(map(str, known)))}")
        case Feed(fed):
            feeds = {name: each.feeds for name, each in outlines.items()} | {old.pipeline: [fed]}
            if cycle_in(feeds, old.pipeline):
                raise JorelError(f"{str(new)!r} would bring the messages back to pipeline {old.pipeline!r}")
    return new


def _topic_path(old: Lane, name: str, outlines: Mapping[str, Outline]) -> str:
    try:
        topic = TypeAdapter(TopicName).validate_python(name)
    except ValidationError as error:
        raise JorelError(first_problem(error.errors())) from None
    if "/" in topic:
        return topic
    if isinstance(old.destination, Topic):
        return resource_path(old.destination.path.split("/")[1], "topic", topic)
    if old.pipeline not in outlines or not (project := outlines[old.pipeline].settings["project-id"]):
        raise JorelError(f"pipeline {old.pipeline!r} has no project: give the whole path, projects/P/topics/{topic}")
    return resource_path(project, "topic", topic)
