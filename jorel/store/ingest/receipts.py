"""Storing receipts, whose rules are in `core/receipts.py`, and the publishers' own dedup ids."""

from collections.abc import Collection

from jorel.core.envelope import digest
from jorel.core.pipeline import Pipeline
from jorel.core.receipts import Origin, Receipts, whole_entries
from jorel.store import dead_letters
from jorel.store.db.arrays import byteas
from jorel.store.db.codec import Damaged, guarded, intact
from jorel.store.db.connections import Contended, Transaction
from jorel.store.ingest import watermarks

_ORIGIN_BYTES = 6

_checked = guarded(whole_entries)


class StoredReceipts:
    def __init__(self, pipeline: Pipeline, origin: Origin, receipts: Receipts) -> None:
        self._pipeline, self._receipts = pipeline, receipts
        self._suffix = digest(pipeline.name, origin.name)[:_ORIGIN_BYTES]
        self._redelivered: set[bytes] = set()

    async def look_up(self, tx: Transaction) -> set[bytes]:
        """The positions of the redeliveries. This takes no lock: `file` finds out if another batch came meanwhile."""
        rows = await tx.rows(
            "SELECT id, entries FROM receipts WHERE id = ANY ((SELECT %s)::bytea[]) AND received >= %s",
            byteas([row + self._suffix for row in self._receipts.rows]),
            await watermarks.dedup_clock(tx, self._pipeline.name) - self._pipeline.dedup_window,
        )
        filed = {row[:-_ORIGIN_BYTES]: intact(_checked(entries), b"") for row, entries in rows}
        self._redelivered = self._receipts.repeats(filed)
        return self._redelivered

    async def file(self, tx: Transaction) -> None:
        """Comes last in its transaction, since the next batch often shares a row with this one."""
        if not (added := self._receipts.to_file(self._redelivered)):
            return
        names, clock = sorted(added), await watermarks.dedup_clock(tx, self._pipeline.name)
        shared = await tx.rows(
            """
            WITH filed AS (
                INSERT INTO receipts AS old (id, entries, pipeline, received) SELECT unnest(%s), unnest(%s), %s, %s
                ON CONFLICT (id) DO UPDATE SET received = greatest(old.received, excluded.received),
                    entries = CASE WHEN old.received < %s THEN '' ELSE old.entries END || excluded.entries
                RETURNING id, entries, xmax <> '0' AS existed
            )
            SELECT id, entries FROM filed WHERE existed
            """,
            byteas([row + self._suffix for row in names]),
            byteas([added[row] for row in names]),
            self._pipeline.name,
            clock,
            clock - self._pipeline.dedup_window,
        )
        earlier = {(row := name[:-_ORIGIN_BYTES]): entries[: -len(added[row])] for name, entries in shared}
        for row, entries in earlier.items():
            if isinstance(checked := _checked(entries), Damaged):
                dead_letters.set_aside(tx, self._pipeline.name, "a row of receipts", [checked])
                tx.write("UPDATE receipts SET entries = %s WHERE id = %s", added[row], row + self._suffix)
                earlier[row] = b""
        if self._receipts.repeats(earlier, only=earlier) - self._redelivered:
            raise Contended("another batch stored the same message")


async def claim_dedup_ids(tx: Transaction, pipeline: Pipeline, ids: Collection[bytes]) -> set[bytes]:
    """Returns those that were taken already."""
    if not ids:
        return set()
    clock = await watermarks.dedup_clock(tx, pipeline.name)
    rows = await tx.rows(
        """
        INSERT INTO dedup_ids AS old (id, pipeline, received) SELECT unnest(%s), %s, %s
        ON CONFLICT (id) DO UPDATE SET received = excluded.received WHERE old.received < %s
        RETURNING id
        """,
        byteas(sorted(ids)),
        pipeline.name,
        clock,
        clock - pipeline.dedup_window,
    )
    return set(ids).difference([claimed for (claimed,) in rows])
