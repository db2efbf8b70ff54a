"""Telling the rows that an operator counted from those that came later.

Ids and times cannot tell, since transactions commit out of order. A Postgres snapshot can: it says which transactions
had committed, and each row's `xmin` names the one that wrote it. A row that has changed since counts as a later one.
"""

from jorel.store.db.connections import Transaction

# The `txid_` functions, because the original's database may be older than their replacements.
TAKE = "SELECT txid_current_snapshot()::text"
PATTERN = r"^[0-9]{1,18}:[0-9]{1,18}:([0-9]{1,18}(,[0-9]{1,18})*)?$"

_XMIN_MASK = 2**32 - 1  # `xmin` holds only the low bits of a transaction's id, so it wraps around


async def take(tx: Transaction) -> str:
    """Comes before the count, so that it covers nothing that the count misses."""
    return str(await tx.value(TAKE))


def written_by(snapshot: str | None) -> str:
    """The SQL condition that a row was committed when the snapshot was taken. With no snapshot, every row meets it."""
    if snapshot is None:
        return "true"
    _, end, running = snapshot.split(":")
    unfinished = ",".join(str(int(each) & _XMIN_MASK) for each in running.split(",") if each)
    begun_since = f"(SELECT txid_snapshot_xmax(txid_current_snapshot()) - {int(end)})"
    return (
        f"(xmin::text::bigint <> ALL ('{{{unfinished}}}'::bigint[]) "
        f"AND ((xmin::text::bigint - {int(end)}) & {_XMIN_MASK}) >= {begun_since})"
    )
