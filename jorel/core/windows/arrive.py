"""Queueing a member. This costs the same however many wait, and never sets the wake later than the true time."""

from bisect import bisect_left
from operator import attrgetter

from jorel.core.plan import DeadLetter, Outcome, Plan, Stage
from jorel.core.windows.model import (
    INLINE_BYTES,
    INLINE_MEMBERS,
    INLINE_QUEUES,
    MAX_QUEUES,
    PAGE_BYTES,
    PAGE_MEMBERS,
    Arrival,
    Catalog,
    KeyState,
    Member,
    Pane,
    Queue,
    QueueChanges,
)
from jorel.core.windows.window import Window, next_alarm, next_flush

_slot = attrgetter("slot")
_SUPERSEDED = Outcome.SUPERSEDED  # looking up an enum's member is slow, and this is needed for every message


def arrive(state: KeyState, arrival: Arrival, windows: Catalog, plan: Plan) -> None:
    member = arrival.member
    window, position = windows[member.version], member.message.position
    if position < state.cancelled:
        return plan.outcomes[Outcome.CANCELLED, window.route].append(member.message)
    if state.sent and position < state.sent.get(window.shape, b""):
        return plan.outcomes[Outcome.SUPERSEDED, window.route].append(member.message)
    index = bisect_left(state.queues, arrival.slot, key=_slot)
    while index < len(state.queues) and (queue := state.queues[index]).slot == arrival.slot:
        if queue.shape == window.shape:
            if position < queue.oldest:
                queue.oldest = position
            break
        index += 1
    else:
        if len(state.queues) >= MAX_QUEUES:
            reason = f"{window.label}: its key has {MAX_QUEUES:,} windows open already, which is the limit"
            return plan.dead.append(DeadLetter(member.message, reason, window.route, Stage.MEMBER, window.name))
        head = window.open(member, arrival.slot)
        queue = Queue(window.shape, arrival.slot, window.route, state.next_number, [], oldest=position, head=head)
        queue.bounded = window.reducer.capacity is not None
        state.queues.insert(index, queue)
        state.next_number += 1
        plan.windows_added[window.route] += 1
    queue.members.append(member)
    plan.members_added[window.route] += 1
    if pane := queue.head:
        if pane.version != window.version:
            if pane.version not in windows:
                return look_again(queue, plan.now)  # the timer loads the config that opened it
            window = windows[pane.version]
        if not _joins(window, pane, member) or ((state.flushes or queue.flush) and _is_flushed(state, queue, position)):
            return look_again(queue, plan.now)
        queue.wake = pane.alarm if pane.tick is None else next_alarm(pane)[0]
        if window.latest_only and not queue.stored and len(queue.members) > 1:
            keep_only_last(queue, pane, plan)
        if (window.limited and window.filled(pane)) or window.reducer.streams:
            look_again(queue, plan.now)
    return None


def look_again(queue: Queue, now: int) -> None:
    """Leaves it to the timer to work out what the queue holds."""
    queue.head = None
    queue.wake = now if queue.wake is None else min(queue.wake, now)


def keep_only_last(queue: Queue, pane: Pane, plan: Plan) -> None:
    """With `last`, what is superseded need not be stored until the window fires."""
    members = queue.members
    last = members[-1]
    if last.message.position != pane.last:
        last = next(member for member in reversed(members) if member.message.position == pane.last)
    superseded = plan.outcomes[_SUPERSEDED, queue.route]
    for member in members:
        if member is not last:
            superseded.append(member.message)
    plan.members_added[queue.route] -= len(members) - 1
    queue.members = [
        Member(last.message, pane.version, pane.opened, pane.start, pane.size, None, pane.count, None, pane.label)
    ]


def put_away(key: bytes, state: KeyState, queue: Queue, changes: QueueChanges, now: int) -> None:
    """Moves the queue's members to the members table, unless they are all few and small enough for the key's row."""
    members = queue.members
    bulk = members[0].bulk if len(members) == 1 else sum([member.bulk for member in members])
    if queue.stored or len(members) > INLINE_MEMBERS or bulk > INLINE_BYTES or len(state.queues) > INLINE_QUEUES:
        changes.added += [(key, queue.number, member) for member in members]
        queue.members = []
        queue.stored += len(members)
        queue.stored_bytes += bulk
        # Reducing an aggregate early would put every later straggler out of order.
        if not queue.bounded and (queue.stored > PAGE_MEMBERS or queue.stored_bytes > 2 * PAGE_BYTES):
            look_again(queue, now)


def _joins(window: Window, pane: Pane, member: Member) -> bool:
    """Adds the member, if that surely leaves all the queue's members in the one window."""
    if pane.count:
        alarm = pane.alarm if pane.tick is None else next_alarm(pane)[0]
        if (alarm is not None and alarm < member.start) or (window.limited and window.refuses(pane, member)):
            return False
        if member.message.position < pane.last:
            alone = window.open(member, pane.slot)
            window.add(alone, member)
            if alone.alarm is not None and alone.alarm < pane.latest:
                return False
    window.add(pane, member)
    return True


def _is_flushed(state: KeyState, queue: Queue, position: bytes) -> bool:
    return position < queue.flush or next_flush(state.flushes, position) is not None
