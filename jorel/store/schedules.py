"""How far each schedule has ticked. A tick is claimed in the transaction that stores its effects."""

from jorel.core.pipeline import Pipeline
from jorel.core.schedule import Schedule
from jorel.store.database import Transaction
from jorel.store.effects import Applied
from jorel.store.ingest import ingest

_SOURCE = "schedules"


async def register(tx: Transaction, pipeline: Pipeline) -> None:
    """A schedule that is new, or whose timing has changed, starts from now."""
    timings = {schedule.name: schedule.timing for schedule in pipeline.schedules}
    await tx.execute("DELETE FROM schedules WHERE pipeline = %s AND name <> ALL (%s)", pipeline.name, list(timings))
    for name, timing in sorted(timings.items()):
        await tx.execute(
            """
            INSERT INTO schedules AS old (pipeline, name, timing, ticked) VALUES (%s, %s, %s, %s)
            ON CONFLICT (pipeline, name) DO UPDATE SET timing = excluded.timing,
                ticked = greatest(old.ticked, excluded.ticked)
            WHERE old.timing <> excluded.timing
            """,
            pipeline.name,
            name,
            timing,
            tx.now,
        )


async def tick(
    tx: Transaction, pipeline: Pipeline, schedule: Schedule, known: int | None
) -> tuple[int, Applied | None]:
    """Ticks once if any tick is due. Returns the time up to which ticks are done, to pass as `known` next time."""
    # The update takes the row's lock. The insert is for a row that a replica with another config has deleted.
    ticked = await tx.value(
        """
        INSERT INTO schedules AS old (pipeline, name, timing, ticked) VALUES (%s, %s, %s, %s)
        ON CONFLICT (pipeline, name) DO UPDATE SET ticked = old.ticked RETURNING ticked
        """,
        pipeline.name,
        schedule.name,
        schedule.timing,
        known or tx.now,
    )
    if (due := schedule.after(ticked)) is None or due > tx.now:
        return ticked, None
    await tx.execute(
        "UPDATE schedules SET ticked = %s WHERE pipeline = %s AND name = %s", tx.now, pipeline.name, schedule.name
    )
    message = schedule.message(tx.now)
    plan = await tx.meanwhile(lambda: pipeline.plan([message], tx.now))
    return tx.now, await ingest(tx, pipeline, _SOURCE, [message.position], plan)
