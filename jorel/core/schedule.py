"""When a schedule ticks, by crontab's rules, and the message that it then feeds to the routes."""

from calendar import monthrange
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo

from jorel.core.cron_fields import HOUR, MINUTE, MONTH, Days
from jorel.core.envelope import Envelope, digest, position
from jorel.core.message import DELAY
from jorel.core.times import DAY, from_datetime, to_datetime
from jorel.core.zones import offset_at

_NICKNAMES = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_HORIZON = datetime(2200, 1, 1, tzinfo=UTC)  # where the search for a day such as 30 February ends


class Cron:
    """APScheduler finds the month and the time. `Days` picks the day, since APScheduler's rules are not crontab's."""

    def __init__(self, source: str) -> None:
        """Raises ValueError."""
        from apscheduler.triggers.cron import CronTrigger  # a config with no schedule should not pay for it

        fields = _NICKNAMES.get(line := source.strip().lower(), line).split()
        if len(fields) != 5:
            raise ValueError(
                f"{source!r} must be five fields (minute, hour, day of the month, month, weekday), "
                f"or one of {', '.join(_NICKNAMES)}"
            )
        self.line = " ".join(fields)
        minute, hour, day, month, weekday = fields
        self._at_fixed_time = not (minute.startswith("*") or hour.startswith("*"))
        # The trigger sees only the wall clock's face, as if it were UTC. `_instants` applies the zone.
        self._trigger = CronTrigger(
            minute=",".join(map(str, MINUTE.values(minute))),
            hour=",".join(map(str, HOUR.values(hour))),
            month=",".join(map(str, MONTH.values(month))),
            timezone=UTC,
            end_date=_HORIZON,
        )
        self._days = Days(day, weekday)
        if self.after(0, UTC) is None:
            raise ValueError(f"{source!r} never ticks: no such month has such a day")

    def after(self, instant: int, zone: tzinfo) -> int | None:
        # Where the clocks are about to go back, a face that has passed comes again.
        start = instant + min(offset_at(each, zone) for each in (instant, instant + DAY))
        later: list[int] = []
        for face in self._faces_after(to_datetime(start)):
            instants = self._instants(face, zone)
            later += [each for each in instants if each > instant]
            if instants and instants[0] > instant:
                break
        return min(later, default=None)

    def _faces_after(self, face: datetime) -> Iterator[datetime]:
        while face := self._trigger.get_next_fire_time(None, face + timedelta.resolution):
            days = self._days.of(face.year, face.month)
            if face.day in days:
                yield face
            else:
                eves = [day - 1 for day in days if day > face.day]
                face = face.replace(day=min(eves, default=monthrange(face.year, face.month)[1]), hour=23, minute=59)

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
    return sorted(each for each in instants if each + offset_at(each, zone) == from_datetime(face))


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

    def message(self, now: int) -> Envelope:
        attributes = {DELAY: "0", **self.attributes}
        return Envelope(self.data, attributes, "", now, position(now, digest(self.name).hex()[:12]))
