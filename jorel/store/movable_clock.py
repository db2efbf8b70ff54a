"""A database whose clock can be moved forward, which only the private Postgres of `jorel dev` is made into.

Every transaction starts by reading `clock_timestamp()`. Here a function of that name comes first on the role's search
path, and adds an offset. So the service has no code for it, and commands in other processes see the same time.
The function takes a shared lock and a move takes the exclusive one, so no transaction spans a move.
"""

from collections.abc import Sequence

from jorel.core.pipeline import Pipeline
from jorel.store.db.arrays import texts
from jorel.store.db.connections import Transaction
from jorel.store.db.tables import metadata
from jorel.store.outbox.sort_keys import IS_NOT_PARKED, time_in

_LOCK = "hashtext('jorel clock'), 0"
_INSTALL = [
    "CREATE SCHEMA IF NOT EXISTS jorel_dev",
    "CREATE TABLE IF NOT EXISTS jorel_dev.clock AS SELECT 0::bigint AS ahead",
    f"""
    CREATE OR REPLACE FUNCTION jorel_dev.clock_timestamp() RETURNS timestamptz LANGUAGE plpgsql
    SET jit = off AS $$ BEGIN
        PERFORM pg_advisory_xact_lock_shared({_LOCK});
        RETURN pg_catalog.clock_timestamp() + (SELECT ahead FROM jorel_dev.clock) * interval '1 microsecond';
    END $$
    """,
    "ALTER ROLE CURRENT_USER SET search_path = public, jorel_dev, pg_catalog",
]
# A row cannot go while one of its order group backs off.
_FIRST_ROW = f"""
    SELECT sort_key FROM outbox WHERE lane = lanes.id AND {IS_NOT_PARKED} AND {{}} AND (order_group IN (
        SELECT order_group FROM outbox WHERE lane = lanes.id AND attempts > 0 AND sort_key > int8send(%(now)s::bigint)
    )) IS NOT TRUE ORDER BY sort_key LIMIT 1
"""
# One statement, because work moves between these tables. Each row is a time, and one before which it cannot be.
_TIMES = f"""
    SELECT least(
        ({_FIRST_ROW.format("attempts IS NULL")}),
        ({_FIRST_ROW.format("attempts > 0 AND sort_key < int8send(%(now)s::bigint)")}),
        (SELECT int8send(min(wake)) FROM rate_queues WHERE lane = lanes.id)
    ), next_send FROM lanes JOIN routes ON (routes.pipeline, routes.name) = (lanes.pipeline, route)
    WHERE lanes.pipeline = ANY (%(names)s) AND NOT paused AND retry_at <= %(now)s
    UNION ALL SELECT (SELECT int8send(min(wake)) FROM keys WHERE pipeline = name), 0 FROM unnest(%(names)s) name
    UNION ALL (SELECT int8send(0::bigint), 0 FROM handovers WHERE id > 0 AND pipeline = ANY (%(names)s) LIMIT 1)
"""


async def install(tx: Transaction) -> int:
    """For the connections that are opened later. Returns how far ahead the clock is."""
    for statement in _INSTALL:
        tx.write(statement)
    return int(await tx.value("SELECT ahead FROM jorel_dev.clock"))


async def move(tx: Transaction, ahead: int) -> None:
    """Sets how far ahead the clock is. The replicas count as having run and read their input all the while."""
    tx.write(f"SELECT pg_advisory_xact_lock({_LOCK})")
    by = ahead - await tx.value("SELECT ahead FROM jorel_dev.clock")
    tx.write("UPDATE jorel_dev.clock SET ahead = %s", ahead)
    for table, columns in {
        "pipelines": ["reported_at", "read_at", "dedup_clock", "kept_until"],
        "registry": ["filed_at", "running_at", "attention_at"],
        "leases": ["expires"],
    }.items():
        tx.write(f"UPDATE {table} SET {', '.join(f'{name} = {name} + %(by)s' for name in columns)}", by=by)


async def next_time(tx: Transaction, pipelines: Sequence[Pipeline]) -> int | None:
    """When these pipelines first have something to do, which may be in the past.

    A retry counts only once it is due, or a destination that stays down would stop the clock every few seconds.
    """
    rows = await tx.rows("SELECT pipeline, name, ticked FROM schedules WHERE pipeline > ''")
    ticked = {(pipeline, name): at for pipeline, name, at in rows}
    times = [
        schedule.after(ticked[each.name, schedule.name]) if (each.name, schedule.name) in ticked else 0
        for each in pipelines
        for schedule in each.schedules
    ]
    rows = await tx.rows(_TIMES, names=texts([each.name for each in pipelines]), now=tx.now)
    times += [max(time_in(first), not_before) for first, not_before in rows if first]
    return min([each for each in times if each is not None], default=None)


async def start_afresh(tx: Transaction) -> None:
    """Empties every table, and sets the clock right."""
    await move(tx, 0)
    for table in metadata.tables.values():
        tx.write(f"DELETE FROM {table.name}")
