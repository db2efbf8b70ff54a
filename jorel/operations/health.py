"""One verdict on health, over every pipeline. The command and the page both show it, so they cannot disagree."""

from collections.abc import Iterator
from datetime import datetime
from typing import TYPE_CHECKING, Literal

from jorel.core.times import SECOND, format_duration
from jorel.core.watermark import Cause
from jorel.operations.views import View

if TYPE_CHECKING:
    from jorel.operations.status import PipelineStatus, RouteStatus

LATE_SECONDS = 5  # anything is overdue for the moment that its publish takes
_LONG_TRANSACTION_SECONDS, _HARMFUL_TRANSACTION_SECONDS = 60, 600

type Level = Literal["ok", "warn", "bad"]
type Kind = Literal[
    "attention", "stopped", "not-reading", "failing", "behind", "late", "retrying", "paused", "transaction", "clock"
]

# The gravest first.
_KINDS: dict[Kind, tuple[Level, str]] = {
    "attention": ("bad", "A pipeline needs attention"),
    "stopped": ("bad", "A pipeline is not running"),
    "not-reading": ("bad", "Input is not being read"),
    "failing": ("bad", "A topic is failing"),
    "behind": ("warn", "Catching up"),
    "late": ("warn", "Running late"),
    "retrying": ("warn", "Retrying some messages"),
    "paused": ("warn", "A route is paused"),
    "transaction": ("warn", "A transaction is holding Postgres up"),
    "clock": ("warn", "The database's clock is behind"),
}
_LAG_CAUSES = {
    Cause.NOT_READING: "no replica is reading its input",
    Cause.BACKLOG: "it is reading the backlog of a gap",
    Cause.LATE_INPUT: "its input arrives late",
    Cause.FEEDER: "pipeline {} feeds it, and is behind",
}


class Finding(View):
    kind: Kind
    level: Level
    """`ok` for what is worth knowing, and does no harm yet."""
    pipeline: str | None
    """None for the database as a whole."""
    route: str | None
    detail: str
    error: str | None = None
    """What the destination answered. It stands apart, since it may quote a message."""


class Health(View):
    level: Level
    """That of the gravest finding."""
    summary: str
    findings: list[Finding]
    """The gravest first."""


def judge(pipelines: list[PipelineStatus], routes: list[RouteStatus], transaction: float, clock: float) -> Health:
    """`transaction` is the age of the oldest one, and `clock` how far the database's is behind, both in seconds."""
    findings = [finding for pipeline in pipelines for finding in _of_pipeline(pipeline)]
    for route in routes:
        name = f"Route {route.route}" + f" of pipeline {route.pipeline}" * (len(pipelines) > 1)
        for kind, said, error in _of_route(route):
            findings.append(_finding(kind, f"{name} {said}", route.pipeline, route.route))
            findings[-1].error = error
    if transaction > _LONG_TRANSACTION_SECONDS:
        long = _finding("transaction", f"A transaction has been open for {span(transaction)}, which holds up vacuum.")
        long.level = long.level if transaction > _HARMFUL_TRANSACTION_SECONDS else "ok"
        findings.append(long)
    if clock:
        detail = f"The database's clock is {span(clock)} behind. Replicas go by publish times."
        findings.append(_finding("clock", detail))
    findings.sort(key=lambda each: (each.level == "ok", list(_KINDS).index(each.kind)))
    if not pipelines:
        return Health(level="bad", summary="No pipeline has started", findings=findings)
    if not findings or findings[0].level == "ok":
        return Health(level="ok", summary="Keeping up", findings=findings)
    level, summary = _KINDS[findings[0].kind]
    if findings[0].kind == "paused" and (paused := sum(route.paused for route in routes)) > 1:
        summary = f"{paused:,} routes are paused"
    return Health(level=level, summary=summary, findings=findings)


def _of_pipeline(each: PipelineStatus) -> Iterator[Finding]:
    name, held = each.name, " Keyed messages and windows wait for it." * each.held
    if each.attention:
        yield _finding("attention", f"Pipeline {name} needs attention: {each.attention}", name)
    elif not each.running:
        last = timestamp(each.last_beat)
        yield _finding("stopped", f"No replica runs pipeline {name}: the last one reported at {last}.", name)
    elif each.lag_cause:
        cause = _LAG_CAUSES[each.lag_cause if each.reading else Cause.NOT_READING].format(each.lagging_feeder)
        advice = " Its subscription or source may be gone, refused or stalled: see a replica's log."
        detail = f"Ingest of pipeline {name} is {span(each.ingest_lag_seconds)} behind: {cause}.{held}"
        yield _finding("behind", detail, name) if each.reading else _finding("not-reading", detail + advice, name)
    if (overdue := each.oldest_overdue_window_seconds) > LATE_SECONDS:
        yield _finding("late", f"A window of pipeline {name} should have fired {span(overdue)} ago.", name)


def _of_route(route: RouteStatus) -> Iterator[tuple[Kind, str, str | None]]:
    for topic, error in {lane.topic: lane.error for lane in route.lanes if lane.failures}.items():
        yield "failing", f"cannot publish to {topic}", error
    for lane in route.lanes:
        if lane.retrying and not lane.failures:
            yield "retrying", f"is retrying {lane.retrying:,} messages for {lane.topic}", lane.error
    if route.paused:
        yield "paused", "is paused. It still stores what arrives.", None
    elif route.oldest_overdue_seconds > LATE_SECONDS:
        yield "late", f"has {route.overdue:,} overdue, the oldest by {span(route.oldest_overdue_seconds)}.", None


def _finding(kind: Kind, detail: str, pipeline: str | None = None, route: str | None = None) -> Finding:
    return Finding(kind=kind, level=_KINDS[kind][0], pipeline=pipeline, route=route, detail=detail)


def timestamp(moment: datetime) -> str:
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def span(seconds: float) -> str:
    return format_duration(int(round(seconds, 3 if seconds < 10 else 0) * SECOND))
