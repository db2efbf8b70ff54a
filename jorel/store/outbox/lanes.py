"""Lanes, into which the outbox is divided. Each backs off by itself, so a broken topic costs the others nothing."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property, lru_cache

from jorel.core.destination import Destination, parse_destination
from jorel.core.envelope import digest
from jorel.store.db.arrays import bigints, texts
from jorel.store.db.codec import clean
from jorel.store.db.connections import Transaction
from jorel.store.outbox.sort_keys import IS_NOT_PARKED, time_in


class LaneKind(StrEnum):
    PLAIN = "plain"
    KEYED = "keyed"  # waits for the watermark
    ORDERED = "ordered"  # leased an order group at a time


@dataclass(frozen=True)
class Lane:
    pipeline: str
    route: str
    destination: Destination
    kind: LaneKind

    @cached_property
    def id(self) -> int:
        """A hash, so that a row can name its lane without asking the database."""
        hashed = digest(self.pipeline, self.route, str(self.destination), self.kind)
        return int.from_bytes(hashed[:8], signed=True)


@lru_cache(maxsize=16_384)
def stored_lane(pipeline: str, route: str, destination: str, kind: str) -> Lane:
    """The lane that these columns of its row describe."""
    return Lane(pipeline, route, parse_destination(destination), LaneKind(kind))


def register(tx: Transaction, lanes: Iterable[Lane]) -> None:
    if not (new := sorted((lane for lane in lanes if lane not in tx.known), key=lambda lane: (lane.route, lane.id))):
        return
    pipelines, routes = texts([lane.pipeline for lane in new]), texts([lane.route for lane in new])
    tx.write(
        "INSERT INTO routes (pipeline, name) SELECT unnest(%s), unnest(%s) ON CONFLICT DO NOTHING", pipelines, routes
    )
    tx.write(
        """
        INSERT INTO lanes (id, pipeline, route, destination, kind)
        SELECT unnest(%s), unnest(%s), unnest(%s), unnest(%s), unnest(%s) ON CONFLICT DO NOTHING
        """,
        bigints([lane.id for lane in new]),
        pipelines,
        routes,
        texts([str(lane.destination) for lane in new]),
        texts([lane.kind for lane in new]),
    )
    tx.after_commit.append(lambda: tx.known.update(new))


async def lock(tx: Transaction, lane_ids: set[int]) -> None:
    """Keeps claims off these lanes until the commit. By the lock order, their rows are locked before this."""
    await tx.execute("SELECT pg_advisory_xact_lock(unnest(%s))", bigints(sorted(lane_ids)))


async def ready_times(tx: Transaction) -> list[tuple[Lane, int, int]]:
    """Each lane with work that no pause stops: when its first row may go, and when its backoff ends."""
    rows = await tx.rows(
        f"""
        SELECT pipeline, route, destination, kind, least(
            (SELECT sort_key FROM outbox WHERE lane = lanes.id AND {IS_NOT_PARKED} ORDER BY sort_key LIMIT 1),
            (SELECT int8send(wake) FROM rate_queues WHERE lane = lanes.id ORDER BY wake LIMIT 1)
        ), retry_at FROM lanes
        WHERE (pipeline, route) NOT IN (SELECT pipeline, name FROM routes WHERE paused)
        """
    )
    return [(stored_lane(*lane), time_in(first), retry_at) for *lane, first, retry_at in rows if first]


def back_off(tx: Transaction, lane: Lane, failures: int, until: int, error: str) -> None:
    update = "UPDATE lanes SET failures = %s, retry_at = %s, error = %s WHERE id = %s"
    tx.write(update, failures, until, clean(error), lane.id)


def recover(tx: Transaction, lane: Lane) -> None:
    tx.write("UPDATE lanes SET failures = 0, retry_at = 0, error = NULL WHERE id = %s", lane.id)
