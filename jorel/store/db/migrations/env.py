from alembic import context

from jorel.store.db.revision import SCHEMA
from jorel.store.db.tables import metadata

context.configure(
    connection=context.config.attributes.get("connection"),
    dialect_name="postgresql",
    target_metadata=metadata,
    version_table_schema=SCHEMA,
    literal_binds=context.is_offline_mode(),
)
with context.begin_transaction():
    if context.is_offline_mode():
        context.execute(f"CREATE SCHEMA IF NOT EXISTS {SCHEMA}")
    context.run_migrations()
