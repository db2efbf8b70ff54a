"""The status of pipelines and routes. Counts come from the tallies, so the cost does not grow with what waits."""

from collections import Counter, defaultdict
from datetime import datetime

from pydantic import Field

from jorel.core.effects import Outcome
from jorel.core.times import MINUTE, SECOND, to_datetime
from jorel.core.watermark import LATE, NO_REPLICA, Cause, watermark_of
from jorel.operations.health import Health, judge
from jorel.operations.names import pipelines_in
from jorel.operations.views import View
from jorel.store import stats, upkeep
from jorel.store.db.clock import Clock
from jorel.store.db.connections import Database, Transaction
from jorel.store.ingest import watermarks
from jorel.store.outbox.listing import LaneState, lane_states
from jorel.store.outbox.routes import RouteRow, routes_of
from jorel.store.pipelines import registry
from jorel.store.pipelines.listing import NextWindow, next_windows, pipeline_states
from jorel.store.stats import LATENESS_BOUNDS_MS, TOTAL, Gauge, Tally, lateness_name

_MOST_COUNTED = 20_000  # of a lane's rows in the current minute, which the tallies cannot split at now

Route = tuple[str, str]  # with its pipeline first


class PipelineStatus(View):
    name: str
    running: bool
    """Whether a replica has reported in the last 5 s."""
    reading: bool
    """Whether a replica is reading all its sources. A deleted subscription makes it false."""
    attention: str | None
    """Why a replica has stopped it. Its messages are kept."""
    last_beat: datetime
    ingest_lag_seconds: float
    """How far the watermark is behind the present. Zero while that is under 2 s."""
    lag_cause: Cause | None
    lagging_feeder: str | None
    """The pipeline that feeds this one and holds it back, where that is the cause."""
    held: bool
    """Whether keyed messages and windows wait for ingest to catch up."""
    oldest_overdue_window_seconds: float
    trace_window_seconds: float


class LaneStatus(View):
    topic: str
    kind: str
    failures: int
    """Failed publishes in a row. Zero for a lane that is well, or empty."""
    error: str | None
    retry_at: datetime | None
    retrying: int
    """Outputs that have failed, and back off by themselves. At most 20,000 are counted."""


class RouteStatus(View):
    pipeline: str
    route: str
    """Empty for what reached no route: controls, and some dead letters."""
    paused: bool
    waiting: int
    """Outputs that are not yet sent, the overdue ones included."""
    in_windows: int
    """Messages that open windows hold."""
    windows: int
    limited: int
    """Outputs that are due, and wait for the route's rate limit. They are not overdue."""
    overdue: int
    oldest_overdue_seconds: float
    next_due: datetime | None
    """The earliest due time of a waiting output, which is past if one is overdue, or its turn under a rate limit."""
    next_window: datetime | None
    """When one of its windows or repeats is next due. None if only a count or a flush fires them."""
    next_window_or_later: bool
    """Whether that is only a bound, because over 1,000 windows of other routes come first."""
    dead_letters: int
    received_per_second: float
    """Over the last one to two minutes, as is `sent_per_second`."""
    sent_per_second: float
    """Zero while the route is paused, or no replica runs its pipeline."""
    outcomes: dict[str, int]
    """Totals since the tables were made."""
    lateness: list[int]
    """Outputs ever sent in each bucket of `lateness_bounds_ms`, and then the later ones. Not cumulative."""
    lanes: list[LaneStatus]


class Status(View):
    now: datetime
    health: Health
    pipelines: list[PipelineStatus]
    routes: list[RouteStatus]
    oldest_transaction_seconds: float
    """Of the transactions in this database that Jor-El's role may see. A long one keeps vacuum from its work."""
    clock_behind_seconds: float
    """How far the database's clock has been set back from the true time. `now` is corrected for it."""
    lateness_bounds_ms: list[int] = Field(default_factory=lambda: list(LATENESS_BOUNDS_MS))


async def status(database: Database, pipeline: str | None = None) -> Status:
    return await database.run(_status, pipeline, database.clock)


async def _status(tx: Transaction, pipeline: str | None, clock: Clock) -> Status:
    names, minute = await pipelines_in(tx, pipeline), tx.now // MINUTE
    counts: dict[Route, Counter[Tally]] = defaultdict(Counter)
    for tally, count in (await stats.read(tx, TOTAL, minute, summed_before=minute - 1)).items():
        counts[tally.pipeline, tally.route][tally] = count
    lanes: dict[Route, list[LaneState]] = defaultdict(list)
    for lane in await lane_states(tx, _MOST_COUNTED):
        lanes[lane.pipeline, lane.route].append(lane)
    rows = {(route.pipeline, route.name): route for route in await routes_of(tx, names)}
    routes = sorted((owner, route) for owner, route in rows.keys() | counts.keys() if owner in names)
    windows = await next_windows(tx, [each for each in routes if counts[each][Tally(*each, Gauge.WINDOWS, TOTAL)]])
    pipelines = [each for each in await _pipelines(tx) if each.name in names]
    running = {each.name for each in pipelines if each.running}
    told = []
    for each in routes:
        row, window = rows.get(each, RouteRow(*each, False, 0)), windows.get(each, NextWindow())
        told.append(_route(tx.now, row, counts[each], lanes[each], window, row.pipeline in running))
    transaction, behind = await upkeep.oldest_transaction_seconds(tx), clock.correction / SECOND
    return Status(
        now=to_datetime(tx.now),
        health=judge(pipelines, told, transaction, behind),
        pipelines=pipelines,
        routes=told,
        oldest_transaction_seconds=transaction,
        clock_behind_seconds=behind,
    )


async def _pipelines(tx: Transaction) -> list[PipelineStatus]:
    reasons = {name: entry.attention for name, entry in (await registry.entries(tx)).items()}
    states, inputs, found = await pipeline_states(tx), await watermarks.all_inputs(tx), []
    for name, trace_window, wake in [state for state in states if state.name in inputs]:
        watermark, reported_at = watermark_of(name, inputs, tx.now, limited=False), inputs[name].reading.reported_at
        lags = tx.now - watermark.at > LATE
        found.append(
            PipelineStatus(
                name=name,
                attention=reasons.get(name),
                reading=inputs[name].reading.own_watermark(tx.now).cause is not Cause.NOT_READING,
                running=tx.now - reported_at < NO_REPLICA,
                last_beat=to_datetime(reported_at),
                ingest_lag_seconds=_since(watermark.at, tx.now) if lags else 0,
                lag_cause=watermark.cause if lags else None,
                lagging_feeder=watermark.feeder if lags else None,
                held=tx.now - watermark_of(name, inputs, tx.now).at > LATE,
                oldest_overdue_window_seconds=_since(wake, tx.now),
                trace_window_seconds=trace_window / SECOND,
            )
        )
    return found


def _route(
    now: int, row: RouteRow, counts: Counter[Tally], lanes: list[LaneState], window: NextWindow, running: bool
) -> RouteStatus:
    totals: Counter[str] = Counter()
    recent: Counter[str] = Counter()
    for tally, count in counts.items():
        totals[tally.name] += count
        recent[tally.name] += count * (tally.minute != TOTAL)
    seconds = (MINUTE + now % MINUTE) / SECOND
    pipeline, name, paused, held_until = row
    due, parked = (counts[Tally(pipeline, name, gauge, now // MINUTE)] for gauge in (Gauge.DUE, Gauge.LIMITED))
    limited, this_minute = totals[Gauge.LIMITED], due - parked
    overdue = totals[Gauge.DUE] - limited - this_minute + _overdue_this_minute(this_minute, lanes, now)
    # The first row of a queue is overdue once its turn has come.
    missed = min(sum(lane.woken for lane in lanes), limited)
    overdue, limited = overdue + missed, limited - missed
    times = [time for lane in lanes for time in (lane.late_since, lane.first_wake if limited or missed else None)]
    next_due = min((time for time in times if time is not None), default=None)
    if next_due is not None and not any(lane.failures for lane in lanes if lane.first_due is not None):
        next_due = max(next_due, held_until)
        if now - held_until < LATE:  # the limit on the whole route is what keeps its messages back
            retrying = min(sum(lane.retrying for lane in lanes), overdue)
            overdue, limited = retrying, limited + overdue - retrying
    return RouteStatus(
        pipeline=pipeline,
        route=name,
        paused=paused,
        waiting=totals[Gauge.WAITING],
        in_windows=totals[Gauge.MEMBERS],
        windows=totals[Gauge.WINDOWS],
        limited=limited,
        overdue=overdue,
        oldest_overdue_seconds=_since(next_due, now) if overdue or not limited else 0,
        next_due=None if next_due is None else to_datetime(next_due),
        next_window=None if window.at is None else to_datetime(window.at),
        next_window_or_later=window.or_later,
        dead_letters=totals[Gauge.DEAD_LETTERS],
        received_per_second=recent[Outcome.RECEIVED] / seconds,
        sent_per_second=recent[Outcome.SENT] / seconds if running and not paused else 0,
        outcomes={outcome.value: totals[outcome] for outcome in Outcome},
        lateness=[totals[lateness_name(bound)] for bound in (*LATENESS_BOUNDS_MS, None)],
        lanes=[_lane(lane) for lane in lanes],
    )


def _overdue_this_minute(total: int, lanes: list[LaneState], now: int) -> int:
    """Exact, unless a lane has too many rows before now to count. Then it is worked out from those after."""
    past = sum(lane.past for lane in lanes)
    coming = [lane.coming for lane in lanes if lane.past >= _MOST_COUNTED]
    if not coming:
        return min(past, total)
    at_most = total - sum(coming)
    return at_most if max(coming) < _MOST_COUNTED else min(max(past, total * (now % MINUTE) // MINUTE), at_most)


def _lane(lane: LaneState) -> LaneStatus:
    failing = bool(lane.failures) and lane.first_due is not None
    return LaneStatus(
        topic=lane.destination,
        kind=lane.kind,
        failures=lane.failures if failing else 0,
        error=lane.error if failing else lane.retry_error,
        retry_at=to_datetime(lane.retry_at) if failing else None,
        retrying=lane.retrying,
    )


def _since(instant: int | None, now: int) -> float:
    return 0 if instant is None else max(now - instant, 0) / SECOND
