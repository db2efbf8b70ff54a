"""The watermark: how far in publish time a pipeline's input has been read, on any replica.

A keyed output or a window waits until the watermark has passed its time, since a cancel for it may still be unread.
The watermark is the present, unless one of these holds it back:

1. No replica is reading. It stays where it was when the last one stopped.
2. Reading has resumed after a gap. Pub/Sub may begin the backlog late and deliver it in any order, so the watermark
   stays until nothing from the gap has come for 15 s, or for as long as the gap lasted if that is shorter.
3. Much of the recent input is late. It is as far behind as that input, leaving out rare stragglers.
4. A pipeline that feeds this one is behind, or has yet to hand over what is due.

Once it has been held back for `catch-up-limit`, nothing waits for longer than that.
"""

from bisect import bisect_left
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from jorel.core.times import MILLISECOND, MINUTE, SECOND

LATE = 2 * SECOND  # input that took longer than this to be stored
BACKLOG_SILENCE = 15 * SECOND
NO_REPLICA = 5 * SECOND  # with no report for this long, none is running

_GAP = 3 * SECOND  # with no replica reading for this long; they report every second
_CLOCK_WENT_BACK = 15 * SECOND  # no transaction's time is this old
_DEDUP_STEP = 2 * SECOND  # the most that the dedup clock gains between two reports
_SAVED_IF_MOVED = 300 * MILLISECOND  # saving every small move would make batches queue for the pipeline's row
_LAG_MARGIN = 500 * MILLISECOND

# Recent input is that of the last 3 s, and at least the last 20 messages.
_RECENT, _RECENT_MESSAGES = 3 * SECOND, 20
_LAGGING_SHARE, _LAGGING_MESSAGES = 0.2, 3  # this much of it must be late for ingest to be lagging
_STRAGGLER_SHARE = 0.04  # up to this much of it can be left out as stragglers
_ON_TIME_KEPT = 2 * MINUTE  # how long it is remembered how much of a second's input came on time
_SAMPLES = 50  # of one batch's late messages


class Cause(StrEnum):
    NOT_READING = "not-reading"
    BACKLOG = "backlog"
    LATE_INPUT = "late-input"
    FEEDER = "feeder"


class Lateness(NamedTuple):
    """What one replica's recent input shows."""

    reader: int  # tells that replica from the others
    lag: int  # zero unless much of it is late
    oldest: int | None  # the earliest publish time in the last batch, if more than stragglers are late


class _Batch(NamedTuple):
    at: int
    messages: int
    late: int
    lags: list[int]  # an even sample of the late ones'


class LagMeter:
    """Watches the input of one pipeline on one replica."""

    def __init__(self, reader: int) -> None:
        self._reader = reader
        self._batches: deque[_Batch] = deque()
        self._messages = self._late = 0
        self._on_time: Counter[int] = Counter()  # by the second of their publish time
        self._stragglers: Counter[int] = Counter()

    def read(self, publish_times: Sequence[int], now: int) -> Lateness:
        """Takes those of a batch, in order."""
        if self._batches and self._batches[-1].at - now > _CLOCK_WENT_BACK:  # it only made them look late
            self._batches.clear()
            self._messages = self._late = 0
            self._on_time.clear()
            self._stragglers.clear()
        late_times = self._without_stragglers(publish_times, now)
        late = len(late_times)
        lags = [now - each for each in late_times[:: late // _SAMPLES + 1]]
        self._batches.append(_Batch(now, len(publish_times), late, lags))
        self._messages += len(publish_times)
        self._late += late
        while abs(now - (old := self._batches[0]).at) > _RECENT and self._messages - old.messages >= _RECENT_MESSAGES:
            self._batches.popleft()
            self._messages -= old.messages
            self._late -= old.late
        lagging = self._late >= max(_LAGGING_MESSAGES, _LAGGING_SHARE * self._messages)
        oldest = late_times[0] if late and self._late > _STRAGGLER_SHARE * self._messages else None
        return Lateness(self._reader, self._lag() + _LAG_MARGIN if lagging else 0, oldest)

    def _without_stragglers(self, publish_times: Sequence[int], now: int) -> list[int]:
        """The late ones, less those that were published in a second of which nearly all came on time.

        Once a burst has ended its stragglers are all the input that there is, and would look like lag.
        """
        oldest_kept = now - _ON_TIME_KEPT
        old, recent = bisect_left(publish_times, oldest_kept), bisect_left(publish_times, now - LATE)
        start = recent
        while start < len(publish_times):
            second = publish_times[start] // SECOND
            end = bisect_left(publish_times, (second + 1) * SECOND, start + 1)
            self._on_time[second] += end - start
            start = end
        while self._on_time and (first := next(iter(self._on_time))) < oldest_kept // SECOND:
            del self._on_time[first], self._stragglers[first]
        found = list(publish_times[:old])
        for each in publish_times[old:recent]:
            on_time = self._on_time[second := each // SECOND]
            late = self._stragglers[second] + 1
            if on_time and late < _LAGGING_SHARE * (on_time + late):
                self._stragglers[second] = late
            else:  # those that were taken for stragglers count after all
                found += [each] * late
                del self._on_time[second], self._stragglers[second]
        return found

    def _lag(self) -> int:
        left_out = max(1, _STRAGGLER_SHARE * self._messages)
        weighted = sorted((lag, batch.late / len(batch.lags)) for batch in self._batches for lag in batch.lags)
        while len(weighted) > 1 and (left_out := left_out - weighted[-1][1]) >= 0:
            weighted.pop()
        return weighted[-1][0]


class Watermark(NamedTuple):
    at: int
    cause: Cause | None = None  # of its being behind
    feeder: str | None = None  # the pipeline that is the cause
    # The latest hold, for the time that it must not count toward `expires-after`.
    held_since: int = 0
    held_until: int = 0
    furthest_behind: int = 0

    def reach(self, ahead: int) -> int:
        """The time up to which work may be taken, by a beat that looks this far ahead."""
        return self.at if self.cause else self.at + ahead

    def time_held(self, due: int) -> int:
        """How long a keyed output that was due then has waited for the watermark."""
        return max(0, min(self.furthest_behind, self.held_until - max(self.held_since, due)))


class Reading(Struct, frozen=True):
    """What the replicas have reported of one pipeline's input. Each field is a column of the pipeline's row."""

    reported_at: int
    read_at: int  # when a replica was last reading
    dedup_clock: int = 0  # the time spent reading, other than a gap's backlog, as of `read_at`
    gap_start: int = 0  # the watermark when the last gap began
    gap_end: int = 0
    gap_silence: int = 0
    backlog_until: int = 0  # when that gap's backlog counts as read, unless more of it comes
    lag: int = 0
    lag_reader: int = 0
    lag_until: int = 0
    held_since: int = 0
    held_until: int = 0  # zero while the hold lasts
    furthest_behind: int = 0

    def own_watermark(self, now: int) -> Watermark:
        """By rules 1 to 3."""
        if now - self.read_at > _GAP:
            return Watermark(self.own_watermark(self.read_at).at, Cause.NOT_READING)
        if self.reported_at - now > _CLOCK_WENT_BACK:
            return Watermark(now)
        at, cause = (now - self.lag, Cause.LATE_INPUT) if now < self.lag_until else (now, None)
        if now < self.backlog_until and self.gap_start < at:
            at, cause = self.gap_start, Cause.BACKLOG
        return Watermark(at, cause)

    def dedup_clock_at(self, now: int) -> int:
        """Receipts and marks age by this, so that a long stop does not use up `dedup-window`."""
        return self.dedup_clock + (0 if now < self.backlog_until else min(max(now - self.read_at, 0), _DEDUP_STEP))

    def after_input(self, lateness: Lateness, now: int) -> Reading | None:
        """None if too little has changed to be worth saving."""
        new = self._resumed(now, BACKLOG_SILENCE)
        if lateness.oldest is not None and lateness.oldest < new.gap_end and now < new.backlog_until:
            new = replace(new, backlog_until=max(new.backlog_until, now + new.gap_silence))
        # A replica may lower only the lag that it reported itself, since another's input may be later than its own.
        if lateness.reader == new.lag_reader or (lateness.lag and (lateness.lag > new.lag or now >= new.lag_until)):
            lasts = min(max(lateness.lag, _RECENT), BACKLOG_SILENCE)
            new = replace(new, lag=lateness.lag, lag_reader=lateness.reader, lag_until=lateness.lag and now + lasts)
        moves = (new.lag - self.lag, new.lag_until - self.lag_until, new.backlog_until - self.backlog_until)
        return new if max(map(abs, moves)) > _SAVED_IF_MOVED else None

    def after_report(self, now: int, is_reading: bool, silence: int = BACKLOG_SILENCE) -> Reading:
        """`silence` is zero for a source that cannot have a backlog of old messages."""
        new = self._resumed(now, silence) if is_reading else self._in_present(now)
        # Time with no replica running does not use up the limit.
        restarted = now - new.reported_at > NO_REPLICA and not new.held_until
        return replace(new, reported_at=max(now, new.reported_at), held_since=0 if restarted else new.held_since)

    def after_noting(self, watermark: Watermark, now: int) -> Reading:
        """Keeps track of the hold, given the watermark that all the rules give."""
        lasts = bool(self.held_since and not self.held_until)
        if now - watermark.at <= LATE:
            return replace(self, held_until=now) if lasts else self
        furthest = max(now - watermark.at, self.furthest_behind if lasts else 0)
        return replace(self, held_since=self.held_since if lasts else now, held_until=0, furthest_behind=furthest)

    def _resumed(self, now: int, silence: int) -> Reading:
        new = self._in_present(now)
        dedup_clock = new.dedup_clock_at(now)
        if (gap := now - new.read_at) > _GAP:
            silence = max(min(gap, silence), new.gap_silence if new.read_at < new.backlog_until else 0)
            until = max(new.backlog_until, now + silence)
            new = replace(
                new, gap_start=new.own_watermark(now).at, gap_end=now, gap_silence=silence, backlog_until=until
            )
        return replace(new, dedup_clock=dedup_clock, read_at=max(now, new.read_at))

    def _in_present(self, now: int) -> Reading:
        """Forgets times that lie in the future because the database's clock has been set back."""
        went_back = max(self.reported_at, self.read_at) - now > _CLOCK_WENT_BACK
        return Reading(now, now, self.dedup_clock) if went_back else self


class Input(NamedTuple):
    """All that decides one pipeline's watermark."""

    reading: Reading
    catch_up_limit: int
    feeders: Mapping[str, int | None]  # each with the due time of the first message that it has yet to hand over


def watermark_of(pipeline: str, inputs: Mapping[str, Input], now: int, *, limited: bool = True) -> Watermark:
    """`inputs` holds the pipeline, and all that feed it however indirectly."""
    reading, limit, feeders = inputs[pipeline]
    at, cause, feeder = reading.own_watermark(now)[:3]
    if feeders:
        # Configs in a rollout may form a cycle.
        others = {name: each for name, each in inputs.items() if name != pipeline}
        for name in feeders.keys() & others.keys():
            if (fed := min(watermark_of(name, others, now).at, feeders[name] or now)) < at:
                at, cause, feeder = fed, Cause.FEEDER, name
    lasts = reading.held_since and not reading.held_until and now - reading.reported_at <= NO_REPLICA
    if limited and (now - reading.held_since if lasts else 0) >= limit:
        at = max(at, now - limit)
    furthest = max(reading.furthest_behind, now - at)
    return Watermark(at, cause, feeder, reading.held_since, reading.held_until or now * bool(lasts), furthest)
