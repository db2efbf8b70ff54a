"""Lanes: the outbox's queues. Backoff belongs to a lane, so rows behind a broken topic cost the others nothing."""

from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

from jorel.core.message import digest
from jorel.core.times import MILLISECOND, SECOND
from jorel.store.arrays import bigints
from jorel.store.codec import clean
from jorel.store.database import Transaction

_FIRST_BACKOFF = 100 * MILLISECOND
_MAX_BACKOFF = 29 * SECOND  # 30 s with the poll that finds it over


class LaneKind(StrEnum):
    PLAIN = "plain"
    KEYED = "keyed"  # waits while ingest catches up
    ORDERED = "ordered"  # leased a sequence at a time


@dataclass(frozen=True)
class Lane:
    pipeline: str
    route: str
    topic: str
    kind: LaneKind

    @cached_property
    def id(self) -> int:
        """A hash, so that a row can name its lane without asking the database."""
        return number(digest(self.pipeline, self.route, self.topic, self.kind))


def number(hashed: bytes) -> int:
    return int.from_bytes(hashed[:8], signed=True)


async def register(tx: Transaction, lane: Lane) -> None:
    if lane in tx.known:
        return
    await tx.execute(
        """
        WITH route AS (INSERT INTO routes (pipeline, name) VALUES (%(pipeline)s, %(route)s) ON CONFLICT DO NOTHING)
        INSERT INTO lanes (id, pipeline, route, topic, kind)
        VALUES (%(id)s, %(pipeline)s, %(route)s, %(topic)s, %(kind)s) ON CONFLICT DO NOTHING
        """,
        id=lane.id,
        pipeline=lane.pipeline,
        route=lane.route,
        topic=lane.topic,
        kind=lane.kind.value,
    )
    tx.after_commit.append(lambda: tx.known.add(lane))


async def take_turns(tx: Transaction, lane_ids: set[int]) -> None:
    """Keeps claims off these lanes until the commit. By the lock order, their rows are locked before this."""
    await tx.execute("SELECT pg_advisory_xact_lock(unnest(%s))", bigints(sorted(lane_ids)))


async def ready_times(tx: Transaction) -> list[tuple[Lane, int, int]]:
    """Each lane with work that no pause stops: its earliest due time, and when its backoff ends."""
    rows = await tx.rows(
        """
        SELECT pipeline, route, topic, kind, head.due, retry_at FROM lanes,
            LATERAL (SELECT due FROM outbox WHERE lane = lanes.id ORDER BY place LIMIT 1) head
        WHERE (pipeline, route) NOT IN (SELECT pipeline, name FROM routes WHERE paused)
        """
    )
    return [
        (Lane(pipeline, route, topic, LaneKind(kind)), due, retry_at)
        for pipeline, route, topic, kind, due, retry_at in rows
    ]


async def back_off(tx: Transaction, lane: Lane, failures: int, error: str) -> int:
    """Records one more failure than the claim found, so that batches which fail together count once."""
    retry_at = tx.now + min(_FIRST_BACKOFF << min(failures, 16), _MAX_BACKOFF)
    await tx.execute(
        "UPDATE lanes SET failures = %s, retry_at = %s, error = %s WHERE id = %s",
        failures + 1,
        retry_at,
        clean(error),
        lane.id,
    )
    return retry_at


async def recover(tx: Transaction, lane: Lane) -> None:
    await tx.execute("UPDATE lanes SET failures = 0, retry_at = 0, error = NULL WHERE id = %s", lane.id)
