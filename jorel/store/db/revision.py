SCHEMA = "jorel"
# The newest migration. Stated here so that a start with current tables need not import Alembic.
REVISION = "0012"
