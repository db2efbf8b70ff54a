"""What is kept for each value of a route's `rate-limit-by`.

Its allowance is shared by the route's lanes, and guarded by the lock on the route's row. It has a queue in each lane
where it has parked rows, which is guarded by the lane's lock and says when to look at them again. A queue whose rows
are gone stays until then. Each has a hash as its id, so that only one index can serve a lookup.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from jorel.core.envelope import digest, hashed_number
from jorel.core.pipeline import Pipeline
from jorel.core.times import MINUTE
from jorel.store.db.arrays import bigints, texts
from jorel.store.db.connections import Transaction
from jorel.store.db.wire import Statement
from jorel.store.outbox.due import BUSY_GROUPS, LIMITED_COLUMNS, DueRow, Search
from jorel.store.outbox.lanes import Lane
from jorel.store.outbox.sort_keys import IS_QUEUED, PARKED, sort_key_before

_IDLE = MINUTE  # an allowance that has been full for this long is forgotten
_TIDIED_AT_ONCE = 5_000

_QUEUE = f"""
    FROM outbox WHERE lane = %(lane)s AND rate_group = wanted.rate_group AND {IS_QUEUED}
    ORDER BY due, substr(sort_key, 9)
"""
_HEADS = f"""
    SELECT wanted.rate_group, wake, due.order_group IS NOT NULL AND due.order_group IN ({BUSY_GROUPS}),
        coalesce(due.order_group, 0), {LIMITED_COLUMNS}
    FROM (
        SELECT *, %(rows)s / count(*) OVER () AS share, %(bytes)s AS bytes FROM (
            SELECT rate_group, wake FROM rate_queues WHERE lane = %(lane)s AND wake <= %(until)s
            ORDER BY wake LIMIT %(rows)s
        ) woken
    ) wanted LEFT JOIN LATERAL (
        SELECT *, ctid AS address {_QUEUE}
        LIMIT CASE WHEN (SELECT due {_QUEUE} LIMIT 1) <= %(expired)s THEN share ELSE least(share, %(each)s) END
    ) due ON true
"""
_FIRST_UNREAD = f"""
    SELECT rate_group, (SELECT due {_QUEUE} LIMIT 1 OFFSET wanted.read)
    FROM (SELECT unnest(%(groups)s), unnest(%(read)s)) AS wanted (rate_group, read)
"""
_SET_WAKES = f"""
    INSERT INTO rate_queues (id, lane, rate_group, wake)
    SELECT rate_group # %(lane)s, %(lane)s, rate_group, least(turn, greatest(due + %(lasts)s, %(soonest)s))
    FROM (SELECT unnest(%(groups)s), unnest(%(turns)s)) AS wanted (rate_group, turn),
        LATERAL (SELECT due {_QUEUE} LIMIT 1) first
    ON CONFLICT (id) DO UPDATE SET wake = excluded.wake WHERE excluded.wake < rate_queues.wake
"""
_NEXT_SENDS = """
    SELECT rate_group, coalesce((SELECT next_send FROM allowances WHERE id = rate_group # %s), 0)
    FROM (SELECT unnest(%s)) AS wanted (rate_group)
"""
_SAVE_NEXT_SENDS = """
    INSERT INTO allowances (id, pipeline, next_send) SELECT unnest(%s) # %s, %s, unnest(%s)
    ON CONFLICT (id) DO UPDATE SET next_send = excluded.next_send
"""
_FORGET_IDLE = f"""
    DELETE FROM allowances WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM allowances WHERE pipeline = %s AND next_send < %s
        ORDER BY next_send LIMIT {_TIDIED_AT_ONCE} FOR UPDATE SKIP LOCKED
    ))
"""
_HORIZON = '%(now)s + coalesce((%(horizons)s)[array_position(%(routes)s, {route}::text COLLATE "default")], 0)'
_WAKE_SOONER = f"""
    UPDATE rate_queues SET wake = %(now)s WHERE ctid = ANY (ARRAY(
        SELECT far.ctid FROM lanes, LATERAL (
            SELECT ctid FROM rate_queues WHERE lane = lanes.id AND wake > {_HORIZON.format(route="route")}
            ORDER BY wake LIMIT {_TIDIED_AT_ONCE} FOR UPDATE SKIP LOCKED
        ) far WHERE pipeline = %(pipeline)s LIMIT {_TIDIED_AT_ONCE}
    ))
"""
_END_HOLDS = f"""
    UPDATE routes SET held_until = %(now)s WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM routes WHERE pipeline = %(pipeline)s AND held_until > {_HORIZON.format(route="name")}
        FOR UPDATE SKIP LOCKED
    ))
"""


class Heads(NamedTuple):
    """The first rows of a lane's queues whose time has come."""

    wakes: dict[int, int]  # by value
    rows: list[DueRow]
    busy: set[int]  # their order groups that are in flight or back off


async def heads(tx: Transaction, search: Search, rows: int, each: int, expired: int) -> Heads:
    """The queues share the `rows`. One gets at most `each`, unless its first row was due by the time `expired`."""
    found = Heads({}, [], set())
    for group, wake, is_busy, *row in await tx.rows(
        _HEADS,
        lane=search.lane.id,
        until=tx.now,
        now=sort_key_before(tx.now + 1),
        expires=search.leases_after,
        bytes=search.bytes_each,
        rows=rows,
        each=each,
        expired=expired,
    ):
        found.wakes[group] = wake
        if row[1] is not None:
            found.rows.append(head := DueRow(*row))
            found.busy.update([head.group] * is_busy)
    return found


def ask_first_unread(tx: Transaction, lane: Lane, read: Mapping[int, int]) -> Statement:
    """For each value, the due time of the row that follows so many of its queue."""
    return tx.ask(_FIRST_UNREAD, lane=lane.id, groups=bigints(list(read)), read=bigints(list(read.values())))


def drop(tx: Transaction, lane: Lane, groups: Iterable[int]) -> None:
    tx.write("DELETE FROM rate_queues WHERE id = ANY (%s)", bigints([group ^ lane.id for group in groups]))


def set_wakes(tx: Transaction, lane: Lane, turns: Mapping[int, int], expires_after: int | None, soonest: int) -> None:
    """Each of these values that has queued rows wakes by its turn, or when its first expires, from `soonest` on."""
    groups, times = bigints(list(turns)), bigints(list(turns.values()))
    tx.write(_SET_WAKES, lane=lane.id, groups=groups, turns=times, lasts=expires_after or PARKED, soonest=soonest)


def ask_first_wake(tx: Transaction, lane: Lane) -> Statement:
    return tx.ask("SELECT wake FROM rate_queues WHERE lane = %s ORDER BY wake LIMIT 1", lane.id)


def ask_next_sends(tx: Transaction, lane: Lane, groups: Iterable[int]) -> Statement:
    return tx.ask(_NEXT_SENDS, _route_number(lane), bigints(list(groups)))


def save_next_sends(tx: Transaction, lane: Lane, next_sends: Mapping[int, int]) -> None:
    groups, times = bigints(list(next_sends)), bigints(list(next_sends.values()))
    tx.write(_SAVE_NEXT_SENDS, groups, _route_number(lane), lane.pipeline, times)


async def tidy(tx: Transaction, pipeline: Pipeline) -> bool:
    """Forgets idle values, and ends the waits that the present limits cannot have set. Says whether there may be more.

    It commits in the same round trip, since a claim may want these rows.
    """
    limits = {name: route.rate.horizon for name, route in pipeline.routes_by_name.items() if route.rate}
    by_value = {name: horizon for name, horizon in limits.items() if pipeline.routes_by_name[name].rate_is_per_group}

    def beyond(statement: str, horizons: Mapping[str, int]) -> Statement:
        routes, times = texts(list(horizons)), bigints(list(horizons.values()))
        return tx.ask(statement, pipeline=pipeline.name, now=tx.now, routes=routes, horizons=times)

    beyond(_END_HOLDS, {name: horizon for name, horizon in limits.items() if name not in by_value})
    batches = [beyond(_WAKE_SOONER, by_value), tx.ask(_FORGET_IDLE, pipeline.name, tx.now - _IDLE)]
    await tx.commit()
    return any(batch.touched == _TIDIED_AT_ONCE for batch in batches)


def _route_number(lane: Lane) -> int:
    return hashed_number(digest(lane.pipeline, lane.route))
