"""Is it keeping up? Counts come from the tallies, so the cost does not grow with what waits."""

from collections import Counter, defaultdict
from datetime import datetime

from pydantic import Field

from jorel.admin import tallies
from jorel.admin.names import pipelines_in
from jorel.admin.views import View
from jorel.core.health import MAX_LAG, Health
from jorel.core.plan import Outcome
from jorel.core.times import MINUTE, SECOND, to_datetime
from jorel.store import catalog
from jorel.store.database import Database, Row, Transaction
from jorel.store.ledger import LATENESS_BOUNDS_MS, TOTAL, Gauge, Tally, lateness_name
from jorel.store.outbox import place_of

_MOST_COUNTED = 20_000  # of a lane's rows in the current minute, which the tallies cannot split at now

Route = tuple[str, str]  # with its pipeline first


class PipelineStatus(View):
    name: str
    running: bool
    """Whether a replica has reported in the last 5 s."""
    attention: str | None
    """Why a replica has stopped it. Its messages are kept."""
    last_beat: datetime
    ingest_lag_seconds: float
    """How long ago ingest last kept up. Zero while it does."""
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
    overdue: int
    oldest_overdue_seconds: float
    next_due: datetime | None
    """The earliest due time of a waiting output, which is past if one is overdue."""
    dead_letters: int
    received_per_second: float
    """Over the last one to two minutes, as is `sent_per_second`."""
    sent_per_second: float
    outcomes: dict[str, int]
    """Totals since the tables were made."""
    lateness: list[int]
    """Outputs ever sent in each bucket of `lateness_bounds_ms`, and then the later ones. Not cumulative."""
    lanes: list[LaneStatus]


class Status(View):
    now: datetime
    pipelines: list[PipelineStatus]
    routes: list[RouteStatus]
    oldest_transaction_seconds: float
    """Of the transactions in this database that Jor-El's role may see. A long one keeps vacuum from its work."""
    lateness_bounds_ms: list[int] = Field(default_factory=lambda: list(LATENESS_BOUNDS_MS))


async def status(database: Database, pipeline: str | None = None) -> Status:
    return await database.run(_status, pipeline)


async def _status(tx: Transaction, pipeline: str | None) -> Status:
    names, minute = await pipelines_in(tx, pipeline), tx.now // MINUTE
    counts: dict[Route, Counter[Tally]] = defaultdict(Counter)
    for tally, count in (await tallies.read(tx, TOTAL, minute, summed_before=minute - 1)).items():
        counts[tally.pipeline, tally.route][tally] = count
    lanes: dict[Route, list[Row]] = defaultdict(list)
    for row in await _lanes(tx):
        lanes[row[0], row[1]].append(row[2:])
    paused = {row[:2]: row[2] for row in await tx.rows("SELECT pipeline, name, paused FROM routes")}
    routes = sorted(route for route in paused.keys() | counts.keys() if route[0] in names)
    oldest = await tx.value(
        """
        SELECT extract(epoch FROM clock_timestamp() - min(xact_start))::float8 FROM pg_stat_activity
        WHERE datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid()
        """
    )
    return Status(
        now=to_datetime(tx.now),
        pipelines=[each for each in await _pipelines(tx) if each.name in names],
        routes=[_route(tx.now, route, paused.get(route, False), counts[route], lanes[route]) for route in routes],
        oldest_transaction_seconds=max(oldest or 0, 0),
    )


async def _pipelines(tx: Transaction) -> list[PipelineStatus]:
    rows = await tx.rows(
        """
        SELECT name, catch_up_limit, trace_window,
            (SELECT wake FROM keys WHERE pipeline = pipelines.name AND wake IS NOT NULL ORDER BY wake LIMIT 1),
            clock, beat_at, caught_up_at, behind_at, held_since
        FROM pipelines ORDER BY name
        """
    )
    reasons = {name: entry.attention for name, entry in (await catalog.entries(tx)).items()}
    return [
        PipelineStatus(
            name=name,
            attention=reasons.get(name),
            running=tx.now - (health := Health(*shared)).beat_at < MAX_LAG,
            last_beat=to_datetime(health.beat_at),
            ingest_lag_seconds=_since(health.caught_up_at, tx.now) if health.is_behind(tx.now) else 0,
            held=health.holds(tx.now, limit),
            oldest_overdue_window_seconds=_since(wake, tx.now),
            trace_window_seconds=trace_window / SECOND,
        )
        for name, limit, trace_window, wake, *shared in rows
    ]


async def _lanes(tx: Transaction) -> list[Row]:
    """Each lane with its first due time, and its rows in this minute: those before now and, if many, those after."""
    return await tx.rows(
        """
        SELECT pipeline, route, topic, kind, failures, error, retry_at, head.due, past.count, coming.count
        FROM lanes
        LEFT JOIN LATERAL (SELECT due, place FROM outbox WHERE lane = lanes.id ORDER BY place LIMIT 1) head ON true,
        LATERAL (SELECT count(*) FROM (
            SELECT FROM outbox
            WHERE lane = lanes.id AND place >= greatest(%(start)s, coalesce(head.place, %(now)s)) AND place < %(now)s
            ORDER BY place LIMIT %(most)s
        ) counted) past,
        LATERAL (SELECT count(*) FROM (
            SELECT FROM outbox WHERE lane = lanes.id AND place >= %(now)s AND place < %(end)s
            ORDER BY place LIMIT CASE WHEN past.count = %(most)s THEN %(most)s ELSE 0 END
        ) counted) coming
        ORDER BY topic, kind
        """,
        start=place_of(tx.now // MINUTE * MINUTE),
        now=place_of(tx.now + 1),
        end=place_of((tx.now // MINUTE + 1) * MINUTE),
        most=_MOST_COUNTED,
    )


def _route(now: int, route: Route, paused: bool, counts: Counter[Tally], lanes: list[Row]) -> RouteStatus:
    totals: Counter[str] = Counter()
    recent: Counter[str] = Counter()
    for tally, count in counts.items():
        totals[tally.name] += count
        recent[tally.name] += count * (tally.minute != TOTAL)
    seconds = (MINUTE + now % MINUTE) / SECOND
    next_due = min((lane[5] for lane in lanes if lane[5] is not None), default=None)
    this_minute = counts[Tally(*route, Gauge.DUE, now // MINUTE)]
    return RouteStatus(
        pipeline=route[0],
        route=route[1],
        paused=paused,
        waiting=totals[Gauge.WAITING],
        in_windows=totals[Gauge.MEMBERS],
        windows=totals[Gauge.WINDOWS],
        overdue=totals[Gauge.DUE] - this_minute + _overdue_this_minute(this_minute, lanes, now),
        oldest_overdue_seconds=_since(next_due, now),
        next_due=None if next_due is None else to_datetime(next_due),
        dead_letters=totals[Gauge.DEAD_LETTERS],
        received_per_second=recent[Outcome.RECEIVED] / seconds,
        sent_per_second=recent[Outcome.SENT] / seconds,
        outcomes={outcome.value: totals[outcome] for outcome in Outcome},
        lateness=[totals[lateness_name(bound)] for bound in (*LATENESS_BOUNDS_MS, None)],
        lanes=[_lane(*lane[:6]) for lane in lanes],
    )


def _overdue_this_minute(total: int, lanes: list[Row], now: int) -> int:
    """Exact, unless a lane has too many rows before now to count. Then it is worked out from those after."""
    past, coming = sum(lane[6] for lane in lanes), [lane[7] for lane in lanes if lane[6] == _MOST_COUNTED]
    if not coming:
        return min(past, total)
    at_most = total - sum(coming)
    return at_most if max(coming) < _MOST_COUNTED else min(max(past, total * (now % MINUTE) // MINUTE), at_most)


def _lane(topic: str, kind: str, failures: int, error: str | None, retry_at: int, due: int | None) -> LaneStatus:
    if not failures or due is None:
        return LaneStatus(topic=topic, kind=kind, failures=0, error=None, retry_at=None)
    return LaneStatus(topic=topic, kind=kind, failures=failures, error=error, retry_at=to_datetime(retry_at))


def _since(instant: int | None, now: int) -> float:
    return 0 if instant is None else max(now - instant, 0) / SECOND
