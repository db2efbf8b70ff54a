"""A row's sort key is the time at which it may go, and then its jorel-id."""

TIME_BYTES = 8

# A row that waits for its value's rate limit has one of these added to its due time. See `parking.py`.
PARKED = QUEUED = 0x40 << 56
FOLLOWING = 0x41 << 56

IS_QUEUED = "get_byte(sort_key, 0) = 64"  # as the index has it
IS_PARKED = "get_byte(sort_key, 0) >= 64"
IS_NOT_PARKED = r"sort_key < '\x40'::bytea"  # which ends a scan of the lane before it reaches them


def sort_key_before(due: int) -> bytes:
    """Sorts just before all the rows that are due then."""
    return due.to_bytes(TIME_BYTES)


def time_in(sort_key: bytes) -> int:
    return int.from_bytes(sort_key[:TIME_BYTES])


FIRST_PARKED = sort_key_before(PARKED)
