from collections.abc import Callable

from jorel.core.bookmark import Bookmark
from jorel.store import dead_letters
from jorel.store.db.codec import Damaged, decoder, encode
from jorel.store.db.connections import Transaction

_decode = decoder(Bookmark)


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
    if isinstance(mark := _decode(stored), Damaged):
        dead_letters.set_aside(tx, pipeline, "a file's bookmark", [mark])
        mark = Bookmark()  # reading the file again repeats lines, and any other guess could lose some
    mark = change(mark, tx.now)
    await tx.execute("UPDATE bookmarks SET state = %s WHERE pipeline = %s AND name = %s", encode(mark), pipeline, name)
    return mark
