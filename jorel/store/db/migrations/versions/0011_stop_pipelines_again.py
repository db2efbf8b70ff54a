"""Running replicas stop their pipelines, and store and ack what they have read. The next migration shuts them out."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.add_column("registry", sa.Column("owner_before", sa.Text()), schema="jorel")
    op.add_column("registry", sa.Column("version_before", sa.Integer()), schema="jorel")
    op.execute(
        "UPDATE jorel.registry SET owner_before = owner, version_before = version, owner = 'api', version = NULL"
    )
