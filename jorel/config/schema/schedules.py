"""The `schedules` section."""

import re
from collections.abc import Iterator
from datetime import UTC, tzinfo
from difflib import get_close_matches
from typing import Annotated, Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from pydantic import Field, PlainValidator, WithJsonSchema, field_validator

from jorel.config.reading.problems import Problem
from jorel.config.schema.tests import Body, Data
from jorel.config.schema.values import Name, Section, Text, text
from jorel.core.attributes import BadInput, control_of, own_due
from jorel.core.limits import flaw
from jorel.core.message import DELIVER_AT, Message
from jorel.core.schedule import Cron, Schedule

_STRING = WithJsonSchema({"type": "string"})


def _zone(value: Any) -> tzinfo:
    name = text(value)
    try:
        if name != "localtime":  # which replicas need not agree on
            return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        pass
    raise ValueError(f"{name!r} is not a time zone: {_zone_hint(name)}")


def _zone_hint(name: str) -> str:
    """A name that is only somewhat alike, as EST is to PST, has another offset. So a hint must be very near."""
    zones = sorted(available_timezones() - {"localtime"})
    advice = "write one such as Europe/Berlin"
    if offset := re.fullmatch(r"(?:GMT|UTC)? ?([+-]\d\d?)(?::?00)?", name, re.IGNORECASE):
        fixed = f"Etc/GMT{-int(offset[1]):+}"
        return f"{advice}, or {fixed!r} for that offset all year (its sign is reversed)" if fixed in zones else advice
    by_spelling = {spelling.lower(): zone for zone in zones for spelling in (zone, zone.rpartition("/")[2])}
    near = get_close_matches(name.lower().replace(" ", "_"), by_spelling, 1, 0.9)
    return f"did you mean {by_spelling[near[0]]!r}?" if near and not re.search(r"\d", name) else advice


class ScheduleSpec(Section):
    name: Name
    """Its last tick is stored under this name."""
    cron: Annotated[Cron, PlainValidator(lambda value: Cron(text(value))), _STRING]
    """As in crontab: minute, hour, day of the month, month and weekday, or a nickname such as @daily."""
    timezone: Annotated[tzinfo, PlainValidator(_zone), _STRING] = Field(default_factory=lambda: UTC)
    """Such as Europe/Berlin. Defaults to UTC."""
    data: Body = Field(default_factory=lambda: Data(b""))
    """The body: text, or YAML that is sent as JSON."""
    attributes: dict[str, Text] = Field(default_factory=dict)
    """The message's attributes. Its message-type picks the route."""

    @field_validator("attributes")
    @classmethod
    def _make_a_valid_input(cls, attributes: dict[str, str]) -> dict[str, str]:
        if DELIVER_AT in attributes:
            raise ValueError(f"{DELIVER_AT} would give every tick the same time: use delay")
        if reason := flaw(message := Message(b"", attributes)):
            raise ValueError(reason)
        try:
            own_due(message)
            control_of(message)
        except BadInput as error:
            raise ValueError(str(error)) from None
        return attributes

    def build(self) -> Schedule:
        return Schedule(self.name, self.cron, self.timezone, self.data.body, self.attributes)


def schedule_problems(file: Any) -> Iterator[Problem]:
    """Found in the unchecked file, so that one run reports them with the rest."""
    schedules = file.get("schedules") if isinstance(file, dict) else None
    names = []
    for index, schedule in enumerate(schedules if isinstance(schedules, list) else []):
        if isinstance(schedule, dict) and (name := schedule.get("name")):
            if name in names:
                yield ("schedules", index, "name"), f"another schedule is named {name!r}"
            names.append(name)
