"""The first step of an upgrade: running replicas stop their pipelines, as they would for a delete.

So they store and ack what they have read, and keep no cancel from the replica that takes over.
"""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("catalog", sa.Column("owner_before", sa.Text()), schema="jorel")
    op.add_column("catalog", sa.Column("version_before", sa.Integer()), schema="jorel")
    op.execute("UPDATE jorel.catalog SET owner_before = owner, version_before = version, owner = 'api', version = NULL")
