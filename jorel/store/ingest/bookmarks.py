from collections.abc import Callable

import msgspec

from jorel.core.bookmark import Bookmark
from jorel.store.db.codec import encode
from jorel.store.db.connections import Transaction


async def update(tx: Transaction, pipeline: str, name: str, change: Callable[[Bookmark, int], Bookmark]) -> Bookmark:
    stored = await tx.value(
        """
        INSERT INTO bookmarks AS old (pipeline, name, state) VALUES (%s, %s, %s)
        ON CONFLICT (pipeline, name) DO UPDATE SET state = old.state RETURNING state
        """,
        pipeline,
        name,
        encode(Bookmark()),
    )
    mark = change(msgspec.msgpack.decode(stored, type=Bookmark), tx.now)
    await tx.execute("UPDATE bookmarks SET state = %s WHERE pipeline = %s AND name = %s", encode(mark), pipeline, name)
    return mark
