"""What waits when a call to a destination fails. A failure belongs to the smallest thing that can have caused it.

1. A topic or a pipeline fails as a whole, so its lane backs off.
2. A sink or a remote step can fail for one message. So the messages of a failed call back off by themselves, and hold
   up only their order groups. Each retry goes in a smaller batch, until the message at fault is alone.
3. Their lane backs off too, once the first tries of 20 calls in a row have failed. Retries are no evidence against it.
"""

from jorel.core.times import MILLISECOND, MINUTE, SECOND

CALLS_TO_BLAME_ALL = 20
LONGEST_WAIT = 10 * MINUTE  # whatever a destination asks for

_FIRST_BACKOFF = 100 * MILLISECOND
_MAX_BACKOFF = 29 * SECOND  # 30 s with the poll that finds it over


def backoff(earlier_failures: int, asked_for: int = 0) -> int:
    doubled = min(_FIRST_BACKOFF << min(earlier_failures, 16), _MAX_BACKOFF)
    return max(doubled, min(asked_for, LONGEST_WAIT))


def lane_backoff(failed_calls: int, asked_for: int) -> int:
    """By rule 3."""
    return backoff(failed_calls // CALLS_TO_BLAME_ALL - 1, asked_for) if failed_calls >= CALLS_TO_BLAME_ALL else 0


def batch_size(usual: int, attempts: int, max_attempts: int | None) -> int:
    """For a message that has failed this often. Its last attempt is alone, so it cannot die for another's fault."""
    return 1 if is_last_attempt(attempts, max_attempts) else max(1, usual >> 3 * min(attempts, 8))


def is_last_attempt(earlier_attempts: int, max_attempts: int | None) -> bool:
    return max_attempts is not None and earlier_attempts + 1 >= max_attempts
