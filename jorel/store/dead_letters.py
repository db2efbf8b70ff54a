from collections import Counter
from collections.abc import Sequence

from jorel.core.plan import DeadLetter
from jorel.store.arrays import bigints, byteas, texts
from jorel.store.codec import clean, encode
from jorel.store.database import Transaction
from jorel.store.ledger import Gauge, Ledger


async def add(tx: Transaction, pipeline: str, letters: Sequence[DeadLetter]) -> None:
    if not letters:
        return
    for route, count in Counter(letter.route for letter in letters).items():
        Ledger.of(tx, pipeline).count(route, Gauge.DEAD_LETTERS, count)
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


async def remove(tx: Transaction, ids: list[int], *, cancelled_too: bool = False) -> int:
    """Returns how many were still there."""
    rows = await tx.rows(
        "DELETE FROM dead_letters WHERE id = ANY (%s) AND (%s OR NOT cancelled) RETURNING pipeline, route",
        bigints(ids),
        cancelled_too,
    )
    for (pipeline, route), count in Counter(rows).items():
        Ledger.of(tx, pipeline).count(route, Gauge.DEAD_LETTERS, -count)
    return len(rows)
