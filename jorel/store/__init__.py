"""Postgres. Each function here works inside a transaction that its caller opens.

Locks are taken in this order, and within one kind in sorted order:

    receipts, dedup ids, keys, outbox rows and dead letters, lanes, the pipeline's row

Claims and timers skip what is locked. A lease and a cancel can still meet the same outbox rows in opposite orders;
Postgres then fails one of them, and it is tried again.
"""
