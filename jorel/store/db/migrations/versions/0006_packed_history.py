"""History is packed into blocks. No row is rewritten here: replicas pack the stored events as they pack new ones."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.drop_index("events_by_key", "events", schema="jorel")
    op.drop_column("events", "key_tags", schema="jorel")
    op.drop_column("events", "key_buckets", schema="jorel")
    op.create_table_comment("events", "What each transaction did to keyed messages, until it is packed", schema="jorel")
    # A row that fits a page stays whole, which saves its commit the rows and index entries of TOAST.
    op.execute("ALTER TABLE jorel.events SET (toast_tuple_target = 8160)")

    op.create_table(
        "event_blocks",
        sa.Column("at", sa.BigInteger(), nullable=False, comment="The time of its newest event"),
        sa.Column("shard", sa.Integer(), nullable=False),
        sa.Column("pipeline", sa.Text(collation="C"), nullable=False),
        sa.Column("tags", sa.LargeBinary(), nullable=False, comment="Three bytes of the hash of each of its keys"),
        sa.Column("body", sa.LargeBinary(), nullable=False),
        schema="jorel",
        comment="The events of many transactions, for the keys of one shard",
    )
    op.create_index("event_blocks_by_age", "event_blocks", ["pipeline", "at"], schema="jorel")
    op.create_index("event_blocks_by_shard", "event_blocks", ["shard", "pipeline", "at"], schema="jorel")
    op.execute(
        "ALTER TABLE jorel.event_blocks SET (autovacuum_vacuum_scale_factor = 0.02, "
        "autovacuum_vacuum_threshold = 1000, autovacuum_vacuum_cost_limit = 2000, vacuum_truncate = false)"
    )
    # A trace searches the tags of many rows, so they stay in the row. The body is compressed already.
    op.execute("ALTER TABLE jorel.event_blocks ALTER tags SET STORAGE MAIN, ALTER body SET STORAGE EXTERNAL")
