"""Receipts, by which a redelivered input is known, and the publishers' own dedup ids.

A row an input would cost more than storing the input. Pub/Sub numbers neighbouring messages closely, so inputs that
were published within the same 65 ms, and whose ids differ only in the last two characters, share a row. Its entries
hold the rest of each one's position, in four bytes.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from jorel.core.message import digest
from jorel.core.pipeline import Pipeline
from jorel.store.arrays import byteas
from jorel.store.database import Contended, Transaction

_ENTRY = 4


@dataclass
class Receipts:
    pipeline: Pipeline
    clock: int  # the pipeline's
    _fresh: dict[bytes, list[bytes]]
    redelivered: set[bytes]

    @classmethod
    async def look_up(
        cls, tx: Transaction, pipeline: Pipeline, source: str, clock: int, positions: Iterable[bytes]
    ) -> "Receipts":
        """Takes no lock. `file` finds out if another batch got there meanwhile."""
        suffix = digest(pipeline.name, source)[:6]
        groups = defaultdict(list)
        for position in positions:
            groups[position[:6] + position[8:-2]].append(position)
        fresh = {group + suffix: members for group, members in groups.items()}
        receipts = cls(pipeline, clock, fresh, set())
        rows = await tx.rows(
            "SELECT id, entries FROM receipts WHERE id = ANY ((SELECT %s)::bytea[]) AND received >= %s",
            byteas(list(fresh)),
            clock - pipeline.dedup_window,
        )
        for group, entries in rows:
            receipts.redelivered.update(_among(fresh[group], entries))
            fresh[group] = [position for position in fresh[group] if position not in receipts.redelivered]
        return receipts

    async def file(self, tx: Transaction) -> None:
        """Comes last in its transaction, since the next batch often shares a row with this one."""
        if not (groups := sorted(group for group, positions in self._fresh.items() if positions)):
            return
        rows = await tx.rows(
            """
            INSERT INTO receipts AS old (id, entries, pipeline, received) SELECT unnest(%s), unnest(%s), %s, %s
            ON CONFLICT (id) DO UPDATE SET received = greatest(old.received, excluded.received),
                entries = CASE WHEN old.received < %s THEN '' ELSE old.entries END || excluded.entries
            RETURNING id, entries
            """,
            byteas(groups),
            byteas([b"".join([each[6:8] + each[-2:] for each in self._fresh[group]]) for group in groups]),
            self.pipeline.name,
            self.clock,
            self.clock - self.pipeline.dedup_window,
        )
        for group, entries in rows:
            if (earlier := entries[: -_ENTRY * len(self._fresh[group])]) and _among(self._fresh[group], earlier):
                raise Contended("another batch stored the same message")


def _among(positions: list[bytes], entries: bytes) -> list[bytes]:
    filed = {entries[start : start + _ENTRY] for start in range(0, len(entries), _ENTRY)}
    return [position for position in positions if position[6:8] + position[-2:] in filed]


async def claim_dedup_ids(tx: Transaction, pipeline: Pipeline, clock: int, ids: Iterable[bytes]) -> set[bytes]:
    """Returns those that were taken already."""
    wanted = sorted(ids)
    rows = await tx.rows(
        """
        INSERT INTO dedup_ids AS old (id, pipeline, received) SELECT unnest(%s), %s, %s
        ON CONFLICT (id) DO UPDATE SET received = excluded.received WHERE old.received < %s
        RETURNING id
        """,
        byteas(wanted),
        pipeline.name,
        clock,
        clock - pipeline.dedup_window,
    )
    return set(wanted).difference([claimed for (claimed,) in rows])
