"""Members that do not fit their key's row. Only a transaction that holds the key touches them."""

from collections import defaultdict
from collections.abc import Sequence

from jorel.core.windows.model import PAGE_BYTES, PAGE_MEMBERS, Member, QueueChanges
from jorel.store.arrays import bigints, byteas, tids
from jorel.store.codec import decode_member, encode
from jorel.store.database import Transaction

QueueName = tuple[bytes, int]


async def add(tx: Transaction, pipeline: str, changes: QueueChanges) -> None:
    if added := changes.added:
        await tx.execute(
            """
            INSERT INTO members (pipeline, key, queue, rank, member)
            SELECT %s, unnest(%s), unnest(%s), unnest(%s), unnest(%s)
            """,
            pipeline,
            byteas([key for key, _, _ in added]),
            bigints([number for _, number, _ in added]),
            byteas([member.rank for _, _, member in added]),
            byteas([encode(member) for _, _, member in added]),
        )


async def read_pages(
    tx: Transaction, queues: Sequence[QueueName]
) -> tuple[dict[QueueName, list[Member]], dict[QueueName, list[bytes]]]:
    """The first members of each queue, and their row addresses. A page has room for a summary and one more."""
    pages, addresses = defaultdict(list), defaultdict(list)
    if queues:
        rows = await tx.rows(
            """
            SELECT wanted.key, wanted.queue, tidsend(page.ctid), page.member
            FROM (SELECT unnest(%s), unnest(%s)) AS wanted (key, queue), LATERAL (
                SELECT ctid, member, row_number() OVER so_far AS place, sum(octet_length(member)) OVER so_far AS total
                FROM members WHERE key = wanted.key AND queue = wanted.queue
                WINDOW so_far AS (ORDER BY rank, arrival ROWS UNBOUNDED PRECEDING) LIMIT %s
            ) page
            WHERE place <= 2 OR total <= %s
            """,
            byteas([key for key, _ in queues]),
            bigints([number for _, number in queues]),
            PAGE_MEMBERS,
            PAGE_BYTES,
        )
        for key, number, address, member in rows:
            pages[key, number].append(decode_member(member))
            addresses[key, number].append(address)
    return pages, addresses


async def remove_consumed(tx: Transaction, addresses: dict[QueueName, list[bytes]], changes: QueueChanges) -> None:
    if consumed := [address for name, count in changes.consumed.items() for address in addresses[name][:count]]:
        await tx.execute("DELETE FROM members WHERE ctid = ANY (%s)", tids(consumed))
