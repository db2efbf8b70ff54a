"""How far ingest has got, on any replica. It decides the catch-up hold, and how fast receipts and marks age."""

from msgspec import Struct
from msgspec.structs import replace

from jorel.core.times import SECOND

MAX_LAG = 5 * SECOND
# Pub/Sub cannot prove a backlog empty. This long on an open stream with no old message stands for it.
QUIET = 5 * SECOND // 2
_MAX_STEP = 2 * SECOND  # longer than the gap between reports, so that only an outage is cut short


class Progress(Struct, frozen=True):
    dedup_clock: int  # time spent keeping up, as of `caught_up_at`
    reported_at: int  # when a replica last reported
    caught_up_at: int  # when one last reported that it keeps up
    behind_at: int = 0  # when one last read a new message that was over MAX_LAG old
    held_since: int | None = None

    def dedup_clock_at(self, now: int) -> int:
        return self.dedup_clock + min(max(now - self.caught_up_at, 0), _MAX_STEP)

    def is_behind(self, now: int) -> bool:
        return now - self.caught_up_at > MAX_LAG or now - self.behind_at < QUIET

    def holds(self, now: int, limit: int) -> bool:
        """Whether keyed messages and windows wait, since a cancel for them may be in the backlog."""
        return self.is_behind(now) and now - self._held_since(now) < limit

    def after_report(self, now: int, keeping_up: bool) -> "Progress":
        progress = self
        if keeping_up and now - self.behind_at >= QUIET:
            progress = replace(self, dedup_clock=self.dedup_clock_at(now), caught_up_at=now)
        return replace(progress, reported_at=now, held_since=self._held_since(now) if progress.is_behind(now) else None)

    def _held_since(self, now: int) -> int:
        # Time with no replica running does not use up the limit.
        return now if self.held_since is None or now - self.reported_at > MAX_LAG else self.held_since
