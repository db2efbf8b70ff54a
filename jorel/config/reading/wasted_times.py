"""Steps for time whose result nothing uses. They are found in the unchecked file, to be reported with the rest."""

from collections.abc import Iterator
from typing import Any

from jorel.config.reading.document import Location, Problem

_MOVE_TIME = ("deliver-between", "spread", "backoff")
_IGNORE_TIME = {*_MOVE_TIME, "filter", "set", "delete", "split", "encode", "decode"}


def wasted_times(section: Any) -> Iterator[Problem]:
    if not isinstance(section, dict):
        return
    routes = [(("routing", index), route) for index, route in _mappings(section.get("routing"))]
    for at, route in [*routes, (("default",), section.get("default"))]:
        if isinstance(route, dict):
            yield from _in_steps(route.get("steps"), (*at, "steps"), time_ends="topic-name" not in route)


def _in_steps(steps: Any, at: Location, *, time_ends: bool = False) -> Iterator[Problem]:
    following = "the end" if time_ends else ""  # the next step that uses the time or replaces it
    for index, step in reversed(_mappings(steps)):
        name = next(iter(step), "")
        if name in _MOVE_TIME and following == "delay":
            yield (*at, index), f"{name} has no effect, since the delay after it sets the time afresh: put that first"
        elif name in _MOVE_TIME and following == "the end":
            yield (*at, index), f"{name} has no effect, since it times only later sends: put it before the send"
        if name not in _IGNORE_TIME:
            following = name
        yield from _inside(name, step.get(name), (*at, index, name))


def _inside(name: str, settings: Any, at: Location) -> Iterator[Problem]:
    if name == "switch":
        for index, case in _mappings(settings):
            yield from _in_steps(case.get("steps"), (*at, index, "steps"))
    elif name in ("try", "for-each") and isinstance(settings, dict):
        for key in ("steps", "catch"):
            # A for-each keeps only the bodies.
            yield from _in_steps(settings.get(key), (*at, key), time_ends=name == "for-each")
    elif name == "try":
        yield from _in_steps(settings, at)


def _mappings(given: Any) -> list[tuple[int, dict[str, Any]]]:
    return [each for each in enumerate(given) if isinstance(each[1], dict)] if isinstance(given, list) else []
