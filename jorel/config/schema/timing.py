"""The settings of the steps `deliver-between` and `backoff`."""

import re
from datetime import UTC
from typing import Annotated, Any, Self

from pydantic import Field, PlainValidator, PositiveInt, WithJsonSchema, field_validator, model_validator

from jorel.config.schema.expressions import Key
from jorel.config.schema.schedules import Zone
from jorel.config.schema.values import SCALAR, Period, Section, text
from jorel.core.expressions.expression import Expression
from jorel.core.times import DAY, HOUR, MINUTE, SECOND, format_duration
from jorel.core.zones import zone_named

_DAY_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")


def _time_of_day(value: Any) -> int:
    if parts := re.fullmatch(r"(\d\d?):([0-5]\d)(?::([0-5]\d))?", text(value), re.ASCII):
        time = int(parts[1]) * HOUR + int(parts[2]) * MINUTE + int(parts[3] or 0) * SECOND
        if time <= DAY:
            return time
    raise ValueError(f"{value[:60]!r} is not a time of day: write 00:00 to 24:00, such as 08:00 or 21:30")


def _weekday(word: str) -> int:
    for number, name in enumerate(_DAY_NAMES):
        if len(word) >= 3 and name.startswith(word.lower()):
            return number
    raise ValueError(f"{word[:60]!r} is not a weekday: write names or ranges, such as mon-fri or [sat, sun]")


def _weekdays(value: Any) -> frozenset[int]:
    if not (entries := value if isinstance(value, list) else [value]):
        raise ValueError("must not be empty")
    days: set[int] = set()
    for term in ",".join(map(text, entries)).split(","):
        ends = [_weekday(word.strip()) for word in term.split("-", 1)]
        days.update((ends[0] + later) % 7 for later in range((ends[-1] - ends[0]) % 7 + 1))
    return frozenset(days)


_NAMES = WithJsonSchema({"type": ["string", "array"], "items": {"type": "string"}, "examples": ["mon-fri"]})
TimeOfDay = Annotated[int, PlainValidator(_time_of_day), WithJsonSchema(SCALAR | {"examples": ["08:00"]})]
Weekdays = Annotated[frozenset[int], PlainValidator(_weekdays), _NAMES]


class DeliverBetweenSpec(Section):
    from_: TimeOfDay = Field(default_factory=lambda: 0)
    """The first allowed time of day. Defaults to 00:00."""
    to: TimeOfDay = Field(default_factory=lambda: DAY)
    """The time of day at which the range ends, which may be on the next day. Defaults to 24:00."""
    days: Weekdays = Field(default_factory=lambda: frozenset(range(7)))
    """The weekdays on which the range starts. Defaults to all."""
    timezone: Zone = Field(default_factory=lambda: UTC)
    """Such as Europe/Berlin. Defaults to UTC."""
    timezone_from: Key | None = None
    """CEL for the name of each message's time zone."""

    @field_validator("from_")
    @classmethod
    def _is_within_its_day(cls, time: int) -> int:
        if time == DAY:
            raise ValueError("24:00 can only end a range: write 00:00")
        return time

    @field_validator("timezone_from")
    @classmethod
    def _can_name_a_zone(cls, name: Expression | None) -> Expression | None:
        if name and name.is_constant:
            zone_named(str(name.constant))
        return name

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if {"timezone", "timezone_from"} <= self.model_fields_set:
            raise ValueError("takes either timezone or timezone-from, not both")
        if not {"from_", "to", "days"} & self.model_fields_set:
            raise ValueError("needs from and to, or days")
        if self.from_ == self.to:
            raise ValueError("from and to are the same time: for whole days, write from 00:00 and to 24:00")
        return self


class BackoffSpec(Section):
    first: Period
    """The longest wait before the first attempt. It doubles for each further one."""
    max: Period
    """The longest wait before any attempt."""
    attempts: PositiveInt
    """How often a message may pass. The next time, it is a dead letter."""

    @model_validator(mode="after")
    def _can_grow(self) -> Self:
        if self.max < self.first:
            raise ValueError(f"max ({format_duration(self.max)}) is shorter than first ({format_duration(self.first)})")
        return self
