"""The row in which a pipeline's replicas share how far ingest has got."""

from collections.abc import Mapping

from msgspec.structs import astuple, replace

from jorel.core.health import Health
from jorel.core.pipeline import Pipeline
from jorel.core.times import SECOND
from jorel.store.arrays import bigints, texts
from jorel.store.database import Transaction

_COLUMNS = "clock, beat_at, caught_up_at, behind_at, held_since"
_READ = f"SELECT {_COLUMNS}, catch_up_limit FROM pipelines WHERE name = %s"


async def register(tx: Transaction, pipeline: Pipeline) -> None:
    await tx.execute(
        f"""
        INSERT INTO pipelines (name, {_COLUMNS}, catch_up_limit, trace_window, dead_letter_topic)
        VALUES (%s, %s, %s, %s, %s, %s, %s, %s, %s)
        ON CONFLICT (name) DO UPDATE SET catch_up_limit = excluded.catch_up_limit,
            trace_window = excluded.trace_window, dead_letter_topic = excluded.dead_letter_topic
        """,
        pipeline.name,
        *astuple(Health(0, tx.now, tx.now)),
        pipeline.catch_up_limit,
        pipeline.trace_window,
        pipeline.dead_letter_topic,
    )
    await tx.execute(
        "INSERT INTO routes (pipeline, name) SELECT %s, unnest(%s) ON CONFLICT DO NOTHING",
        pipeline.name,
        texts(sorted(pipeline.routes_by_name)),
    )


async def read_with_limit(tx: Transaction, pipeline: str) -> tuple[Health, int]:
    *health, catch_up_limit = await tx.row(_READ, pipeline)
    return Health(*health), catch_up_limit


async def read(tx: Transaction, pipeline: str) -> Health:
    return (await read_with_limit(tx, pipeline))[0]


async def holds(tx: Transaction, pipeline: str) -> bool:
    health, catch_up_limit = await read_with_limit(tx, pipeline)
    return health.holds(tx.now, catch_up_limit)


async def beat(tx: Transaction, keeping_up: Mapping[str, bool]) -> None:
    """Reports on each pipeline that this replica runs."""
    rows = await tx.rows(
        f"SELECT name, {_COLUMNS} FROM pipelines WHERE name = ANY (%s) FOR NO KEY UPDATE SKIP LOCKED",
        texts(list(keeping_up)),
    )
    await _write(tx, {name: Health(*health).after_beat(tx.now, keeping_up[name]) for name, *health in rows})


async def mark_behind(tx: Transaction, pipeline: str, seen: Health) -> None:
    if tx.now - seen.behind_at > SECOND // 2:  # sooner would only make batches queue for the row
        health = Health(*(await tx.row(f"{_READ} FOR NO KEY UPDATE", pipeline))[:-1])
        await _write(tx, {pipeline: replace(health, behind_at=tx.now).after_beat(tx.now, keeping_up=False)})


async def _write(tx: Transaction, healths: Mapping[str, Health]) -> None:
    if healths:
        await tx.execute(
            f"""
            UPDATE pipelines SET ({_COLUMNS}) = (a, b, c, d, e)
            FROM unnest(%s, %s, %s, %s, %s, %s) AS new (pipeline, a, b, c, d, e) WHERE name = new.pipeline
            """,
            texts(list(healths)),
            *map(bigints, zip(*map(astuple, healths.values()), strict=True)),
        )
