"""Everything that is kept in Postgres, and all the SQL. A function here works inside its caller's transaction.

Every message is stored through `commit.commit`. Locks are taken in this order, and within one kind in sorted order:

    a schedule or the handovers, dedup ids, keys that exist, outbox rows and dead letters, lanes, new keys,
    the pipeline's row, an origin's receipts, the pipeline's keys that have no row

Timers skip keys that are locked, and claims skip lanes. A lease that is being settled and a cancel can still meet the
same outbox rows in opposite orders. Postgres then fails one of them, and it is tried again.
"""
