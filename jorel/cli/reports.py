"""The operations' answers, for people. The commands import this when they run."""

from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING

from jorel.cli.terminal import counted, print_table, printable
from jorel.operations.health import span, timestamp

if TYPE_CHECKING:
    from jorel.operations.bulk import Swept, Tally
    from jorel.operations.controls import Cancelled, Controlled, Flushed
    from jorel.operations.routes import Paused, Rerouted, RouteFlushed
    from jorel.operations.status import RouteStatus, Status
    from jorel.operations.trace import Trace
    from jorel.operations.waiting import Waiting


def status(found: Status) -> None:
    stopped = {each.name for each in found.pipelines if each.attention or not each.running}
    rows = [
        (
            each.pipeline,
            each.route or "(no route)",
            _state(each, each.pipeline in stopped),
            f"{each.waiting:,}",
            f"{each.in_windows:,}",
            f"{each.overdue:,}",
            span(each.oldest_overdue_seconds) if each.overdue else None,
            _next_due(each),
            f"{each.sent_per_second:,.1f}",
            f"{each.dead_letters:,}",
        )
        for each in found.routes
        if each.route or each.dead_letters
    ]
    columns = ["route", "state", "waiting", "in windows", "overdue", "late by", "next due", "sent/s", "dead letters"]
    _table(columns, rows, "No replica has run on this database yet.")
    if found.pipelines:
        findings = [each.detail + f": {each.error}" * bool(each.error) for each in found.health.findings]
        _say(f"{found.health.summary}.", *findings)


def _state(route: RouteStatus, is_stopped: bool) -> str:
    if route.paused:
        return "paused"
    return "stopped" if is_stopped else "failing" if any(lane.failures for lane in route.lanes) else "ok"


def _next_due(route: RouteStatus) -> str | None:
    if route.next_due or not route.next_window:
        return _time(route.next_due)
    return f"{'after ' * route.next_window_or_later}{_time(route.next_window)}"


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
    nothing = f"Nothing has happened to {story.id!r} in the last {span(story.kept_seconds)}."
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
    return timestamp(moment) if moment else None
