"""Members that do not fit their key's row. Only a transaction that holds the key changes them."""

from collections import defaultdict
from collections.abc import Sequence

from jorel.core.key_state import PAGE_BYTES, PAGE_MEMBERS, KeyStates, Member, QueueName
from jorel.store.db.arrays import bigints, byteas, tids
from jorel.store.db.codec import decode_member, encode
from jorel.store.db.connections import Transaction

Addresses = dict[QueueName, list[bytes]]  # of the rows that were read, in order


async def read_pages(
    tx: Transaction, queues: Sequence[QueueName], limit: int = PAGE_MEMBERS
) -> tuple[dict[QueueName, list[Member]], Addresses]:
    """The first members of each queue. However large they are, a page has room for a summary and one more."""
    pages, addresses = defaultdict(list), defaultdict(list)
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
        for key, number, address, member in rows:
            pages[key, number].append(decode_member(member))
            addresses[key, number].append(address)
    return pages, addresses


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
