"""Queueing a member. This costs the same however many wait, and never sets the wake later than the true time.

While a queue's members surely form one window, the queue keeps that window, and so knows when it fires. Otherwise it
leaves the work to the timer, which has the only rules for where one window ends and the next begins.
"""

from bisect import bisect_left
from operator import attrgetter

from jorel.core.effects import DeadLetter, Effects, Outcome, Stage
from jorel.core.key_state import (
    INLINE_BYTES,
    INLINE_MEMBERS,
    INLINE_QUEUES,
    MAX_QUEUES,
    PAGE_BYTES,
    PAGE_MEMBERS,
    Arrival,
    KeyState,
    KeyStates,
    Member,
    OpenWindow,
    Queue,
    next_flush,
)
from jorel.core.windows.step import WindowsByVersion, WindowStep

_period = attrgetter("period")
_SUPERSEDED = Outcome.SUPERSEDED  # looking up an enum's member is slow, and this is needed for every message


def arrive(state: KeyState, arrival: Arrival, steps: WindowsByVersion, effects: Effects, now: int) -> None:
    member = arrival.member
    step, message = steps[member.version], member.message
    if state.cancelled and state.cancels(message):
        return effects.note(Outcome.CANCELLED, step.route, [message])
    if state.sent and message.position < state.sent.get(step.grouping, b""):
        return effects.note(_SUPERSEDED, step.route, [message])
    if not (queue := _queue_for(state, arrival, step, effects)):
        reason = f"{step.label}: its key has {MAX_QUEUES:,} windows open already, which is the limit"
        return effects.dead.append(DeadLetter(message, reason, step.route, Stage.MEMBER, step.name))
    is_first = not (queue.members or queue.stored)  # then the window has just been opened with it
    if queue.is_lone:
        _reopen(queue, steps, min(now, message.publish_time))
    queue.members.append(member)
    effects.members_added[queue.route] += 1
    if step.until or queue.checked:
        queue.checked = min(queue.checked, message.position)
        queue.look_again(min(now, message.publish_time))
    if not (window := queue.window):
        return None
    # A window goes by the config that opened it. If this replica has not loaded that one, the timer will.
    opener = steps.get(window.version)
    flushed = (state.flushes or queue.flush) and _is_flushed(state, queue, message.position)
    if not opener or flushed or not (is_first or _joins(opener, window, member)):
        return queue.look_again(min(now, message.publish_time))
    queue.wake = window.fire_at if window.tick is None else window.next_firing()[0]
    if opener.latest_only and not is_first and not queue.stored:
        keep_only_last(queue, window, effects)
    if (opener.limited and opener.filled(window)) or opener.reducer.streams:
        queue.look_again(min(now, message.publish_time))
    return None


def keep_only_last(queue: Queue, window: OpenWindow, effects: Effects) -> None:
    """With `last`, what is superseded need not be stored until the window fires."""
    members = queue.members
    last = members[-1]
    if last.message.position != window.last:
        last = next(member for member in reversed(members) if member.message.position == window.last)
    superseded = effects.outcomes[_SUPERSEDED, queue.route, ""]
    for member in members:
        if member is not last:
            superseded.append(member.message)
    effects.members_added[queue.route] -= len(members) - 1
    survivor = Member(last.message, window.version, window.opened, window.first_published, window.size)
    survivor.weight, survivor.key_text = window.count, window.key_text
    queue.members = [survivor]


def put_away(key: bytes, state: KeyState, queue: Queue, states: KeyStates, now: int) -> None:
    """Moves the queue's members to the members table, unless they are all few and small enough for the key's row."""
    if queue.is_lone:
        return
    members = queue.members
    bulk = members[0].bulk if len(members) == 1 else sum([member.bulk for member in members])
    if queue.stored or len(members) > INLINE_MEMBERS or bulk > INLINE_BYTES or len(state.queues) > INLINE_QUEUES:
        name = key, queue.number
        states.members_to_store += [(name, member) for member in members]
        queue.members = []
        queue.stored += len(members)
        queue.stored_bytes += bulk
        # Reducing an aggregate early would put every later straggler out of order.
        if not queue.bounded and (queue.stored > PAGE_MEMBERS or queue.stored_bytes > 2 * PAGE_BYTES):
            queue.look_again(now)
    elif queue.window and len(members) == 1 and not members[0].summary_of:
        queue.window, queue.is_lone = None, True


def _reopen(queue: Queue, steps: WindowsByVersion, otherwise_at: int) -> None:
    if opener := steps.get(queue.members[0].version):
        queue.window, queue.is_lone = opener.open(queue.members[0], queue.period), False
    else:
        queue.look_again(otherwise_at)


def _queue_for(state: KeyState, arrival: Arrival, step: WindowStep, effects: Effects) -> Queue | None:
    """Finds the queue or opens it. None if the key has no room for another."""
    queues, period, position = state.queues, arrival.period, arrival.member.message.position
    index = bisect_left(queues, period, key=_period) if period else 0
    while index < len(queues) and (queue := queues[index]).period == period:
        if queue.grouping == step.grouping:
            if position < queue.oldest:
                queue.oldest = position
            return queue
        index += 1
    if len(queues) >= MAX_QUEUES:
        return None
    queue = Queue(step.grouping, period, step.route, state.next_number, [])
    queue.oldest, queue.window = position, step.open(arrival.member, period)
    queue.bounded = step.reducer.capacity is not None
    queues.insert(index, queue)
    state.next_number += 1
    effects.windows_added[step.route] += 1
    return queue


def _joins(step: WindowStep, window: OpenWindow, member: Member) -> bool:
    """Adds the member, if that surely leaves all the queue's members in the one window."""
    fire_at = window.fire_at if window.tick is None else window.next_firing()[0]
    if (fire_at is not None and fire_at < member.first_published) or (step.limited and step.refuses(window, member)):
        return False
    if member.message.position < window.last:
        alone = step.open(member, window.period)
        if alone.fire_at is not None and alone.fire_at < window.last_published:
            return False
    step.add(window, member)
    return True


def _is_flushed(state: KeyState, queue: Queue, position: bytes) -> bool:
    return position < queue.flush or next_flush(state.flushes, position) is not None
