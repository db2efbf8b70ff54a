"""Cutting a batch into shares that need not wait for each other, so that a slow route holds up only its own input."""

from collections import defaultdict
from dataclasses import dataclass

from jorel.core.effects import Control
from jorel.core.envelope import Envelope
from jorel.core.message import CONTROL, MESSAGE_TYPE
from jorel.core.pipeline import Pipeline


@dataclass(slots=True)
class Share:
    inputs: list[Envelope]  # in order
    slow_routes: frozenset[str]  # those that the inputs can reach, and whose conditions or steps may take long
    overtakes: bool = False  # it need not wait for earlier shares


def shares_of(pipeline: Pipeline, inputs: list[Envelope]) -> list[Share]:
    """Cancels go apart. They run no steps, and reach what was published before them whenever that is stored."""
    if not pipeline.may_block:
        return [Share(inputs, frozenset())]
    cancels = [each for each in inputs if each.attributes.get(CONTROL) == Control.CANCEL]
    others = [each for each in inputs if each.attributes.get(CONTROL) != Control.CANCEL] if cancels else inputs
    return [Share(cancels, frozenset(), overtakes=True)] * bool(cancels) + _by_slow_routes(pipeline, others)


def _by_slow_routes(pipeline: Pipeline, inputs: list[Envelope]) -> list[Share]:
    """Inputs stay together if they have an ordering key or a slow route in common. So do those of one key."""
    reached = [pipeline.candidates(each.subscription, each.attributes.get(MESSAGE_TYPE, "")).slow for each in inputs]
    # Inputs that reach the same routes go as a whole, or two messages of one key could part.
    by_ordering_key: dict[str, set[frozenset[str]]] = defaultdict(set)
    for message, routes in zip(inputs, reached, strict=True):
        if message.ordering_key:
            by_ordering_key[message.ordering_key].add(routes)
    groups: list[frozenset[frozenset[str]]] = []
    for tied in {frozenset([routes]) for routes in set(reached)}.union(map(frozenset, by_ordering_key.values())):
        names = frozenset[str]().union(*tied)
        joined = [group for group in groups if group & tied or any(names & other for other in group)]
        groups = [group for group in groups if group not in joined] + [tied.union(*joined)]
    return [
        Share(
            [each for each, routes in zip(inputs, reached, strict=True) if routes in group], frozenset().union(*group)
        )
        for group in groups
    ]
