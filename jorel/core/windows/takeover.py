"""The usual step of a debounce: a key's one waiting member gives way to a later one, and nothing else changes.

The store can take that step without reading the key's state, at half the cost. The state says on what terms, and
takes the newcomer in when it is next read.
"""

from typing import NamedTuple

from msgspec.structs import replace

from jorel.core.message import Message
from jorel.core.windows.debounce import Debounce
from jorel.core.windows.model import KeyState


class Terms(NamedTuple):
    """A member of this `version` takes over if it comes `after` this position and was published by `until`.

    It then sets both itself: to its position, and to its due time or `latest`, whichever is sooner.
    """

    version: bytes | None = None
    after: bytes | None = None
    until: int | None = None
    latest: int | None = None


NONE = Terms()
_LEFT_OUT = Message(b"")


def take_out(state: KeyState) -> tuple[Message | None, Terms]:
    """Where a member can take over, removes the present one's message, which is then stored beside the state."""
    pane = state.queues[0].head if len(state.queues) == 1 and len(state.queues[0].members) == 1 else None
    if pane is None or pane.patience is None:
        return None, NONE
    [member] = state.queues[0].members
    state.queues[0].members = [replace(member, message=_LEFT_OUT)]
    return member.message, Terms(pane.version, pane.last, pane.alarm, pane.start + pane.patience)


def take_in(state: KeyState, newest: Message, count: int) -> None:
    """Puts back the message that was taken out or, after `count` takeovers, the last to take over."""
    [queue] = state.queues
    [member], pane = queue.members, queue.head
    assert pane
    pane.last, pane.latest = newest.position, newest.publish_time
    pane.last_due = pane.max_due = max(newest.due, newest.publish_time)
    member.message = newest
    member.weight = pane.count = pane.held = pane.count + count
    Debounce("last", pane.patience).set_alarm(pane)
    queue.wake = pane.alarm
