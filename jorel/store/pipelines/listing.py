"""The pipelines that a database knows, as operators see them."""

from typing import NamedTuple

from jorel.core.progress import Progress
from jorel.store.db.connections import Transaction


class PipelineState(NamedTuple):
    name: str
    catch_up_limit: int
    trace_window: int
    wake: int | None  # the earliest of its keys
    progress: Progress


async def pipeline_names(tx: Transaction) -> list[str]:
    return [name for (name,) in await tx.rows("SELECT name FROM pipelines ORDER BY name")]


async def pipeline_states(tx: Transaction) -> list[PipelineState]:
    rows = await tx.rows(
        """
        SELECT name, catch_up_limit, trace_window,
            (SELECT wake FROM keys WHERE pipeline = pipelines.name AND wake IS NOT NULL ORDER BY wake LIMIT 1),
            dedup_clock, reported_at, caught_up_at, behind_at, held_since
        FROM pipelines ORDER BY name
        """
    )
    return [
        PipelineState(name, catch_up_limit, trace_window, wake, Progress(*progress))
        for name, catch_up_limit, trace_window, wake, *progress in rows
    ]
