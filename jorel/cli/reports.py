"""The operations' answers, for people. The commands import this when they run."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import TYPE_CHECKING

from jorel.cli.terminal import counted, print_table, printable
from jorel.core.times import SECOND, format_duration

if TYPE_CHECKING:
    from jorel.operations.bulk import Swept, Tally
    from jorel.operations.controls import Cancelled, Controlled, Flushed
    from jorel.operations.routes import Paused, Rerouted, RouteFlushed
    from jorel.operations.status import Status
    from jorel.operations.trace import Trace
    from jorel.operations.waiting import Waiting

_LONG_TRANSACTION_SECONDS = 60
_LAG_CAUSES = {
    "not-reading": "no replica is reading its input",
    "backlog": "it is reading the backlog of a gap",
    "late-input": "its input arrives late",
    "feeder": "pipeline {} feeds it, and is behind",
}


def status(found: Status) -> None:
    rows = [
        (
            each.pipeline,
            each.route or "(no route)",
            "paused" if each.paused else "failing" if any(lane.failures for lane in each.lanes) else "ok",
            f"{each.waiting:,}",
            f"{each.in_windows:,}",
            f"{each.overdue:,}",
            _span(each.oldest_overdue_seconds) if each.overdue else None,
            _time(each.next_due),
            f"{each.sent_per_second:,.1f}",
            f"{each.dead_letters:,}",
        )
        for each in found.routes
        if each.route or each.dead_letters
    ]
    columns = ["route", "state", "waiting", "in windows", "overdue", "late by", "next due", "sent/s", "dead letters"]
    _table(columns, rows, "No replica has run on this database yet.")
    _say(*_warnings(found))


def _warnings(found: Status) -> Iterator[str]:
    for each in found.pipelines:
        if each.attention:
            yield f"Pipeline {each.name} needs attention: {each.attention}"
        elif not each.running:
            yield f"No replica runs pipeline {each.name}: the last one reported at {_time(each.last_beat)}."
        elif each.lag_cause:
            held = " Keyed messages and windows wait for it." * each.held
            cause = _LAG_CAUSES[str(each.lag_cause)].format(each.lagging_feeder)
            yield f"Ingest of pipeline {each.name} is {_span(each.ingest_lag_seconds)} behind: {cause}.{held}"
    for route in found.routes:
        for topic, error in {lane.topic: lane.error for lane in route.lanes if lane.failures}.items():
            yield f"Route {route.route} cannot publish to {topic}: {error}"
        for lane in route.lanes:
            if lane.retrying and not lane.failures:
                yield f"Route {route.route} is retrying {lane.retrying:,} messages for {lane.topic}: {lane.error}"
    if found.clock_behind_seconds:
        yield f"The database's clock is {_span(found.clock_behind_seconds)} behind. Replicas go by publish times."
    if found.oldest_transaction_seconds > _LONG_TRANSACTION_SECONDS:
        yield f"A transaction has been open for {_span(found.oldest_transaction_seconds)}, which holds up vacuum."


def waiting(items: Sequence[Waiting], bodies: bool = False) -> None:
    rows = [
        (
            each.pipeline,
            _time(each.due),
            each.state + f" ({each.messages:,})" * (each.state == "in-window"),
            each.route,
            each.topic and each.topic.rpartition("/")[2],
            each.message_type,
            _key_id(each),
            each.message_id,
            f"{each.size:,}",
            *[each.data] * bodies,
        )
        for each in items
    ]
    columns = ["due", "state", "route", "topic", "type", "id", "message", "bytes", *["body"] * bodies]
    _table(columns, rows, "Nothing is waiting.")


def _key_id(item: Waiting) -> str | None:
    """The id that `cancel` takes, and then the attribute if that differs."""
    if item.aggregation_id in (None, item.key_id):
        return item.key_id
    return f"{item.key_id or '-'} ({item.aggregation_id})"


def trace(story: Trace) -> None:
    events = [
        (
            each.pipeline,
            _time(each.at),
            each.outcome,
            each.route or None,
            each.message_type or None,
            each.message_id,
            _time(each.due),
            each.detail,
        )
        for each in story.events
    ]
    nothing = f"Nothing has happened to {story.id!r} in the last {_span(story.kept_seconds)}."
    _table(["time", "event", "route", "type", "message", "due", "detail"], events, nothing)
    print("\nWaiting now:" * bool(story.waiting))
    waiting(story.waiting)
    if story.dead_letters:
        print("\nDead letters:")
        letters = [
            (each.pipeline, each.id, each.message_type or None, "(cancelled) " * each.cancelled + each.reason)
            for each in story.dead_letters
        ]
        _table(["id", "type", "reason"], letters, "")


def cancelled(done: Cancelled) -> None:
    lines = [f"Cancelled {_reached(done)}.", *_too_late_for(done.in_flight)]
    if done.last_sent:
        lines.append(f"{'An earlier one was' if done.caught else 'Too late:'} already sent at {_time(done.last_sent)}.")
    if done.dead_letters:
        lines.append(f"Marked {counted(done.dead_letters, 'dead letter')} as cancelled.")
    _say(*lines, *_left_alone(done))


def flushed(done: Flushed) -> None:
    _say(f"Flushed {_reached(done)}.", *map(_still_paused, done.paused_routes), *_left_alone(done))


def tallied(tally: Tally) -> str:
    parts = [f"{tally.in_windows:,} in windows"] * bool(tally.in_windows)
    parts += [counted(tally.dead_letters, "dead letter")] * bool(tally.dead_letters)
    return counted(tally.count, "message") + f" ({', '.join(parts)})" * bool(parts)


def swept(verb: str, done: Swept) -> None:
    lines = [f"{verb} {tallied(done)}.", *map(_still_paused, done.paused_routes), *_too_late_for(done.in_flight)]
    if done.left:
        lines.append(f"Left {done.left:,} that came or changed meanwhile: run this again.")
    if done.out_of_reach:
        lines += ["It cannot reach:", *(f"  {each}" for each in done.out_of_reach)]
    _say(*lines)


def _too_late_for(in_flight: int) -> list[str]:
    return [f"Too late for {in_flight:,} in flight: a publish may land, but is not retried."] * bool(in_flight)


def route_flushed(done: RouteFlushed) -> None:
    _say(
        f"Flushed {counted(done.windows, 'window')} of route {done.route}.", *[_still_paused(done.route)] * done.paused
    )


def paused(done: Paused) -> None:
    if done.paused:
        _say(f"Route {done.route} {'is' if done.changed else 'was already'} paused. It still stores what arrives.")
    else:
        _say(f"Route {done.route} {'has resumed' if done.changed else 'was not paused'}.")


def rerouted(done: Rerouted) -> None:
    print(f"Moved {counted(done.moved, 'message')}.")
    if done.left:
        print(f"Left {done.left:,} that were being published, or came meanwhile: run this again.")
    if done.open_windows:
        print(
            f"Up to {counted(done.open_windows, 'open window')} will still send to the old topic: run this again "
            "once they have fired, or after `jorel flush --route ROUTE`."
        )


def _reached(done: Controlled) -> str:
    in_windows = f" ({done.in_windows:,} in windows)" * bool(done.in_windows)
    of_type = f", type {done.type!r}" * bool(done.type)
    return f"{counted(done.waiting + done.in_windows, 'message')}{in_windows} of {done.id!r}{of_type}"


def _left_alone(done: Controlled) -> list[str]:
    return [f"Left type {other!r} alone: name it with --type." for other in done.other_types]


def _still_paused(route: str) -> str:
    return f"Route {route} is paused, so they wait until it resumes."


def _table(columns: list[str], rows: Sequence[Sequence[object]], if_empty: str) -> None:
    """Each row starts with its pipeline, which is shown only where it tells them apart."""
    start = int(len({row[0] for row in rows}) == 1)
    print_table(["pipeline", *columns][start:], [row[start:] for row in rows]) if rows else _say(if_empty)


def _say(*lines: str) -> None:
    for line in lines:
        print(printable(line))


def _time(moment: datetime | None) -> str | None:
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z") if moment else None


def _span(seconds: float) -> str:
    return format_duration(int(round(seconds, 3 if seconds < 10 else 0) * SECOND))
