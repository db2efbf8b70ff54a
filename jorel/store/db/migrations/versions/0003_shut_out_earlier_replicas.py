"""The second step: once earlier replicas are idle, make sure that none can store or lease anything again.

Every transaction that stores a message reads the first column that is renamed here, and every claim writes the second.
"""

import time
from collections.abc import Iterator

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_WAIT_SECONDS = 15
_STILL_BUSY = """
    SELECT (SELECT count(*) FROM jorel.catalog WHERE running_at BETWEEN now - 2500000 AND now)
        + (SELECT count(*) FROM jorel.leases WHERE expires BETWEEN now AND now + 10000000)
    FROM (SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint) AS clock (now)
"""


def convert(connection: sa.Connection) -> Iterator[tuple[str, int, int]]:
    give_up = time.monotonic() + _WAIT_SECONDS
    while (busy := connection.exec_driver_sql(_STILL_BUSY).scalar()) and time.monotonic() < give_up:
        yield "waiting for running pipelines and publishes to end", 0, busy
        time.sleep(0.2)


def upgrade() -> None:
    comment = "The time for which input has been read, by which receipts and marks age"
    op.alter_column("pipelines", "clock", new_column_name="dedup_clock", comment=comment, schema="jorel")
    op.alter_column("leases", "sequences", new_column_name="order_groups", schema="jorel")
    op.add_column("receipts", sa.Column("converted", sa.Boolean()), schema="jorel")
