"""A pipeline's row, in which its replicas share how far ingest has got, and the settings that need no config."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import astuple, replace

from jorel.core.destination import Topic
from jorel.core.pipeline import Pipeline
from jorel.core.progress import Progress
from jorel.core.times import SECOND
from jorel.store.db.arrays import bigints, texts
from jorel.store.db.connections import Transaction

_COLUMNS = "dedup_clock, reported_at, caught_up_at, behind_at, held_since"


class PipelineRow(NamedTuple):
    progress: Progress
    catch_up_limit: int
    trace_window: int
    dead_letter_topic: Topic | None


async def register(tx: Transaction, pipeline: Pipeline) -> None:
    tx.write(
        f"""
        INSERT INTO pipelines (name, {_COLUMNS}, catch_up_limit, trace_window, dead_letter_topic)
        VALUES (%s, %s, %s, %s, %s, %s, %s, %s, %s)
        ON CONFLICT (name) DO UPDATE SET catch_up_limit = excluded.catch_up_limit,
            trace_window = excluded.trace_window, dead_letter_topic = excluded.dead_letter_topic
        """,
        pipeline.name,
        *astuple(Progress(0, tx.now, tx.now)),
        pipeline.catch_up_limit,
        pipeline.trace_window,
        pipeline.dead_letter_topic and pipeline.dead_letter_topic.path,
    )
    tx.write(
        "INSERT INTO routes (pipeline, name) SELECT %s, unnest(%s) ON CONFLICT DO NOTHING",
        pipeline.name,
        texts(sorted(pipeline.routes_by_name)),
    )


async def read(tx: Transaction, pipeline: str) -> PipelineRow:
    """As it was when this transaction first asked."""
    if not (found := tx.remembered.get((PipelineRow, pipeline))):
        catch_up_limit, trace_window, topic, *shared = await tx.row(
            f"SELECT catch_up_limit, trace_window, dead_letter_topic, {_COLUMNS} FROM pipelines WHERE name = %s",
            pipeline,
        )
        found = PipelineRow(Progress(*shared), catch_up_limit, trace_window, topic and Topic(topic))
        tx.remembered[PipelineRow, pipeline] = found
    return found


async def dedup_clock(tx: Transaction, pipeline: str) -> int:
    """The time for which ingest has kept up, by which receipts and marks age."""
    return (await read(tx, pipeline)).progress.dedup_clock_at(tx.now)


async def holds(tx: Transaction, pipeline: str) -> bool:
    row = await read(tx, pipeline)
    return row.progress.holds(tx.now, row.catch_up_limit)


async def report(tx: Transaction, keeping_up: Mapping[str, bool]) -> None:
    """Reports on each pipeline that this replica runs."""
    rows = await tx.rows(
        f"SELECT name, {_COLUMNS} FROM pipelines WHERE name = ANY (%s) FOR NO KEY UPDATE SKIP LOCKED",
        texts(list(keeping_up)),
    )
    _write(tx, {name: Progress(*shared).after_report(tx.now, keeping_up[name]) for name, *shared in rows})


async def mark_behind(tx: Transaction, pipeline: str) -> None:
    # Any sooner would only make batches queue for the row.
    if tx.now - (await read(tx, pipeline)).progress.behind_at > SECOND // 2:
        latest = Progress(
            *await tx.row(f"SELECT {_COLUMNS} FROM pipelines WHERE name = %s FOR NO KEY UPDATE", pipeline)
        )
        _write(tx, {pipeline: replace(latest, behind_at=tx.now).after_report(tx.now, keeping_up=False)})


def _write(tx: Transaction, by_pipeline: Mapping[str, Progress]) -> None:
    if by_pipeline:
        tx.write(
            f"""
            UPDATE pipelines SET ({_COLUMNS}) = (a, b, c, d, e)
            FROM unnest(%s, %s, %s, %s, %s, %s) AS new (pipeline, a, b, c, d, e) WHERE name = new.pipeline
            """,
            texts(list(by_pipeline)),
            *map(bigints, zip(*map(astuple, by_pipeline.values()), strict=True)),
        )
