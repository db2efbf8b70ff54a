"""Outputs that wait in the outbox, and which of them a newer output supersedes.

The outputs of one `last` window on one key form a series, and stale state must never follow fresh. Outputs of a series
that share a route and a destination go out one at a time, in order of due time. So an older one is superseded only if
that would not send it first: when it is due later than a newer one, when it is being retried or may be, or when it
is due already and another ordering key keeps it apart from the newer ones.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import attrgetter
from typing import Any

from msgspec import Struct

from jorel.core.destination import Destination, RemoteStep
from jorel.core.effects import Effects, Outcome
from jorel.core.envelope import Envelope, Reference, hashed_number

_position = attrgetter("position")


class WaitingOutput(Reference):
    """What the rules need to know of a stored output, whose body need not be read."""

    route: str
    destination: Destination
    exempt: bytes
    series: int | None
    order_group: int | None
    retrying: bool  # it is in flight or backing off, so it may yet be published again
    row: Any  # how the store finds it again


class Revision(Struct):
    """Changes to stored outputs."""

    removed: list[WaitingOutput] = []
    hastened: list[tuple[WaitingOutput, int]] = []  # each with its new due time


def order_group(message: Envelope) -> int | None:
    """Outputs that share one go out in order. It stands for the ordering key, or else for the series."""
    return hashed_number(message.ordering_key.encode()) if message.ordering_key else message.series


def as_waiting(message: Envelope, route: str, destination: Destination, row: Any) -> WaitingOutput:
    ordering = message.exempt, message.series, order_group(message)
    return WaitingOutput(message.key, message.position, message.due, route, destination, *ordering, False, row)


def series_named(effects: Effects) -> list[int]:
    return [message.series for messages in effects.sends.values() for message in messages if message.series]


def supersede(effects: Effects, stored: Iterable[WaitingOutput], now: int) -> Revision:
    """Takes the stored outputs of the effects' series. Drops from the effects those new outputs that are stale too."""
    older: dict[tuple[str, Destination], dict[int | None, list[WaitingOutput]]] = defaultdict(dict)
    for output in stored:
        older[output.route, output.destination].setdefault(output.series, []).append(output)
    revision = Revision()
    for (route, destination), messages in effects.sends.items():
        rivals = older[route, destination]
        stale: list[WaitingOutput] = []
        for series, contested in _contested(messages, rivals.keys()).items():
            new = [as_waiting(each, route, destination, each) for each in contested]
            stale += stale_among(rivals.get(series, []) + new, now)
        if stale:
            effects.note(Outcome.SUPERSEDED, route, stale)
            revision.removed += [output for output in stale if not isinstance(output.row, Envelope)]
            dropped = {id(output.row) for output in stale}
            messages[:] = [message for message in messages if id(message) not in dropped]
    return revision


def _contested(messages: list[Envelope], stored: Iterable[int | None]) -> dict[int, list[Envelope]]:
    """By series, the new outputs that have a rival: a stored output, or another new one. Most have none."""
    seen, contested = set(stored), set()
    for message in messages:
        if message.series in seen:
            contested.add(message.series)
        seen.add(message.series)
    by_series = defaultdict(list)
    for message in messages if contested else ():
        if message.series and message.series in contested:
            by_series[message.series].append(message)
    return by_series


def stale_among(series: list[WaitingOutput], now: int) -> Iterator[WaitingOutput]:
    newer_due: int | None = None  # the earliest due time among the newer outputs that stay, and their order groups
    newer_groups: set[int | None] = set()
    for _, same_firing in groupby(sorted(series, key=_position, reverse=True), _position):
        staying = []
        for output in same_firing:
            # A remote step's answer counts only if its input is still there, so a slow step must get to finish.
            retrying = output.retrying and not isinstance(output.destination, RemoteStep)
            overtakable = output.due <= now and (retrying or output.order_group not in newer_groups)
            if newer_due is not None and (output.due > newer_due or overtakable):
                yield output
            else:
                staying.append(output)
        if staying:
            newer_due = min(output.due for output in staying)
            newer_groups.update(output.order_group for output in staying)
