"""The five fields of a cron line: crontab's terms, and the L, W, # and ? that other schedulers add."""

import re
from calendar import monthrange
from collections.abc import Callable
from dataclasses import dataclass

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WEEKDAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
_TERM = re.compile(r"(?:\*|(\w{1,9})(?:-(\w{1,9}))?)(?:/(\d{1,9}))?", re.ASCII)

Month = dict[int, int]  # each day's weekday, with Sunday as 0
PickDays = Callable[[Month], list[int]]


@dataclass(frozen=True)
class Field:
    name: str
    least: int
    most: int
    words: tuple[str, ...] = ()

    def values(self, text: str) -> list[int]:
        return sorted({value for term in text.split(",") for value in self._term(term)})

    def _term(self, term: str) -> list[int]:
        if not (match := _TERM.fullmatch(term)):
            raise ValueError(f"the {self.name} {term!r} is not *, a number, a range (1-5) or a step (*/15)")
        start, end, step = match.groups()
        first = self.number(start) if start else self.least
        last = self.number(end) if end else first if start and not step else self.most
        count = self.most - self.least + 1
        if not 0 < int(step or 1) <= count:
            raise ValueError(f"the {self.name} step in {term!r} must be 1 to {count}")
        cycle = len(self.words) or count  # a week has 7 days, though Sunday has two numbers
        if last < first:
            last += cycle
        return [self.least + (value - self.least) % cycle for value in range(first, last + 1, int(step or 1))]

    def number(self, word: str) -> int:
        if word in self.words:
            return self.least + self.words.index(word)
        if word.isdigit() and self.least <= int(word) <= self.most:
            return int(word)
        named = f", or {self.words[0]} to {self.words[-1]}" if self.words else ""
        raise ValueError(f"the {self.name} {word!r} must be {self.least} to {self.most}{named}")


MINUTE = Field("minute", 0, 59)
HOUR = Field("hour", 0, 23)
MONTH = Field("month", 1, 12, _MONTHS)
_DAY = Field("day of the month", 1, 31)
_WEEKDAY = Field("weekday", 0, 7, _WEEKDAYS)
_WEEK = Field("week after #", 1, 5)


class Days:
    """The two day fields together. As in crontab, a day needs to match only one, unless either starts with *."""

    def __init__(self, by_date: str, by_weekday: str) -> None:
        by_date, by_weekday = ("*" if field == "?" else field for field in (by_date, by_weekday))
        self._needs_both = by_date.startswith("*") or by_weekday.startswith("*")
        self._by_date = [_date_term(term) for term in by_date.split(",")]
        self._by_weekday = [_weekday_term(term) for term in by_weekday.split(",")]

    def of(self, year: int, month: int) -> set[int]:
        first_weekday, length = monthrange(year, month)  # where Monday is 0
        days = {day: (first_weekday + day) % 7 for day in range(1, length + 1)}
        by_date = {day for pick in self._by_date for day in pick(days)}
        by_weekday = {day for pick in self._by_weekday for day in pick(days)}
        return by_date & by_weekday if self._needs_both else by_date | by_weekday


def _date_term(term: str) -> PickDays:
    if term == "lw":
        return lambda month: _nearest_working_day(month, len(month))
    if before_last := re.fullmatch(r"l(?:-(\d\d?))?", term, re.ASCII):
        return lambda month: [day for day in month if day == len(month) - int(before_last[1] or 0)]
    if near := re.fullmatch(r"(\d\d?)w", term, re.ASCII):
        date = _DAY.number(near[1])
        return lambda month: _nearest_working_day(month, date)
    dates = _DAY.values(term)
    return lambda month: [day for day in dates if day in month]


def _nearest_working_day(month: Month, date: int) -> list[int]:
    working = [day for day, weekday in month.items() if 1 <= weekday <= 5]
    return [min(working, key=lambda day: abs(day - date))] if date in month else []


def _weekday_term(term: str) -> PickDays:
    if nth := re.fullmatch(r"(\w{1,3})#(\d)", term, re.ASCII):
        week = _WEEK.number(nth[2])
        weekdays, which = _WEEKDAY.values(nth[1]), slice(week - 1, week)
    elif re.fullmatch(r"(?:\d|[a-z]{3})l|l\d", term, re.ASCII):
        weekdays, which = _WEEKDAY.values(term.strip("l")), slice(-1, None)
    else:
        weekdays, which = _WEEKDAY.values(term), slice(None)
    return lambda month: [day for day, weekday in month.items() if weekday in weekdays][which]
