"""The last hour and the next day, by the minute."""

from bisect import bisect_left
from collections import Counter, defaultdict
from datetime import datetime
from itertools import accumulate

from jorel.core.effects import Outcome
from jorel.core.times import MINUTE, to_datetime
from jorel.operations.inputs import RouteScope
from jorel.operations.names import pipelines_of
from jorel.operations.views import View
from jorel.store import stats
from jorel.store.db.connections import Database, Transaction
from jorel.store.stats import LATENESS_BOUNDS_MS, Gauge, lateness_name

_HOUR, _DAY = 60, 24 * 60


class Minute(View):
    start: datetime
    received: int
    sent: int
    dead: int
    lateness_p50_ms: int | None
    """The bound of the bucket that holds the median, an hour at most. None when nothing was sent."""
    lateness_p99_ms: int | None
    lateness_p50_over: bool
    """Whether the median is over an hour, so that `lateness_p50_ms` is a lower bound and not an upper one."""
    lateness_p99_over: bool


class Due(View):
    start: datetime
    count: int


class RouteHour(View):
    pipeline: str
    route: str
    sent: list[int]
    """For each minute of `last_hour`."""


class Charts(View):
    now: datetime
    last_hour: list[Minute]
    """Oldest first. The last one is the current minute, so it is not yet full."""
    routes: list[RouteHour]
    """Those that sent anything in the last hour."""
    due_next_hour: list[Due]
    """Waiting outputs by the minute, from the current one. Open windows have no outputs yet."""
    due_next_day: list[Due]
    """The same, an hour at a time."""


async def charts(database: Database, which: RouteScope) -> Charts:
    return await database.run(_charts, which)


async def _charts(tx: Transaction, which: RouteScope) -> Charts:
    names, now = await pipelines_of(tx, which), tx.now // MINUTE
    past = range(now - _HOUR + 1, now + 1)
    counts: dict[int, Counter[str]] = defaultdict(Counter)
    sent: dict[tuple[str, str], Counter[int]] = defaultdict(Counter)
    for (pipeline, route, name, minute), count in (await stats.read(tx, past[0], now + _DAY - 1)).items():
        if pipeline in names and which.route in (None, route):
            counts[minute][name] += count
            if name == Outcome.SENT:
                sent[pipeline, route][minute] += count

    def due(length: int, step: int) -> list[Due]:
        return [
            Due(start=to_datetime(start * MINUTE), count=sum(counts[start + each][Gauge.DUE] for each in range(step)))
            for start in range(now, now + length, step)
        ]

    return Charts(
        now=to_datetime(tx.now),
        last_hour=[_minute(minute, counts[minute]) for minute in past],
        routes=[
            RouteHour(pipeline=pipeline, route=route, sent=[by_minute[minute] for minute in past])
            for (pipeline, route), by_minute in sorted(sent.items())
        ],
        due_next_hour=due(_HOUR, 1),
        due_next_day=due(_DAY, _HOUR),
    )


def _minute(minute: int, counts: Counter[str]) -> Minute:
    within = list(accumulate(counts[lateness_name(bound)] for bound in LATENESS_BOUNDS_MS))
    total = within[-1] + counts[lateness_name(None)]

    def percentile(share: float) -> int | None:
        return LATENESS_BOUNDS_MS[min(bisect_left(within, share * total), len(within) - 1)] if total else None

    return Minute(
        start=to_datetime(minute * MINUTE),
        received=counts[Outcome.RECEIVED],
        sent=counts[Outcome.SENT],
        dead=counts[Outcome.DEAD] + counts[Outcome.EXPIRED],
        lateness_p50_ms=percentile(0.5),
        lateness_p99_ms=percentile(0.99),
        lateness_p50_over=within[-1] < 0.5 * total,
        lateness_p99_over=within[-1] < 0.99 * total,
    )
