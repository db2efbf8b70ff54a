"""Deleting all that is stored for a pipeline, once no replica runs it."""

from jorel.store import stats
from jorel.store.db.connections import Transaction
from jorel.store.db.tables import metadata
from jorel.store.stats import TOTAL, Gauge, Stats

_ROWS_AT_ONCE = 50_000
_LARGE_ROWS_AT_ONCE = {"events": 2_000, "event_blocks": 2_000}
# Replicas remember which lanes have a row, and versions and totals outlive a pipeline. The registry's row goes last.
_KEPT = ("lanes", "pipeline_versions", "tallies", "registry")
_OF_ITS_LANES = "lane IN (SELECT id FROM lanes WHERE pipeline = %s)"
_CONDITIONS = dict.fromkeys(("outbox", "leases", "rate_queues"), _OF_ITS_LANES) | {
    table.name: "pipeline = %s"
    for table in metadata.tables.values()
    if "pipeline" in table.c and table.name not in _KEPT
}
TABLES = list(_CONDITIONS)


async def delete_some(tx: Transaction, pipeline: str, table: str) -> bool:
    """Deletes one batch of its rows from one of TABLES, and says whether there may be more."""
    limit = _LARGE_ROWS_AT_ONCE.get(table, _ROWS_AT_ONCE)
    deleted = await tx.execute(
        f"DELETE FROM {table} WHERE ctid = ANY (ARRAY(SELECT ctid FROM {table} WHERE {_CONDITIONS[table]} LIMIT %s))",
        pipeline,
        limit,
    )
    return deleted == limit


async def forget(tx: Transaction, pipeline: str) -> None:
    """The last step, once it has no rows in TABLES."""
    for tally, count in (await stats.read(tx, TOTAL, 2**62)).items():
        if tally.pipeline == pipeline and tally.name in list(Gauge):
            Stats.of(tx, pipeline).count(tally.route, tally.name, -count, tally.minute)
    tx.write("UPDATE lanes SET failures = 0, retry_at = 0, error = NULL WHERE pipeline = %s", pipeline)
    tx.write("DELETE FROM pipelines WHERE name = %s", pipeline)
    tx.write("DELETE FROM registry WHERE pipeline = %s", pipeline)
