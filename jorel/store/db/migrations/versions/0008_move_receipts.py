"""Moves the receipts that were filed by id to the rows of their periods."""

from collections import defaultdict
from collections.abc import Iterator
from hashlib import blake2b
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

_BATCH_ROWS = 5_000
_TAKE = f"""
    DELETE FROM jorel.receipts_before WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM jorel.receipts_before WHERE id > %b ORDER BY id LIMIT {_BATCH_ROWS}
    ))
    RETURNING id, entries, pipeline, received
"""
_FILE = """
    INSERT INTO jorel.receipts (origin, period, pipeline, shard, received, ids, details)
    VALUES (%s, %s, %s, -1, %s, %b::bigint[], %b)
"""


def convert(connection: sa.Connection) -> Iterator[tuple[str, int, int]]:
    total, done, after = connection.exec_driver_sql("SELECT count(*) FROM jorel.receipts_before").one()[0], 0, b""
    driver: Any = connection.connection.driver_connection
    while True:
        driver.execute("SET LOCAL enable_seqscan = off")  # or each batch may read the whole table
        if not (rows := driver.execute(_TAKE, [after], binary=True).fetchall()):
            return
        filed: dict[tuple[int, int, str], list[tuple[int, int, bytes]]] = defaultdict(list)
        for old_id, entries, pipeline, received in rows:
            after = max(after, old_id)
            for period, number, detail in _receipts(old_id, entries):
                filed[int.from_bytes(old_id[-6:]), period, pipeline].append((received, number, detail))
        for cell, alike in filed.items():
            times, numbers, details = zip(*alike, strict=True)
            driver.execute(_FILE, [*cell, max(times), list(numbers), b"".join(details)])
        yield "receipts", (done := done + len(rows)), total


def upgrade() -> None:
    op.drop_table("receipts_before", schema="jorel")


def _receipts(old_id: bytes, entries: bytes) -> Iterator[tuple[int, int, bytes]]:
    """An old id held a period of 17 s, the start of the message ids, and the origin.

    An entry held the end of one id, the low four bytes of its publish time, and a checksum.
    """
    earliest = (int.from_bytes(old_id[:5], signed=True) << 24) - (1 << 20)  # its period had a margin
    for start in range(0, len(entries) - 7, 8):
        name, detail = old_id[5:-6] + entries[start : start + 2].rstrip(b"\0"), entries[start + 2 : start + 8]
        published = earliest + (int.from_bytes(detail[:4]) - earliest) % (1 << 32)
        yield published >> 21, int.from_bytes(blake2b(name, digest_size=8).digest(), signed=True), detail
