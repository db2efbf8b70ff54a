"""What happened to keyed messages.

A commit appends its events to `events` as one row, which is cheap to write (`commits.py`). Housekeeping moves those
rows into `event_blocks` (`packing.py`), which are small and are found by key (`blocks.py`). A trace reads both
(`search.py`). A commit's events for one key are always together, in one row of one of the two tables.
"""

from jorel.store.history.commits import KeyEvent, add
from jorel.store.history.search import latest

__all__ = ["KeyEvent", "add", "latest"]
