"""What the tables need when the database's clock has been set back. `clock.py` has the rule that corrects it."""

from jorel.core import retries
from jorel.core.times import MINUTE
from jorel.store.db.clock import Clock
from jorel.store.db.connections import Transaction


async def share_correction(tx: Transaction, clock: Clock) -> None:
    """Replicas must agree on the time, and one that started after the step or reads no input cannot work it out."""
    if corrected := await tx.value("SELECT max(corrected_time) FROM pipelines WHERE name > ''"):
        clock.learn(corrected)
    if clock.correction:
        tx.write(
            """
            UPDATE pipelines SET corrected_time = greatest(corrected_time, %s)
            WHERE name IN (SELECT name FROM pipelines WHERE name > '' FOR NO KEY UPDATE SKIP LOCKED)
            """,
            tx.now,
        )


async def end_waits(tx: Transaction) -> None:
    """Ends the backoffs that only a clock which was ahead can have set."""
    await tx.execute(
        """
        UPDATE outbox SET sort_key = int8send(greatest(due, %s)) || substr(sort_key, 9)
        WHERE attempts > 0 AND sort_key > int8send(%s::bigint)
        """,
        tx.now,
        tx.now + retries.LONGEST_WAIT + MINUTE,
    )
