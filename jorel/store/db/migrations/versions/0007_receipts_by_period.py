"""Receipts are filed by the batch, and each pipeline gets a timekeeper. The next migration moves the old receipts.

An earlier replica cannot read the new table, so from here on it stores no input.
"""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.rename_table("receipts", "receipts_before", schema="jorel")
    op.drop_index("receipts_by_age", "receipts_before", schema="jorel")
    op.create_table(
        "receipts",
        sa.Column("number", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("origin", sa.BigInteger(), nullable=False, comment="A hash of the pipeline and the source"),
        sa.Column("period", sa.BigInteger(), nullable=False),
        sa.Column("received", sa.BigInteger(), nullable=False, comment="By the pipeline's dedup_clock"),
        sa.Column("shard", sa.Integer(), nullable=False),
        sa.Column("pipeline", sa.Text(collation="C"), nullable=False),
        sa.Column("ids", sa.ARRAY(sa.BigInteger()), nullable=False, comment="A hash of each input's id"),
        sa.Column(
            "details", sa.LargeBinary(), nullable=False, comment="Six bytes of each input's publish time and content"
        ),
        sa.CheckConstraint("octet_length(details) = 6 * cardinality(ids)", name="receipts_are_whole"),
        schema="jorel",
        comment="The inputs of one batch and one period of publish time, which have taken effect",
    )
    op.create_index("receipts_by_period", "receipts", ["origin", "period", "shard"], schema="jorel")
    op.create_index("receipts_by_age", "receipts", ["pipeline", "received"], schema="jorel")
    op.execute(
        "ALTER TABLE jorel.receipts SET (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 1000, "
        "autovacuum_vacuum_cost_limit = 2000, vacuum_truncate = false, toast_tuple_target = 8160)"
    )
    # Hashes do not compress.
    op.execute("ALTER TABLE jorel.receipts ALTER ids SET STORAGE EXTERNAL, ALTER details SET STORAGE EXTERNAL")
    for name, comment in (("timekeeper", "The replica that wakes for due times"), ("kept_until", None)):
        column = sa.Column(name, sa.BigInteger(), nullable=False, server_default=sa.text("0"), comment=comment)
        op.add_column("pipelines", column, schema="jorel")
