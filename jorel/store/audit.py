"""The record of operators' actions."""

from collections.abc import Sequence
from typing import NamedTuple

from jorel.core.envelope import KEY_PREFIX_BYTES
from jorel.core.times import DAY
from jorel.store.db.arrays import byteas
from jorel.store.db.codec import clean
from jorel.store.db.connections import Transaction

KEPT = 90 * DAY
_COLUMNS = "id, at, who, action, in_pipeline, route, target, count"


class AuditRow(NamedTuple):
    id: int
    at: int  # when it began
    who: str
    action: str
    pipeline: str | None
    route: str | None
    target: str
    amount: int


async def database_role(tx: Transaction) -> str:
    return str(await tx.value("SELECT session_user::text"))


def add(tx: Transaction, row: AuditRow, keys: Sequence[bytes]) -> None:
    """An action of several transactions has one row, to which each adds what it did."""
    tx.write(
        f"""
        INSERT INTO audit ({_COLUMNS}, keys, is_logged) VALUES (%s, %s, %s, %s, %s, %s, %s, %s, %s, false)
        ON CONFLICT (id) DO UPDATE SET count = audit.count + excluded.count, is_logged = false
        """,
        *(clean(each) if isinstance(each, str) else each for each in row),
        byteas([key[:KEY_PREFIX_BYTES] for key in keys]),
    )


async def latest(
    tx: Transaction, before: tuple[int, int], limit: int, pipeline: str | None, keys: Sequence[bytes] | None
) -> list[AuditRow]:
    """Newest first. An action on every pipeline is one on each."""
    return await tx.rows_of(
        AuditRow,
        f"""
        SELECT {_COLUMNS} FROM audit
        WHERE (at, id) < (%(at)s, %(id)s) AND at > %(oldest)s AND (%(any_key)s OR keys && %(keys)s)
            AND in_pipeline = %(pipeline)s::text IS NOT FALSE
        ORDER BY at DESC, id DESC LIMIT %(limit)s
        """,
        at=before[0],
        id=before[1],
        oldest=tx.now - KEPT,
        any_key=keys is None,
        keys=byteas([key[:KEY_PREFIX_BYTES] for key in keys or ()]),
        pipeline=pipeline,
        limit=limit,
    )


async def take_unlogged(tx: Transaction) -> list[AuditRow]:
    rows = await tx.rows_of(
        AuditRow,
        f"""
        UPDATE audit SET is_logged = true WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM audit WHERE NOT is_logged ORDER BY at LIMIT 1000 FOR UPDATE SKIP LOCKED
        ))
        RETURNING {_COLUMNS}
        """,
    )
    return sorted(rows, key=lambda row: row.at)


async def prune(tx: Transaction) -> None:
    tx.write(
        """
        DELETE FROM audit WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM audit WHERE at < %s ORDER BY at LIMIT 5000 FOR UPDATE SKIP LOCKED
        ))
        """,
        tx.now - KEPT,
    )
