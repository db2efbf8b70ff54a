"""The pipelines that a database knows, as operators see them."""

from typing import NamedTuple

from jorel.store.db.connections import Transaction


class PipelineState(NamedTuple):
    name: str
    trace_window: int
    wake: int | None  # the earliest of its keys


async def pipeline_names(tx: Transaction) -> list[str]:
    return [name for (name,) in await tx.rows("SELECT name FROM pipelines ORDER BY name")]


async def pipeline_states(tx: Transaction) -> list[PipelineState]:
    return await tx.rows_of(
        PipelineState,
        """
        SELECT name, trace_window,
            (SELECT wake FROM keys WHERE pipeline = pipelines.name AND wake IS NOT NULL ORDER BY wake LIMIT 1)
        FROM pipelines ORDER BY name
        """,
    )
