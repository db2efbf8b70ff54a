"""A route's rate limit can apply to each value by itself. No row is rewritten, and the new index starts empty."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.create_table(
        "allowances",
        sa.Column("id", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("next_send", sa.BigInteger(), nullable=False),
        sa.Column("pipeline", sa.Text(collation="C"), nullable=False),
        schema="jorel",
        comment="When a route's rate limit next allows a message of one value; id is a hash of the two",
    )
    op.execute("CREATE INDEX allowances_by_age ON jorel.allowances (pipeline, next_send)")
    op.create_table(
        "rate_queues",
        sa.Column("id", sa.BigInteger(), primary_key=True, autoincrement=False),
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in ("lane", "rate_group", "wake")),
        schema="jorel",
        comment="When to look at a lane's rows that wait for one value's rate limit; id is a hash of the two",
    )
    op.execute("CREATE INDEX rate_queues_by_wake ON jorel.rate_queues (lane, wake)")

    comment = "Shared by the rows that have one value of their route's rate-limit-by"
    op.add_column("outbox", sa.Column("rate_group", sa.BigInteger(), comment=comment), schema="jorel")
    comment = "When it stopped waiting for that value's rate limit"
    op.add_column("outbox", sa.Column("released", sa.BigInteger(), comment=comment), schema="jorel")
    op.execute(
        "CREATE INDEX outbox_queued ON jorel.outbox (lane, rate_group, due, substr(sort_key, 9)) "
        "WHERE get_byte(sort_key, 0) = 64"
    )
    comment = "Until when its rate limit last kept a message back"
    held = sa.Column("held_until", sa.BigInteger(), nullable=False, server_default=sa.text("0"), comment=comment)
    op.add_column("routes", held, schema="jorel")
