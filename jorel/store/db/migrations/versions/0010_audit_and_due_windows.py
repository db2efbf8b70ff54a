"""Operators' actions are recorded, and windows can be found by their due time."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.create_table(
        "audit",
        sa.Column("id", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("at", sa.BigInteger(), nullable=False),
        sa.Column("count", sa.BigInteger(), nullable=False),
        sa.Column("is_logged", sa.Boolean(), nullable=False),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("who", "action", "target")),
        *(sa.Column(name, sa.Text()) for name in ("in_pipeline", "route")),
        sa.Column("keys", sa.ARRAY(sa.LargeBinary()), nullable=False, comment="Those that it named, which are hashes"),
        schema="jorel",
        comment="What operators did. It outlives its pipeline, and holds no message content",
    )
    op.execute("CREATE INDEX audit_by_time ON jorel.audit (at, id)")
    op.execute("CREATE INDEX audit_to_log ON jorel.audit (at) WHERE NOT is_logged")

    # The default rewrites no row. It has each stored key read by every search, until the key is next saved.
    comment = "When its last window is due, if that is over a minute after its wake"
    column = sa.Column("last_due", sa.BigInteger(), server_default=sa.text(str(1 << 62)), comment=comment)
    op.add_column("keys", column, schema="jorel")
    op.alter_column("keys", "last_due", server_default=None, schema="jorel")
    op.execute(
        "CREATE INDEX keys_by_last_due ON jorel.keys (pipeline, last_due) "
        "WHERE last_due IS NOT NULL AND wake IS NOT NULL"
    )
