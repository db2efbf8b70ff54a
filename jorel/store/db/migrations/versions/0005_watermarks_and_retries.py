"""A pipeline's row holds what decides its watermark, and an output can back off by itself."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.alter_column("pipelines", "caught_up_at", new_column_name="read_at", schema="jorel")
    op.drop_column("pipelines", "behind_at", schema="jorel")
    op.execute("UPDATE jorel.pipelines SET held_since = 0")
    op.alter_column("pipelines", "held_since", nullable=False, schema="jorel")
    for name in (
        *("gap_start", "gap_end", "gap_silence", "backlog_until"),
        *("lag", "lag_reader", "lag_until", "held_until", "furthest_behind"),
    ):
        column = sa.Column(name, sa.BigInteger(), nullable=False, server_default=sa.text("0"))
        op.add_column("pipelines", column, schema="jorel")
    comment = "When a replica last found the clock behind"
    corrected = sa.Column(
        "corrected_time", sa.BigInteger(), nullable=False, server_default=sa.text("0"), comment=comment
    )
    op.add_column("pipelines", corrected, schema="jorel")
    names, empty = sa.ARRAY(sa.Text()), sa.text("'{}'")
    op.add_column("pipelines", sa.Column("feeds", names, nullable=False, server_default=empty), schema="jorel")
    comment = "What decides each pipeline's watermark, and the settings of the replica that started last"
    op.create_table_comment("pipelines", comment, schema="jorel")
    op.create_table_comment("lanes", "The parts of the outbox, each with its own backoff", schema="jorel")

    attempts = sa.Column("attempts", sa.Integer(), comment="How many calls with it have failed")
    op.add_column("outbox", attempts, schema="jorel")
    op.add_column("outbox", sa.Column("error", sa.Text()), schema="jorel")
    op.alter_column("outbox", "sort_key", comment="When it may go, and then the jorel-id", schema="jorel")
    op.execute("DROP INDEX jorel.outbox_in_order, jorel.leases_by_lane")
    op.execute(
        "CREATE INDEX outbox_in_order ON jorel.outbox (lane, order_group, due, position, substr(sort_key, 9)) "
        "WHERE order_group IS NOT NULL"
    )
    op.execute("CREATE INDEX outbox_retrying ON jorel.outbox (lane, sort_key) WHERE attempts > 0")
    op.execute("CREATE INDEX leases_by_lane ON jorel.leases (lane, expires)")
    op.execute("DELETE FROM jorel.tallies WHERE count = 0 AND minute > 0")
