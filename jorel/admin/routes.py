"""Steering whole routes: pause, resume, flush, and moving outputs to another destination."""

import asyncio
import dataclasses
from collections.abc import Mapping

from pydantic import TypeAdapter, ValidationError

from jorel.admin import tallies
from jorel.admin.controls import OPERATOR
from jorel.admin.inputs import Ambiguous, Name, NotFound, RouteName, RouteScope, Snapshot, first_problem
from jorel.admin.names import find_route, nearest, pipelines_of
from jorel.admin.views import Count, View
from jorel.config.graph import cycle_in
from jorel.config.outline import Outline
from jorel.config.values import Topic, resource_path
from jorel.core.edges import PIPELINE, REMOTE, SINK
from jorel.core.message import position
from jorel.errors import JorelError
from jorel.store import catalog, lanes, snapshots, steer
from jorel.store.database import Database, Transaction
from jorel.store.lanes import Lane, LaneKind
from jorel.store.ledger import Gauge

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
        pipeline, was = await find_route(tx, name)
        await tx.execute(
            "UPDATE routes SET paused = %s WHERE pipeline = %s AND name = %s", paused, pipeline, name.route
        )
        return Paused(pipeline=pipeline, route=name.route, paused=paused, changed=was != paused)

    return await database.run(work)


async def flush(database: Database, name: RouteName) -> RouteFlushed:
    """Fires what the route's windows hold at this moment."""

    async def start(tx: Transaction) -> tuple[str, bool, bytes]:
        return *await find_route(tx, name), position(tx.now, OPERATOR)

    async def batch(tx: Transaction, after: bytes) -> tuple[int, bytes | None]:
        found, last = await steer.keys_with_windows(tx, [pipeline], name.route, after, _KEYS_A_BATCH)
        return await steer.flush_windows(tx, pipeline, name.route, found, mark), last

    pipeline, paused, mark = await database.run(start)
    total, after = await database.run(batch, b"")
    while after:
        flushed, after = await database.run(batch, after)
        total += flushed
    return RouteFlushed(pipeline=pipeline, route=name.route, windows=total, paused=paused)


async def count_bound_for(database: Database, order: Move) -> Count:
    as_of = await database.run(
        lambda tx: tx.value(snapshots.TAKE)
    )  # first, so that it covers nothing that the count misses
    moves, _ = await database.run(_moves, order)
    return Count(count=sum([await database.run(_count, old) for old, _ in moves]), as_of=as_of)


async def reroute(database: Database, order: Reroute) -> Rerouted:
    moves, open_windows = await database.run(_moves, order)
    done = Rerouted(open_windows=open_windows)
    for old, new in moves:
        for turn in range(_PASSES):
            await asyncio.sleep(_BETWEEN_PASSES * turn)
            after: bytes | None = b""
            while after is not None:
                moved, after = await database.run(steer.move_outputs, old, new, after, order.as_of)
                done.moved += moved
            if not (left := await database.run(_count, old)):
                await database.run(lanes.recover, old)
                break
        done.left += left
    return done


async def _moves(tx: Transaction, order: Move) -> tuple[list[tuple[Lane, Lane]], int]:
    """Each lane to the old destination with its counterpart, and how many open windows may yet add to them."""
    if order.old.startswith(REMOTE) or order.new.startswith(REMOTE):
        raise JorelError(
            "a remote step cannot be rerouted from or to: its inputs have yet to run the rest of their route"
        )
    pipelines = await pipelines_of(tx, order)
    rows = await tx.rows(
        "SELECT pipeline, route, topic, kind FROM lanes WHERE pipeline = ANY (%s) AND route = coalesce(%s, route)",
        pipelines,
        order.route,
    )
    known = [Lane(pipeline, route, topic, LaneKind(kind)) for pipeline, route, topic, kind in rows]
    old = [lane for lane in known if order.old in (lane.topic, _short(lane.topic))]
    if len(topics := sorted({lane.topic for lane in old})) > 1:
        raise Ambiguous(f"{order.old!r} could be {' or '.join(topics)}: give its whole path")
    name_in_config = _short(order.old).removeprefix(SINK).removeprefix(PIPELINE)
    mentions = await tx.rows(
        """
        SELECT DISTINCT pipeline FROM route_versions
        WHERE pipeline = ANY (%s) AND (position(%s IN definition) > 0 OR position(%s IN definition) > 0)
        """,
        pipelines,
        f'"{name_in_config}"'.encode(),
        f'/topics/{name_in_config}"'.encode(),
    )
    if not old and not mentions:
        raise NotFound(f"nothing is bound for {order.old!r}{nearest(order.old, [_short(row[2]) for row in rows])}")
    outlines = await catalog.outlines(tx)
    moves = [(lane, dataclasses.replace(lane, topic=_destination(lane, order.new, outlines))) for lane in old]
    if any(source == target for source, target in moves):
        raise JorelError("the old destination and the new one are the same")
    return moves, await tallies.gauge(tx, Gauge.WINDOWS, [name for (name,) in mentions], order.route)


def _short(topic: str) -> str:
    return topic.rpartition("/")[2]


def _destination(old: Lane, new: str, outlines: Mapping[str, Outline]) -> str:
    if not new.startswith((SINK, PIPELINE)):
        return _topic_path(old, new, outlines)
    known = [PIPELINE + name for name in outlines] + [SINK + name for each in outlines.values() for name in each.sinks]
    if new not in known:
        raise NotFound(f"no deployed config uses {new!r}{nearest(new, known)}")
    if new.startswith(PIPELINE):
        feeds = {name: each.feeds for name, each in outlines.items()} | {old.pipeline: [new.removeprefix(PIPELINE)]}
        if cycle_in(feeds, old.pipeline):
            raise JorelError(f"{new!r} would bring the messages back to pipeline {old.pipeline!r}")
    return new


def _topic_path(old: Lane, new: str, outlines: Mapping[str, Outline]) -> str:
    try:
        topic = TypeAdapter(Topic).validate_python(new)
    except ValidationError as error:
        raise JorelError(first_problem(error.errors())) from None
    if "/" in topic:
        return topic
    if not old.topic.startswith((SINK, PIPELINE)):
        return resource_path(old.topic.split("/")[1], "topic", topic)
    if old.pipeline not in outlines or not (project := outlines[old.pipeline].settings["project-id"]):
        raise JorelError(f"pipeline {old.pipeline!r} has no project: give the whole path, projects/P/topics/{topic}")
    return resource_path(project, "topic", topic)


async def _count(tx: Transaction, lane: Lane) -> int:
    count: int = await tx.value("SELECT count(*) FROM outbox WHERE lane = %s", lane.id)
    return count
