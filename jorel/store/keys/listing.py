"""Keys as operators see them: which ones are in use, and what waits in their windows."""

from typing import NamedTuple

from jorel.core.key_state import KeyState, Member, Queue
from jorel.store.db.arrays import byteas
from jorel.store.db.codec import decode_member, decode_state, intact
from jorel.store.db.connections import Transaction

_KEYS_A_READ = 1_000
_READS = 10
_MEMBER_BYTES = 80_000  # a larger member is not read just to name its window


class ListedQueue(NamedTuple):
    key: bytes
    pipeline: str
    queue: Queue
    first: Member | None


async def with_windows(
    tx: Transaction, pipelines: list[str], route: str | None, after: bytes, limit: int
) -> tuple[list[bytes], bytes | None]:
    """The next keys that have a window open on the route, and the key after which to go on, unless that was all.

    There is no index by route, since every message would pay for it. So this looks through a stretch of all keys.
    """
    found: list[bytes] = []
    for _ in range(_READS):
        rows = await tx.rows(
            """
            SELECT key, CASE WHEN idle_since IS NULL AND pipeline = ANY (%s) THEN state END FROM keys
            WHERE key > %s ORDER BY key LIMIT %s
            """,
            pipelines,
            after,
            _KEYS_A_READ,
        )
        for key, state in rows:
            if state and (route is None or route in [queue.route for queue in _queues_in(state)]):
                found.append(key)
                if len(found) == limit:
                    return found, key
            after = key
        if len(rows) < _KEYS_A_READ:
            return found, None
    return found, after


async def with_windows_between(tx: Transaction, first: bytes, last: bytes, limit: int) -> list[bytes]:
    rows = await tx.rows(
        "SELECT key FROM keys WHERE key BETWEEN %s AND %s AND idle_since IS NULL LIMIT %s", first, last, limit
    )
    return [key for (key,) in rows]


async def in_use_between(tx: Transaction, first: bytes, last: bytes) -> list[bytes]:
    """The keys that have an output, a dead letter or a window. An idle row may be all that a control left behind."""
    rows = await tx.rows(
        """
        SELECT key FROM outbox WHERE key BETWEEN %(first)s AND %(last)s
        UNION SELECT key FROM dead_letters WHERE key BETWEEN %(first)s AND %(last)s
        UNION SELECT key FROM keys WHERE key BETWEEN %(first)s AND %(last)s AND idle_since IS NULL
        """,
        first=first,
        last=last,
    )
    return [key for (key,) in rows]


async def queues_of(tx: Transaction, keys: list[bytes]) -> list[ListedQueue]:
    rows = await tx.rows(
        f"""
        SELECT key, pipeline, state, (
            SELECT CASE WHEN octet_length(member) < {_MEMBER_BYTES} THEN member END FROM members
            WHERE key = keys.key ORDER BY queue, rank, arrival LIMIT 1
        )
        FROM keys WHERE key = ANY ((SELECT %s)::bytea[])
        """,
        byteas(keys),
    )
    return [
        ListedQueue(
            key, pipeline, queue, queue.members[0] if queue.members else stored and intact(decode_member(stored), None)
        )
        for key, pipeline, state, stored in rows
        for queue in _queues_in(state)
    ]


def _queues_in(state: bytes) -> list[Queue]:
    return intact(decode_state(state), KeyState()).queues


async def count_members(tx: Transaction, key: bytes, state: KeyState, before: bytes) -> int:
    """Not those that are reduced already, or that an earlier cancel has left for the timer to drop."""
    inline = [member for queue in state.queues for member in queue.members if state.cancelled < member.rank < before]
    stored: int = await tx.value(
        "SELECT count(*) FROM members WHERE key = %s AND rank > %s AND rank < %s", key, state.cancelled, before
    )
    return len(inline) + stored
