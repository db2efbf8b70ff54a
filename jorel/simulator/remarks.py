"""What became of input that neither a step nor an output shows."""

from collections.abc import Iterator

from jorel.core.effects import Effects, Outcome
from jorel.core.envelope import type_of
from jorel.core.pipeline import Pipeline
from jorel.core.windows.repeat import route_in

Remark = dict[str, str | int]  # with an "event" that says which kind it is


def on_arrival(pipeline: Pipeline, effects: Effects) -> Iterator[Remark]:
    for mark in effects.marks:
        yield {"event": "control", "control": mark.control, "type": type_of(mark.key)}
    for arrival in effects.arrivals:
        if (route := route_in(arrival.member.version)) is not None:
            yield {"event": "repeat", "route": route, "at": arrival.member.message.due}
    for (outcome, route, _), counted in effects.outcomes.items():
        if counted and outcome is Outcome.DUPLICATE:
            yield {"event": "dropped", "reason": "it is a duplicate"}
        elif counted and outcome is Outcome.FILTERED and route == pipeline.default.name and not pipeline.default.steps:
            yield {"event": "dropped", "reason": "it matches no route"}


def on_commit(effects: Effects) -> Iterator[Remark]:
    for (outcome, route, _), counted in effects.outcomes.items():
        if counted and outcome in (Outcome.CANCELLED, Outcome.SUPERSEDED):
            yield {"event": outcome, "route": route, "count": len(counted)}
