"""How far each schedule has ticked. A tick is claimed in the transaction that stores its effects."""

from jorel.core.pipeline import Pipeline
from jorel.core.receipts import Origin
from jorel.core.routing import route_batch
from jorel.core.schedule import Schedule
from jorel.core.steps.base import StepContext
from jorel.core.times import MINUTE
from jorel.store.commit import Committed
from jorel.store.db.connections import Transaction
from jorel.store.ingest.batches import ingest
from jorel.store.pipelines.route_versions import RouteVersions

_SCHEDULES = Origin("schedules")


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
    tx: Transaction, routes: RouteVersions, schedule: Schedule, known: int | None
) -> tuple[int, Committed | None]:
    """Ticks once if any tick is due. Returns the time up to which ticks are done, to pass as `known` next time."""
    pipeline = routes.pipeline
    # The update takes the row's lock. The insert is for a row that a replica with another config has deleted.
    ticked = await tx.value(
        """
        INSERT INTO schedules AS old (pipeline, name, timing, ticked) VALUES (%s, %s, %s, %s)
        ON CONFLICT (pipeline, name) DO UPDATE SET ticked = CASE WHEN old.ticked > %s THEN %s ELSE old.ticked END
        RETURNING ticked
        """,
        pipeline.name,
        schedule.name,
        schedule.timing,
        known or tx.now,
        tx.now + MINUTE,  # any later was set by a clock that has since gone back
        tx.now,
    )
    if (due := schedule.after(ticked)) is None or due > tx.now:
        return ticked, None
    await tx.execute(
        "UPDATE schedules SET ticked = %s WHERE pipeline = %s AND name = %s", tx.now, pipeline.name, schedule.name
    )
    [routed] = await tx.meanwhile(lambda: list(route_batch(pipeline, [schedule.message(tx.now)], StepContext(tx.now))))
    return tx.now, await ingest(tx, routes, _SCHEDULES, routed)
