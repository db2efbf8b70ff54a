"""Receipts gain a checksum, a debounce's member moves into its key's state, and columns take the glossary's names.

Stored values are changed as plain arrays, since the core's types will move on and this must not.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa
from alembic import op
from msgspec import msgpack

revision = "0004"
down_revision = "0003"

_BATCH_ROWS = 10_000


def convert(connection: sa.Connection) -> Iterator[tuple[str, int, int]]:
    yield from _convert_receipts(connection)
    yield from _convert_keys(connection)


def upgrade() -> None:
    op.execute(
        "UPDATE jorel.catalog SET owner = owner_before, version = version_before "
        "WHERE owner_before IS NOT NULL AND version IS NULL"
    )
    op.drop_column("catalog", "owner_before", schema="jorel")
    op.drop_column("catalog", "version_before", schema="jorel")
    op.rename_table("catalog", "registry", schema="jorel")
    op.execute("ALTER INDEX jorel.catalog_pkey RENAME TO registry_pkey")
    for table, old, new in (
        ("pipelines", "beat_at", "reported_at"),
        ("routes", "next_slot", "next_send"),
        ("lanes", "topic", "destination"),
        ("outbox", "place", "sort_key"),
        ("outbox", "sequence", "order_group"),
        ("dead_letters", "place", "resume_at"),
        ("handovers", "arrival", "effects"),
    ):
        op.alter_column(table, old, new_column_name=new, schema="jorel")
    for column in ("latest", "version", "takeovers", "until", "after", "newest"):
        op.drop_column("keys", column, schema="jorel")
    op.drop_column("receipts", "converted", schema="jorel")
    comment = "Controls up to this position do not reach it"
    op.add_column("outbox", sa.Column("exempt", sa.LargeBinary(), comment=comment), schema="jorel")
    op.create_index(
        "outbox_by_series", "outbox", ["series"], schema="jorel", postgresql_where=sa.text("series IS NOT NULL")
    )
    messages = sa.Column("messages", sa.Integer(), nullable=False, server_default=sa.text("1"))
    op.add_column("handovers", messages, schema="jorel")
    # A row held one arrival. These two bytes make it the only element of the first list of an array.
    op.execute("UPDATE jorel.handovers SET effects = decode('9191', 'hex') || effects")
    for table, comment in {
        "receipts": "Inputs that have taken effect, neighbours sharing a row; received is by dedup_clock",
        "dedup_ids": "Hashes of the jorel-dedup-ids that are taken; received is by the pipeline's dedup_clock",
        "keys": "Each key's control marks and open windows; idle_since is by the pipeline's dedup_clock",
        "leases": "What is in flight: the sort keys from first to last or, in an ordered lane, these order groups",
        "handovers": "What windows have fired, on its way to keys that the timer did not hold",
    }.items():
        op.create_table_comment(table, comment, schema="jorel")


def _convert_receipts(connection: sa.Connection) -> Iterator[tuple[str, int, int]]:
    total, done = connection.exec_driver_sql("SELECT count(*) FROM jorel.receipts WHERE converted IS NULL").one()[0], 0
    after = b""
    while rows := _run(
        connection,
        f"""
        DELETE FROM jorel.receipts WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM jorel.receipts WHERE id > %b AND converted IS NULL ORDER BY id LIMIT {_BATCH_ROWS}
        ))
        RETURNING id, entries, pipeline, received
        """,
        after,
    ).fetchall():
        entries: dict[bytes, bytes] = defaultdict(bytes)
        about: dict[bytes, tuple[int, str]] = {}
        for old_id, old_entries, pipeline, received in rows:
            after = max(after, old_id)
            for new_id, entry in _new_receipts(old_id, old_entries):
                entries[new_id] += entry
                about[new_id] = max((received, pipeline), about.get(new_id, (received, pipeline)))
        _run(
            connection,
            """
            INSERT INTO jorel.receipts AS old (id, entries, received, pipeline, converted)
            SELECT unnest(%b::bytea[]), unnest(%b::bytea[]), unnest(%b::bigint[]), unnest(%b::text[]), true
            ON CONFLICT (id) DO UPDATE
                SET entries = old.entries || excluded.entries, received = greatest(old.received, excluded.received)
            """,
            list(entries),
            list(entries.values()),
            *map(list, zip(*about.values(), strict=True)),
        )
        yield "receipts", (done := done + len(rows)), total


def _new_receipts(old_id: bytes, old_entries: bytes) -> Iterator[tuple[bytes, bytes]]:
    """An old id and one of its entries together hold an input's position. The id ends with a hash of its origin."""
    for start in range(0, len(old_entries), 4):
        published = old_id[:6] + old_entries[start : start + 2]
        name = (old_id[6:-6] + old_entries[start + 2 : start + 4])[2:]
        entry = name[-2:].ljust(2, b"\0") + published[4:] + b"\0\0"  # its content is not known
        for period in {(int.from_bytes(published) + margin) >> 24 for margin in (-500_000, 500_000)}:
            yield period.to_bytes(5, signed=True) + name[:-2] + old_id[-6:], entry


def _convert_keys(connection: sa.Connection) -> Iterator[tuple[str, int, int]]:
    total, done = connection.exec_driver_sql("SELECT count(*) FROM jorel.keys WHERE newest IS NOT NULL").one()[0], 0
    after = b""
    while rows := _run(
        connection,
        f"""
        SELECT key, state, newest, takeovers FROM jorel.keys WHERE key > %b AND newest IS NOT NULL
        ORDER BY key LIMIT {_BATCH_ROWS // 2}
        """,
        after,
    ).fetchall():
        keys = [key for key, *_ in rows]
        _run(
            connection,
            """
            UPDATE jorel.keys SET state = new.state, newest = NULL
            FROM unnest(%b::bytea[], %b::bytea[]) AS new (key, state) WHERE keys.key = new.key
            """,
            keys,
            [_with_member(*stored) for _, *stored in rows],
        )
        after = keys[-1]
        yield "open windows", (done := done + len(rows)), total


def _with_member(stored_state: bytes, stored_message: bytes, takeovers: int) -> bytes:
    """The key's one queue held one member, whose message stood beside the state and may have been replaced there."""
    state, message = msgpack.decode(stored_state), msgpack.decode(stored_message)
    [queue] = state[0]
    [member], window = queue[4], queue[8]
    published, position, due = message[3], message[4], max(message[3], message[5])
    first_published, max_wait, count = window[4], window.pop(19), window[12] + takeovers
    fire_at = min(due, first_published + max_wait)
    window[3], window[5], window[7:9] = position, published, [due, due]
    window[10:14] = fire_at, "due" if fire_at == due else "max-wait", count, count
    member[0], member[6], queue[9] = message, count, fire_at
    return msgpack.encode(state)


def _run(connection: sa.Connection, statement: str, *parameters: Any) -> Any:
    driver: Any = connection.connection.driver_connection
    driver.execute("SET LOCAL enable_seqscan = off")  # or each batch may read the whole table
    return driver.execute(statement, parameters, binary=True)
