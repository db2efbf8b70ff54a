"""Postgres. Each function here works inside a transaction that its caller opens.

Locks are taken in this order, and within one kind in sorted order:

    a schedule, dedup ids, keys that exist, new keys, outbox rows and dead letters, lanes, receipts, the pipeline's row

A batch that has let members take over some keys does not wait for its other keys, and timers skip what is locked. A
settling lease and a cancel can still meet the same outbox rows in opposite orders. Postgres then fails one of them,
and it is tried again.
"""
