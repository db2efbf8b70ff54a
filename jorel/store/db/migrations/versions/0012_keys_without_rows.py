"""From here on, a key that only has outputs has no row, and a queue with one member may leave its window out.

No stored value changes. But an earlier replica's cancel could miss an output on such a key, so a column that every
write to `keys` names is renamed. So is one that a replica reads before it runs a pipeline, so that none takes input.
"""

import time
from collections.abc import Iterator

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"

_WAIT_SECONDS = 15
_STILL_BUSY = """
    SELECT (SELECT count(*) FROM jorel.registry WHERE running_at BETWEEN now - 2500000 AND now)
        + (SELECT count(*) FROM jorel.leases WHERE expires BETWEEN now AND now + 10000000)
    FROM (SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint) AS clock (now)
"""


def convert(connection: sa.Connection) -> Iterator[tuple[str, int, int]]:
    give_up = time.monotonic() + _WAIT_SECONDS
    while (busy := connection.exec_driver_sql(_STILL_BUSY).scalar()) and time.monotonic() < give_up:
        yield "waiting for running pipelines and publishes to end", 0, busy
        time.sleep(0.2)


def upgrade() -> None:
    op.alter_column("keys", "last_due", new_column_name="final_wake", schema="jorel")
    op.alter_column("registry", "in_file_at", new_column_name="filed_at", schema="jorel")
    op.execute("ALTER INDEX jorel.keys_by_last_due RENAME TO keys_by_final_wake")
    op.execute(
        "UPDATE jorel.registry SET owner = owner_before, version = version_before "
        "WHERE owner_before IS NOT NULL AND version IS NULL"
    )
    op.drop_column("registry", "owner_before", schema="jorel")
    op.drop_column("registry", "version_before", schema="jorel")
