"""Prometheus metrics: counts of what this replica did, and gauges of what the database holds.

Labels are names from the config, and never anything from a message.
"""

import asyncio
import time
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from prometheus_client import REGISTRY, CollectorRegistry, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from jorel.core.effects import Outcome
from jorel.core.envelope import time_of
from jorel.core.times import MILLISECOND, SECOND
from jorel.core.watermark import Cause
from jorel.operations.status import PipelineStatus, RouteStatus, Status, status
from jorel.service.replica import Replica
from jorel.store.commit import Committed
from jorel.store.db.connections import Database
from jorel.store.db.failures import BrokenQuery, Unavailable
from jorel.store.stats import LATENESS_BOUNDS_MS

_READ_WITHIN_SECONDS = 1.0
_LAG_KEPT_SECONDS = 10.0  # with no input for this long, the last batch says nothing about now
_ROUTE = ["pipeline", "route"]

_ROUTE_GAUGES: dict[str, tuple[str, Callable[[RouteStatus], float]]] = {
    "jorel_waiting_messages": ("Outputs that are not yet sent.", lambda route: route.waiting),
    "jorel_limited_messages": ("Waiting outputs that a rate limit keeps back.", lambda route: route.limited),
    "jorel_overdue_messages": ("Waiting outputs that are past due.", lambda route: route.overdue),
    "jorel_oldest_overdue_seconds": ("How far past due the oldest is.", lambda route: route.oldest_overdue_seconds),
    "jorel_open_windows": ("Windows that have yet to end.", lambda route: route.windows),
    "jorel_window_members": ("Messages that open windows hold.", lambda route: route.in_windows),
    "jorel_dead_letters": ("Dead letters that are kept.", lambda route: route.dead_letters),
    "jorel_route_paused": ("1 while the route is paused.", lambda route: route.paused),
}
_PIPELINE_GAUGES: dict[str, tuple[str, Callable[[PipelineStatus], float]]] = {
    "jorel_ingest_behind_seconds": ("How far the watermark is behind.", lambda each: each.ingest_lag_seconds),
    "jorel_needs_attention": ("1 while a replica cannot run the pipeline.", lambda each: bool(each.attention)),
    "jorel_catch_up_hold": ("1 while keyed messages and windows wait for ingest.", lambda each: each.held),
    "jorel_oldest_overdue_window_seconds": (
        "How long ago the most overdue window should have fired.",
        lambda each: each.oldest_overdue_window_seconds,
    ),
}


@dataclass
class _Lateness:
    within: list[int] = field(default_factory=lambda: [0] * len(LATENESS_BOUNDS_MS))
    count: int = 0
    total: int = 0

    def add(self, in_order: list[int]) -> None:
        for index, bound in enumerate(LATENESS_BOUNDS_MS):
            self.within[index] += bisect_right(in_order, bound * MILLISECOND)
        self.count += len(in_order)
        self.total += sum(in_order[bisect_right(in_order, 0) :])


class Metrics:
    def __init__(self, replica: Replica, database: Database) -> None:
        self._replica, self._database = replica, database
        self._outcomes: Counter[tuple[str, str, Outcome]] = Counter()
        self._lateness: defaultdict[tuple[str, str], _Lateness] = defaultdict(_Lateness)
        self._lags: dict[str, tuple[float, float]] = {}  # each with when it was seen
        self._reading: asyncio.Task[Status | None] | None = None
        self._stored: Status | None = None
        self._registry = CollectorRegistry()
        self._registry.register(self)
        replica.observers.append(self._observe)

    async def scrape(self) -> bytes:
        """Scrapes that overlap share one query, and none waits long for it."""
        if not self._reading or self._reading.done():
            self._reading = asyncio.create_task(self._read())
        done, _ = await asyncio.wait([self._reading], timeout=_READ_WITHIN_SECONDS)
        self._stored = done.pop().result() if done else None
        return generate_latest(self._registry) + generate_latest(REGISTRY)

    def collect(self) -> Iterator[Metric]:
        yield _gauge("jorel_ready", "1 while /readyz answers 200.", [], [([], not self._replica.not_ready())])
        yield _gauge("jorel_database_up", "1 if Postgres answered this scrape.", [], [([], bool(self._stored))])
        yield from self._own()
        if self._stored:
            yield from _shared(self._stored)

    async def _read(self) -> Status | None:
        try:
            return await status(self._database)
        except Unavailable, BrokenQuery:  # the tables may be yet to be made or upgraded
            return None

    def _observe(self, committed: Committed) -> None:
        for route, lateness in committed.lateness.items():
            self._lateness[committed.pipeline, route].add(lateness)
        for (outcome, route, _), messages in committed.effects.outcomes.items():
            self._outcomes[committed.pipeline, route, outcome] += len(messages)
            if outcome is Outcome.RECEIVED and messages:
                lag = max(self._replica.storage.now() - time_of(messages[0].position), 0) / SECOND
                self._lags[committed.pipeline] = lag, time.monotonic()

    def _own(self) -> Iterator[Metric]:
        # A series must be seen at zero, or Prometheus misses its first increase.
        for name, running in self._replica.pipelines.items():
            self._outcomes.setdefault((name, "", Outcome.DEAD), 0)
            for route in running.pipeline.routes_by_name:
                self._lateness.setdefault((name, route), _Lateness())
                self._outcomes.update({(name, route, outcome): 0 for outcome in Outcome})
        outcomes = CounterMetricFamily("jorel_messages", "What became of messages.", labels=[*_ROUTE, "outcome"])
        for labels, count in self._outcomes.items():
            outcomes.add_metric(labels, count)
        yield outcomes

        lateness = HistogramMetricFamily("jorel_lateness_seconds", "From due to confirmed as sent.", labels=_ROUTE)
        bounds = [str(bound / 1000) for bound in LATENESS_BOUNDS_MS] + ["+Inf"]
        for names, each in self._lateness.items():
            lateness.add_metric(names, list(zip(bounds, [*each.within, each.count], strict=True)), each.total / SECOND)
        yield lateness

        reading = {name: each.sources for name, each in self._replica.pipelines.items() if each.sources}
        sources = [([name], all(source.is_open for source in its)) for name, its in reading.items()]
        yield _gauge("jorel_source_open", "1 while messages can arrive from the source.", ["pipeline"], sources)

        recent = {name: lag for name, (lag, at) in self._lags.items() if time.monotonic() - at < _LAG_KEPT_SECONDS}
        lags = [([name], recent.get(name, 0)) for name in self._replica.pipelines]
        yield _gauge("jorel_ingest_lag_seconds", "From published to stored, for the last batch.", ["pipeline"], lags)


def _shared(stored: Status) -> Iterator[Metric]:
    for name, (about, of_route) in _ROUTE_GAUGES.items():
        yield _gauge(name, about, _ROUTE, [([each.pipeline, each.route], of_route(each)) for each in stored.routes])
    for name, (about, of_pipeline) in _PIPELINE_GAUGES.items():
        yield _gauge(name, about, ["pipeline"], [([each.name], of_pipeline(each)) for each in stored.pipelines])
    causes = [([each.name, cause], cause is each.lag_cause) for each in stored.pipelines for cause in Cause]
    yield _gauge("jorel_ingest_behind_cause", "1 for what holds the watermark back.", ["pipeline", "cause"], causes)
    retrying = [([each.pipeline, each.route], sum(lane.retrying for lane in each.lanes)) for each in stored.routes]
    yield _gauge("jorel_retrying_messages", "Outputs that have failed, and back off by themselves.", _ROUTE, retrying)
    lanes = [
        ([route.pipeline, route.route, lane.topic, lane.kind], lane.failures)
        for route in stored.routes
        for lane in route.lanes
    ]
    yield _gauge("jorel_lane_failures", "Failed publishes in a row.", [*_ROUTE, "topic", "kind"], lanes)
    oldest = stored.oldest_transaction_seconds
    yield _gauge("jorel_oldest_transaction_seconds", "Age of the database's oldest transaction.", [], [([], oldest)])


def _gauge(name: str, about: str, labels: list[str], values: Iterable[tuple[Sequence[str], float]]) -> Metric:
    gauge = GaugeMetricFamily(name, about, labels=labels)
    for label_values, value in values:
        gauge.add_metric(label_values, value)
    return gauge
