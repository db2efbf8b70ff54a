"""Repeats: keyed messages that go to the routes at every tick.

A repeat waits as the member of a `last` window, due at its next tick. So a later repeat supersedes it, and controls
reach it, by the rules of any window. When the window fires, the same commit stores the tick's effects and makes the
repeat a member again, at its old position. A cancel therefore finds it whenever it comes.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC
from functools import lru_cache

from msgspec.structs import replace

from jorel.core.attributes import BadInput
from jorel.core.effects import Effects, Outcome
from jorel.core.envelope import Envelope, position_following
from jorel.core.key_state import REPEATS, Arrival, Member, OpenWindow, Trigger
from jorel.core.message import REPEAT, TICK, TIMEZONE
from jorel.core.schedule import Cron
from jorel.core.steps.base import Step, StepContext
from jorel.core.times import MINUTE, SECOND, TEN_YEARS, format_instant, parse_duration
from jorel.core.windows.debounce import Debounce
from jorel.core.windows.reducers import Last
from jorel.core.windows.step import WindowStep
from jorel.core.zones import zone_named

_NextTick = Callable[[int, int], int | None]  # the first after an instant, given an earlier tick or the start
RouteTicks = Callable[[list[Envelope], StepContext], Iterable[Effects]]


def _version_for(route: str) -> bytes:
    """It names only the route under which a repeat is counted, since each tick goes by the config of its day."""
    return REPEATS + route.encode()


def route_in(version: bytes) -> str | None:
    return version.removeprefix(REPEATS).decode() if version.startswith(REPEATS) else None


def first_arrival(message: Envelope, entering: Envelope, route: str) -> Arrival:
    """Takes the input as it came, and as its route would see it. Raises BadInput."""
    start = max(entering.due, message.publish_time)
    if (first := _timing_of(message)(start, start)) is None:
        raise BadInput(f"{REPEAT} never ticks")
    attributes = {name: value for name, value in message.attributes.items() if name in (REPEAT, TIMEZONE)}
    attributes |= entering.attributes
    return _arrival(replace(message, attributes=attributes, due=first, key=entering.key), route)


class RepeatWindow(WindowStep):
    @classmethod
    def on(cls, pipeline: str, route: str, route_ticks: RouteTicks) -> RepeatWindow:
        then = [_Tick(route_ticks)]
        window = cls(pipeline, f"{route}#repeat", _version_for(route), REPEATS, Debounce("last"), Last(), then)
        for step in (window, *window.then):
            step.route, step.label = route, "repeat"
        return window

    def open(self, member: Member, period: int) -> OpenWindow:
        window = super().open(member, period)
        window.flushed = member.message.flushed
        return window

    def output(self, reduced: Envelope, window: OpenWindow, trigger: Trigger, at: int, cancelled: bytes) -> Envelope:
        return replace(reduced, fired=at, flushed=max(window.flushed, reduced.flushed))


@dataclass
class _Tick(Step):
    route_ticks: RouteTicks

    def run(self, batch: list[Envelope], context: StepContext) -> list[Envelope]:
        ticks = [_tick_of(repeat, context.now) for repeat in batch]
        routes: dict[bytes, str] = {}  # by position, a route that has taken the tick
        for effects in self.route_ticks(ticks, context):
            context.effects.add(effects)
            for (outcome, route, _), counted in effects.outcomes.items():
                if outcome is Outcome.RECEIVED:
                    routes |= {each.position: route for each in counted}
        for repeat, tick in zip(batch, ticks, strict=True):
            # A flush gives one tick more, and leaves the next where it was. Missed ticks give only this one.
            is_extra = repeat.fired < repeat.due
            due = repeat.due if is_extra else _timing_of(repeat)(max(repeat.due, context.now), repeat.due)
            if due is not None:
                again = replace(repeat, due=due, fired=0)
                context.effects.arrivals.append(_arrival(again, routes.get(tick.position, self.route)))
        return []


def _tick_of(repeat: Envelope, now: int) -> Envelope:
    """An input that was published at the tick. One that fires ahead must still come before any later cancel."""
    at, position = repeat.fired, position_following(repeat.position, min(repeat.fired, now), repeat.message_id)
    attributes = repeat.attributes | {TICK: format_instant(at)}
    return Envelope(
        repeat.data, attributes, repeat.ordering_key, at, position, at, fired=at, subscription=repeat.subscription
    )


def _arrival(repeat: Envelope, route: str) -> Arrival:
    assert repeat.key
    published = repeat.publish_time
    return Arrival(repeat.key, 0, Member(repeat, _version_for(route), published, published, len(repeat.data)))


def _timing_of(message: Envelope) -> _NextTick:
    return _timing(message.attributes[REPEAT].strip(), message.attributes.get(TIMEZONE, "").strip())


@lru_cache(maxsize=4096)
def _timing(text: str, zone_name: str) -> _NextTick:
    try:
        zone = zone_named(zone_name) if zone_name else UTC
    except ValueError as error:
        raise BadInput(f"{TIMEZONE} {error}") from None
    try:
        period = parse_duration(text)
    except ValueError as not_a_duration:
        if not text.startswith("@") and len(text.split()) < 3:
            raise BadInput(f"{REPEAT} {text[:60]!r} is no cron line, and {not_a_duration}") from None
    else:
        if not SECOND <= period <= TEN_YEARS:
            raise BadInput(f"{REPEAT} {text[:60]!r} must be between a second and 10 years")
        return lambda instant, earlier: instant + period - (instant - earlier) % period
    try:
        cron = Cron(text)
    except ValueError as error:
        raise BadInput(f"{REPEAT}: {error}") from None
    # Repeats with one line tick together, and a search is slow.
    after = lru_cache(maxsize=4)(lambda minute: cron.after(minute * MINUTE, zone))
    return lambda instant, _: after(instant // MINUTE)
