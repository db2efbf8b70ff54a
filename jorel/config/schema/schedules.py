"""The `schedules` section."""

from collections.abc import Iterator
from datetime import UTC, tzinfo
from typing import Annotated, Any

from pydantic import Field, PlainValidator, WithJsonSchema, field_validator

from jorel.config.reading.document import Problem
from jorel.config.schema.tests import Body, Data
from jorel.config.schema.values import Name, Section, Text, text
from jorel.core.attributes import BadInput, control_of, own_due
from jorel.core.limits import flaw
from jorel.core.message import DELIVER_AT, Message
from jorel.core.schedule import Cron, Schedule
from jorel.core.zones import zone_named

_STRING = WithJsonSchema({"type": "string"})
Zone = Annotated[tzinfo, PlainValidator(lambda value: zone_named(text(value))), _STRING]


class ScheduleSpec(Section):
    name: Name
    """Its last tick is stored under this name."""
    cron: Annotated[Cron, PlainValidator(lambda value: Cron(text(value))), _STRING]
    """As in crontab: minute, hour, day of the month, month and weekday, or a nickname such as @daily."""
    timezone: Zone = Field(default_factory=lambda: UTC)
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
