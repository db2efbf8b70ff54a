from collections.abc import Sequence

from jorel.core.plan import DeadLetter
from jorel.store.arrays import bigints, byteas, texts
from jorel.store.codec import clean, encode
from jorel.store.database import Transaction


async def add(tx: Transaction, pipeline: str, letters: Sequence[DeadLetter]) -> None:
    if not letters:
        return
    await tx.execute(
        """
        INSERT INTO dead_letters (created, pipeline, route, stage, place, reason, cancelled, key, position, message)
        SELECT %s, %s, unnest(%s), unnest(%s), unnest(%s), unnest(%s), unnest(%s) > 0,
            unnest(%s), unnest(%s), unnest(%s)
        """,
        tx.now,
        pipeline,
        texts([letter.route for letter in letters]),
        texts([letter.stage for letter in letters]),
        texts([letter.place for letter in letters]),
        texts([clean(letter.reason) for letter in letters]),
        bigints([letter.cancelled for letter in letters]),
        byteas([letter.message.key for letter in letters]),
        byteas([letter.message.position for letter in letters]),
        byteas([encode(letter.message) for letter in letters]),
    )


async def remove(tx: Transaction, ids: list[int]) -> int:
    """Returns how many were still there, and not cancelled."""
    return await tx.execute("DELETE FROM dead_letters WHERE id = ANY (%s) AND NOT cancelled", bigints(ids))
