"""What happened to keyed messages.

A commit appends its events to `events` as one row, which is cheap to write (`commits.py`). Housekeeping moves those
rows into `event_blocks` (`packing.py`), which are small and are found by key (`blocks.py`). A trace reads both
(`search.py`). A commit's events for one key are always together, in one row of one of the two tables. A change of key
is filed under both keys (`links.py`).
"""

from jorel.store.history.commits import KeyEvent, add
from jorel.store.history.links import Side
from jorel.store.history.search import in_order, latest, of_messages, with_links

__all__ = ["KeyEvent", "Side", "add", "in_order", "latest", "of_messages", "with_links"]
