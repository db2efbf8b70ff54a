"""Cutting a batch into shares that need not wait for each other, so that a slow route holds up only its own input."""

from dataclasses import dataclass

from jorel.core.envelope import Envelope
from jorel.core.message import MESSAGE_TYPE
from jorel.core.pipeline import Pipeline


@dataclass(slots=True)
class Share:
    inputs: list[Envelope]  # in order
    slow_routes: frozenset[str]  # those that the inputs can reach, and whose conditions or steps may take long


def shares_of(pipeline: Pipeline, inputs: list[Envelope]) -> list[Share]:
    """Inputs stay together if they have an ordering key or a slow route in common. So do those of one key."""
    if not pipeline.may_block:
        return [Share(inputs, frozenset())]
    by_type = pipeline.slow_routes_by_type
    reached = [by_type.get(message.attributes.get(MESSAGE_TYPE, ""), by_type[""]) for message in inputs]
    by_ordering_key: dict[str, frozenset[str]] = {"": frozenset()}
    for message, routes in zip(inputs, reached, strict=True):
        if message.ordering_key:
            by_ordering_key[message.ordering_key] = by_ordering_key.get(message.ordering_key, routes) | routes
    # A quick type goes along as a whole, or two messages of one key could part.
    drawn_along = {routes for each, routes in zip(inputs, reached, strict=True) if by_ordering_key[each.ordering_key]}
    groups: list[set[frozenset[str]]] = [drawn_along] if drawn_along else []
    for routes in set(reached) - drawn_along:
        joined = [group for group in groups if any(routes & other for other in group)]
        groups = [group for group in groups if group not in joined] + [{routes}.union(*joined)]
    return [
        Share(
            [each for each, routes in zip(inputs, reached, strict=True) if routes in group], frozenset().union(*group)
        )
        for group in groups
    ]
