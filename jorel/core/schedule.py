"""When a schedule ticks, by crontab's rules, and the message that it then feeds to the routes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo

from jorel.core.message import DELAY, Message, digest, position
from jorel.core.times import DAY, from_datetime, to_datetime

_NICKNAMES = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WEEKDAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
_TERM = re.compile(r"(?:\*|(\w{1,9})(?:-(\w{1,9}))?)(?:/(\d{1,9}))?", re.ASCII)
_HORIZON = datetime(2200, 1, 1, tzinfo=UTC)  # where the search for a day such as 30 February ends


@dataclass(frozen=True)
class _Field:
    name: str
    least: int
    most: int
    words: tuple[str, ...] = ()

    def values(self, text: str) -> list[int]:
        return sorted({value for term in text.split(",") for value in self._term(term)})

    def _term(self, term: str) -> range:
        if not (match := _TERM.fullmatch(term)):
            raise ValueError(f"the {self.name} {term!r} is not *, a number, a range (1-5) or a step (*/15)")
        start, end, step = match.groups()
        first = self._number(start) if start else self.least
        last = self._number(end) if end else first if start and not step else self.most
        if self.words is _WEEKDAYS and last == 0 < first:
            last = 7  # as in sat-sun
        if last < first:
            raise ValueError(f"the {self.name} range {term!r} runs backwards: write it as two, with a comma")
        if not 0 < int(step or 1) <= self.most - self.least + 1:
            raise ValueError(f"the {self.name} step in {term!r} must be 1 to {self.most - self.least + 1}")
        return range(first, last + 1, int(step or 1))

    def _number(self, word: str) -> int:
        if word in self.words:
            return self.least + self.words.index(word)
        if word.isdigit() and self.least <= int(word) <= self.most:
            return int(word)
        named = f", or {self.words[0]} to {self.words[-1]}" if self.words else ""
        raise ValueError(f"the {self.name} {word!r} must be {self.least} to {self.most}{named}")


_FIELDS = (
    _Field("minute", 0, 59),
    _Field("hour", 0, 23),
    _Field("day of the month", 1, 31),
    _Field("month", 1, 12, _MONTHS),
    _Field("weekday", 0, 7, _WEEKDAYS),
)


class Cron:
    """APScheduler's own reading of a crontab line starts the week on Monday and never takes either day field."""

    def __init__(self, source: str) -> None:
        """Raises ValueError."""
        from apscheduler.triggers.combining import OrTrigger  # a config with no schedule should not pay for these
        from apscheduler.triggers.cron import CronTrigger

        fields = _NICKNAMES.get(line := source.strip().lower(), line).split()
        if len(fields) != len(_FIELDS):
            raise ValueError(
                f"{source!r} must be five fields (minute, hour, day of the month, month, weekday), "
                f"or one of {', '.join(_NICKNAMES)}"
            )
        self.line = " ".join(fields)
        *numbers, weekdays = (field.values(text) for field, text in zip(_FIELDS, fields, strict=True))
        minute, hour, day, month = (",".join(map(str, values)) for values in numbers)
        weekday = ",".join(_WEEKDAYS[number % 7] for number in weekdays)
        both = fields[2].startswith("*") or fields[4].startswith("*")
        days = [(day, weekday)] if both else [(day, "*"), ("*", weekday)]
        self._at_fixed_time = not (fields[0].startswith("*") or fields[1].startswith("*"))
        # The triggers see only the wall clock's face, as if it were UTC. `_instants` applies the zone.
        shared = {"month": month, "hour": hour, "minute": minute, "timezone": UTC, "end_date": _HORIZON}
        self._trigger = OrTrigger([CronTrigger(day=day, day_of_week=weekday, **shared) for day, weekday in days])
        if self.after(0, UTC) is None:
            raise ValueError(f"{source!r} never ticks: no such month has such a day")

    def after(self, instant: int, zone: tzinfo) -> int | None:
        # Where the clocks are about to go back, a face that has passed comes again.
        start = instant + min(_offset(each, zone) for each in (instant, instant + DAY))
        later: list[int] = []
        for face in self._faces_after(to_datetime(start)):
            instants = self._instants(face, zone)
            later += [each for each in instants if each > instant]
            if instants and instants[0] > instant:
                break
        return min(later, default=None)

    def _faces_after(self, face: datetime) -> Iterator[datetime]:
        while face := self._trigger.get_next_fire_time(None, face + timedelta.resolution):
            yield face

    def _instants(self, face: datetime, zone: tzinfo) -> list[int]:
        """As in cron: a fixed time ticks once on any day, and any other line whenever the clock shows a match."""
        if not self._at_fixed_time:
            return _shown_at(face, zone)
        while not (instants := _shown_at(face, zone)):
            face += timedelta(minutes=1)
        return instants[:1]


def _shown_at(face: datetime, zone: tzinfo) -> list[int]:
    """When the zone's clocks show this: never if they skip it, and twice if they go back over it."""
    instants = {from_datetime(face.replace(tzinfo=zone, fold=fold)) for fold in (0, 1)}
    return sorted(each for each in instants if each + _offset(each, zone) == from_datetime(face))


def _offset(instant: int, zone: tzinfo) -> int:
    return from_datetime(to_datetime(instant).astimezone(zone).replace(tzinfo=UTC)) - instant


@dataclass(frozen=True, eq=False)
class Schedule:
    name: str
    cron: Cron
    zone: tzinfo
    data: bytes
    attributes: dict[str, str]

    @property
    def timing(self) -> str:
        return f"{self.cron.line} {self.zone}"

    def after(self, instant: int) -> int | None:
        return self.cron.after(instant, self.zone)

    def message(self, now: int) -> Message:
        attributes = {DELAY: "0", **self.attributes}
        return Message(self.data, attributes, "", now, position(now, digest(self.name).hex()[:12]))
