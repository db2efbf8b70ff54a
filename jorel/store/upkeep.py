"""Keeping the tables small, and the locks free."""

from jorel.core.pipeline import Pipeline
from jorel.store.db.connections import APPLICATION, STALL_SECONDS, Transaction
from jorel.store.ingest import watermarks
from jorel.store.outbox import queues

_PRUNE_ROWS = 5_000
_PRUNE_BATCHES = 500  # one row can hold a batch's worth
# The table, the column that holds a row's age, the parameter that gives its cutoff, and the most rows at once.
_PRUNED = [
    ("receipts", "received", "dedup_cutoff", _PRUNE_BATCHES),
    ("dedup_ids", "received", "dedup_cutoff", _PRUNE_ROWS),
    ("keys", "idle_since", "dedup_cutoff", _PRUNE_ROWS),
    ("events", "at", "trace_cutoff", _PRUNE_BATCHES),
    ("event_blocks", "at", "trace_cutoff", _PRUNE_BATCHES),
]
_DELETES = ",".join(
    f"""
    {table}_gone AS (
        DELETE FROM {table} WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM {table} WHERE pipeline = %(pipeline)s AND {age} < %({cutoff})s
            ORDER BY {age} LIMIT {limit} FOR UPDATE SKIP LOCKED
        ))
        RETURNING 1
    )
    """
    for table, age, cutoff, limit in _PRUNED
)
_ANY_FULL = " OR ".join(f"(SELECT count(*) FROM {table}_gone) = {limit}" for table, _, _, limit in _PRUNED)
_PRUNE = f"WITH {_DELETES} SELECT {_ANY_FULL}"


async def prune(tx: Transaction, pipeline: Pipeline) -> bool:
    """Deletes one batch of what is older than its window, and says whether there may be more."""
    dedup_cutoff = await watermarks.dedup_clock(tx, pipeline.name) - pipeline.dedup_window
    trace_cutoff = tx.now - pipeline.trace_window
    more = await tx.value(_PRUNE, pipeline=pipeline.name, dedup_cutoff=dedup_cutoff, trace_cutoff=trace_cutoff)
    return await queues.tidy(tx, pipeline) or bool(more)


async def evict_stalled(tx: Transaction) -> int:
    """Ends the sessions of replicas that froze in the middle of a statement, where no timeout of Postgres's reaches."""
    return await tx.execute(
        """
        SELECT pg_terminate_backend(pid) FROM pg_stat_activity
        WHERE datname = current_database() AND usename = current_user AND application_name = %s
            AND state = 'active' AND wait_event IN ('ClientRead', 'ClientWrite')
            AND state_change < clock_timestamp() - make_interval(secs => %s)
        """,
        APPLICATION,
        STALL_SECONDS,
    )


async def oldest_transaction_seconds(tx: Transaction) -> float:
    """Of the other transactions in this database. A long one keeps vacuum from its work."""
    seconds = await tx.value(
        """
        SELECT extract(epoch FROM clock_timestamp() - min(xact_start))::float8 FROM pg_stat_activity
        WHERE datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid()
        """
    )
    return max(seconds or 0, 0)
