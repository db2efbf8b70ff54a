"""Everything that is wrong with a config, in the user's words, each at its place in the file."""

import re
from collections.abc import Iterator
from itertools import product
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from jorel.config.reading.document import Problem
from jorel.config.schema.steps import StepSpec
from jorel.config.schema.values import UnknownKey, nearest

DEFAULT_ROUTE = "default"
_WORDING = {
    "model_type": "must be a mapping of keys to values",
    "dict_type": "must be a mapping of keys to values",
    "list_type": "must be a list, with a dash before each entry",
    "too_short": "must not be empty",
    "bool_parsing": "must be true or false",
    "byte_size": "must be a size, such as 500000, 500kB or 1MiB",
    "int_parsing": "must be a whole number",
}


def schema_problems(error: ValidationError) -> Iterator[Problem]:
    details = error.errors()
    hints = {
        d["loc"]: _hint(str(d["loc"][-1]), d["input"].valid) for d in details if isinstance(d["input"], UnknownKey)
    }
    for detail in details:
        location = detail["loc"]
        name = next((part for part in reversed(location) if isinstance(part, str) and part != "[key]"), "the file")
        if location in hints:
            yield location, f"unknown key {name!r}: {hints[location]}"
        elif detail["type"] != "missing":
            yield location, f"{name}: {_wording(detail)}"
        elif not any(at[:-1] == location[:-1] and repr(name) in hint for at, hint in hints.items()):
            yield location, f"{name!r} is missing"


def _hint(unknown: str, valid: list[str]) -> str:
    if "steps" in valid and unknown in StepSpec.valid_keys():
        return "that is a step, so list it under 'steps'"
    if "topic-name" in valid and unknown == "repeat":
        return "a message repeats if it has the attribute jorel-repeat, and a config's own ticks are its schedules"
    return nearest(unknown, valid)


def _wording(detail: ErrorDetails) -> str:
    context = detail.get("ctx", {})
    if detail["type"] == "value_error":
        return str(context["error"])
    if detail["input"] is None:
        return "has no value"
    if detail["type"] in ("literal_error", "enum"):
        choices = re.findall("'(.*?)'", context["expected"])
        return f"{detail['input']!r} is not a choice: {nearest(str(detail['input']), choices)}"
    return _WORDING.get(detail["type"], detail["msg"].replace("Input should", "must"))


def routing_problems(file: Any) -> Iterator[Problem]:
    """Problems between routes. They are found in the unchecked file, so that one run reports them with the rest."""
    if not isinstance(file, dict) or not isinstance(routing := file.get("routing"), list):
        return
    default = file.get("default")
    names = {str(default.get("name", DEFAULT_ROUTE)) if isinstance(default, dict) else DEFAULT_ROUTE}
    # By subscription and type, where None stands for any, the earlier route that always takes those messages.
    taken: dict[tuple[str | None, str | None], str] = {}
    for index, route in enumerate(routing):
        if not isinstance(route, dict):
            continue
        name = str(route.get("name") or implied_name(route))
        if not route.get("name") and ("when" in route or len(listed(route.get("message-type"))) > 1):
            yield ("routing", index), "a route with a list of types or a when must have a name"
        elif not name and listed(route.get("subscription")):
            yield ("routing", index), "a route with a list of subscriptions must have a name"
        matched: list[list[Any]] = [listed(route.get(key)) or [None] for key in ("subscription", "message-type")]
        kinds = [(subscription, message_type) for subscription in matched[0] for message_type in matched[1]]
        earlier = [next(filter(None, map(taken.get, product((a, None), (b, None)))), None) for a, b in kinds]
        if all(earlier):
            yield ("routing", index), f"this route can never match: route {earlier[0]!r} takes its messages first"
        elif str(route.get("when")).strip() == "false":
            yield ("routing", index, "when"), "this route can never match: its when is false"
        elif name and name in names:
            yield ("routing", index, "name"), f"another route is named {name!r}: give this one a name of its own"
        names.add(name)
        always = str(route.get("when", "true")).strip() == "true" and ("when" in route or kinds != [(None, None)])
        if always and str(route.get("continue", "false")).lower() in ("false", "no", "off", "0"):
            taken = dict.fromkeys(kinds, name) | taken


def implied_name(route: dict[str, Any]) -> str:
    """That of an unchecked route which gives none: its one type, or else its one subscription."""
    names = listed(route.get("message-type")) or [each.rpartition("/")[2] for each in listed(route.get("subscription"))]
    return names[0] if len(names) == 1 else ""


def listed(given: Any) -> list[str]:
    """An unchecked value that may be one name or a list of them."""
    return [str(each) for each in (given if isinstance(given, list) else [given]) if each]
