"""Members that do not fit their key's row. Only a transaction that holds the key changes them."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from jorel.core.key_state import PAGE_BYTES, PAGE_MEMBERS, KeyStates, Member, QueueName
from jorel.store import dead_letters
from jorel.store.db.arrays import bigints, byteas, tids
from jorel.store.db.codec import Damaged, decode_member, encode
from jorel.store.db.connections import Transaction
from jorel.store.stats import Gauge, Stats
from jorel.store.stored import Place

Addresses = dict[QueueName, list[bytes]]  # of the rows that were read, in order


class DamagedMember(NamedTuple):
    queue: QueueName
    address: bytes
    row: Damaged


async def read_pages(
    tx: Transaction, queues: Sequence[QueueName], limit: int = PAGE_MEMBERS
) -> tuple[dict[QueueName, list[Member]], Addresses, list[DamagedMember]]:
    """The first members of each queue. However large they are, a page has room for a summary and one more."""
    pages, addresses = defaultdict(list), defaultdict(list)
    damaged = []
    if queues:
        rows = await tx.rows(
            """
            SELECT wanted.key, wanted.queue, tidsend(page.ctid), page.member
            FROM (SELECT unnest(%s), unnest(%s)) AS wanted (key, queue), LATERAL (
                SELECT ctid, member, row_number() OVER so_far AS number, sum(octet_length(member)) OVER so_far AS total
                FROM members WHERE key = wanted.key AND queue = wanted.queue
                WINDOW so_far AS (ORDER BY rank, arrival ROWS UNBOUNDED PRECEDING) LIMIT %s
            ) page
            WHERE number <= 2 OR total <= %s
            """,
            byteas([key for key, _ in queues]),
            bigints([number for _, number in queues]),
            limit,
            PAGE_BYTES,
        )
        for key, number, address, stored in rows:
            if isinstance(member := decode_member(stored), Damaged):
                damaged.append(DamagedMember((key, number), address, member))
            else:
                pages[key, number].append(member)
                addresses[key, number].append(address)
    return pages, addresses, damaged


def set_aside(tx: Transaction, pipeline: str, states: KeyStates, damaged: Sequence[DamagedMember]) -> None:
    """Takes them out of their queues, which go on without them. The caller saves the states."""
    by_queue = defaultdict(list)
    for member in damaged:
        by_queue[member.queue].append(member.row)
    for (key, number), rows in by_queue.items():
        queue = next(queue for queue in states[key].queues if queue.number == number)
        queue.stored, queue.window = queue.stored - len(rows), None
        Stats.of(tx, pipeline).count(queue.route, Gauge.MEMBERS, -len(rows))
        dead_letters.set_aside(tx, pipeline, "a window's member", rows, queue.route, key)
    if damaged:
        tx.write("DELETE FROM members WHERE ctid = ANY (%s)", tids([member.address for member in damaged]))


async def set_orphans_aside(tx: Transaction, pipeline: str, keys: list[bytes]) -> None:
    """For keys whose states are lost. Their members would turn up in the next queues to take the same numbers."""
    error = ValueError("the state of its key was damaged")
    by_key = defaultdict(list)
    for key, stored in await tx.rows("DELETE FROM members WHERE key = ANY (%s) RETURNING key, member", byteas(keys)):
        by_key[key].append(Damaged(stored, error))
    for key, rows in by_key.items():
        dead_letters.set_aside(tx, pipeline, "a window's member", rows, key=key)


async def delete(tx: Transaction, places: Sequence[Place]) -> set[int]:
    """Returns the arrival numbers of those that were still there. The caller mends their queues."""
    rows = await tx.rows(
        """
        DELETE FROM members WHERE ctid = ANY (ARRAY(
            SELECT (
                SELECT ctid FROM members
                WHERE key = named.key AND queue = named.queue AND rank = named.rank AND arrival = named.arrival
            ) FROM unnest(%s, %s, %s, %s) AS named (key, queue, rank, arrival)
        ))
        RETURNING arrival
        """,
        *columns_of(places),
    )
    return {arrival for (arrival,) in rows}


def columns_of(places: Sequence[Place]) -> tuple[object, ...]:
    return (
        byteas([at.key for at in places]),
        bigints([at.number for at in places]),
        byteas([at.rank for at in places]),
        bigints([at.arrival for at in places]),
    )


def write(tx: Transaction, pipeline: str, states: KeyStates, read: Addresses) -> None:
    if consumed := [address for name, count in states.members_consumed.items() for address in read[name][:count]]:
        tx.write("DELETE FROM members WHERE ctid = ANY (%s)", tids(consumed))
    if added := states.members_to_store:
        tx.write(
            """
            INSERT INTO members (pipeline, key, queue, rank, member)
            SELECT %s, unnest(%s), unnest(%s), unnest(%s), unnest(%s)
            """,
            pipeline,
            byteas([key for (key, _), _ in added]),
            bigints([number for (_, number), _ in added]),
            byteas([member.rank for _, member in added]),
            byteas([encode(member) for _, member in added]),
        )
