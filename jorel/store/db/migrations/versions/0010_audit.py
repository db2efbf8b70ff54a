"""Operators' actions are recorded."""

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
