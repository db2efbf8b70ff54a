"""The outbox as operators see it: pages of waiting outputs, and the state of each lane."""

from typing import Any, NamedTuple

from jorel.core.envelope import Envelope, position
from jorel.core.times import MINUTE
from jorel.store.db.arrays import byteas
from jorel.store.db.codec import Damaged, decode_message
from jorel.store.db.connections import Transaction
from jorel.store.outbox.in_flight import LEASED
from jorel.store.outbox.lanes import Lane, stored_lane
from jorel.store.outbox.sort_keys import IS_NOT_PARKED, sort_key_before

_PAGE_BYTES = 8_000_000


class ListedOutput(NamedTuple):
    pipeline: str
    route: str
    destination: str
    due: int
    leased: bool
    message: Envelope


class OutputPage(NamedTuple):
    outputs: list[ListedOutput]
    last: bytes | None  # the last one's sort key, if more follow


class LaneState(NamedTuple):
    pipeline: str
    route: str
    destination: str
    kind: str
    failures: int
    error: str | None
    retry_at: int
    first_due: int | None  # of the rows that are not parked
    late_since: int | None  # the same, or when that row's wait for its value's limit ended
    first_wake: int | None  # of its queues
    woken: int  # its queues whose time has come, up to the limit
    past: int  # its rows that fell due in the current minute
    coming: int  # those that have yet to, which are counted only if `past` has reached the limit
    retrying: int  # its rows that have failed, up to the limit, and the error of one of them
    retry_error: str | None


def as_listed(damaged: Damaged) -> Envelope:
    return Envelope(damaged.stored, {}, "", 0, position(0, "damaged"))


async def at_positions(
    tx: Transaction, pipeline: str, route: str, positions: list[bytes]
) -> list[tuple[Lane, bytes, Envelope]]:
    """With their lanes and sort keys. No index has positions, so this reads all of the route's rows."""
    rows = await tx.rows(
        """
        SELECT destination, kind, output.* FROM lanes, LATERAL (
            SELECT sort_key, message FROM outbox WHERE lane = lanes.id AND position = ANY (%s) OFFSET 0
        ) output
        WHERE pipeline = %s AND route = %s
        """,
        byteas(positions),
        pipeline,
        route,
    )
    return [(stored_lane(pipeline, route, *lane), sort_key, _opened(stored)) for *lane, sort_key, stored in rows]


def _opened(stored: bytes) -> Envelope:
    return as_listed(message) if isinstance(message := decode_message(stored), Damaged) else message


async def of_keys(tx: Transaction, first: bytes, last: bytes, limit: int) -> OutputPage:
    candidates = """
        SELECT lane, sort_key, octet_length(message) AS size FROM outbox WHERE key BETWEEN %(first)s AND %(last)s
        ORDER BY key LIMIT %(limit)s + 1
    """
    return await _page(tx, candidates, first=first, last=last, limit=limit)


async def _page(tx: Transaction, candidates: str, **parameters: Any) -> OutputPage:
    """The soonest of the candidates, cut by bytes as well as by count."""
    rows = await tx.rows(
        f"""
        WITH page AS MATERIALIZED (
            SELECT lane, sort_key, count(*) OVER () AS found, sum(size) OVER (ORDER BY sort_key) - size AS before
            FROM ({candidates}) candidate ORDER BY sort_key LIMIT %(limit)s
        )
        SELECT page.sort_key, found, output.* FROM page, LATERAL (
            SELECT message, pipeline, route, destination, due, {LEASED} FROM outbox JOIN lanes ON lanes.id = page.lane
            WHERE outbox.lane = page.lane AND outbox.sort_key = page.sort_key OFFSET 0
        ) output
        WHERE before < {_PAGE_BYTES} ORDER BY page.sort_key
        """,
        **parameters,
    )
    outputs, last = [], None
    for sort_key, found, message, pipeline, route, destination, due, leased in rows:
        outputs.append(ListedOutput(pipeline, route, destination, due, leased, _opened(message)))
        last = sort_key if found > len(rows) else None
    return OutputPage(outputs, last)


async def lane_states(tx: Transaction, most_counted: int) -> list[LaneState]:
    minute = tx.now // MINUTE * MINUTE
    return await tx.rows_of(
        LaneState,
        f"""
        SELECT pipeline, route, destination, kind, failures, lanes.error, retry_at, least(head.due, retrying.due),
            least(greatest(head.due, head.released), retrying.since),
            (SELECT wake FROM rate_queues WHERE lane = lanes.id ORDER BY wake LIMIT 1),
            (SELECT count(*) FROM (
                SELECT FROM rate_queues WHERE lane = lanes.id AND wake < %(woken)s ORDER BY wake LIMIT %(most)s
            ) counted),
            past.count + retrying.past, coming.count, retrying.count, retrying.error
        FROM lanes
        LEFT JOIN LATERAL (
            SELECT due, released, sort_key FROM outbox WHERE lane = lanes.id AND {IS_NOT_PARKED}
            ORDER BY sort_key LIMIT 1
        ) head ON true,
        LATERAL (SELECT count(*) FROM (
            SELECT FROM outbox WHERE lane = lanes.id
                AND sort_key >= greatest(%(start)s, coalesce(head.sort_key, %(now)s)) AND sort_key < %(now)s
            ORDER BY sort_key LIMIT %(most)s
        ) counted) past,
        LATERAL (SELECT count(*) FROM (
            SELECT FROM outbox WHERE lane = lanes.id AND sort_key >= %(now)s AND sort_key < %(end)s
            ORDER BY sort_key LIMIT CASE WHEN past.count = %(most)s THEN %(most)s ELSE 0 END
        ) counted) coming,
        LATERAL (
            SELECT count(*), min(due) AS due, min(greatest(due, released)) AS since, min(error) AS error,
                count(*) FILTER (WHERE int8send(due) >= %(start)s AND sort_key >= %(now)s) AS past
            FROM (SELECT * FROM outbox WHERE lane = lanes.id AND attempts > 0 LIMIT %(most)s) counted
        ) retrying
        ORDER BY destination, kind
        """,
        start=sort_key_before(minute),
        now=sort_key_before(tx.now + 1),
        end=sort_key_before(minute + MINUTE),
        woken=tx.now,
        most=most_counted,
    )
