"""What a plan does to the keys that it names: control marks, and members for their windows.

A control leaves a mark at its position, and whatever was published before the mark obeys it. That is why the order
of arrival does not matter.
"""

from abc import abstractmethod
from bisect import insort
from collections import defaultdict
from collections.abc import Mapping, Sequence
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from jorel.core.message import Message, time_of
from jorel.core.plan import Control, Outcome, Plan
from jorel.core.windows.arrive import arrive, look_again, put_away
from jorel.core.windows.model import Arrival, Catalog, KeyState, QueueChanges
from jorel.core.windows.window import next_flush

Marks = Mapping[bytes, KeyState]

_key = attrgetter("key")
_FLUSHES_KEPT = 32  # what was published before an older one goes out with the oldest of these
_MOST_TRACED = 20_000  # more than this cancelled at once are only counted, which bounds memory
_UNTRACED = Message(b"")


class Waiting(Struct):
    """An output in the outbox. Only its place matters here, so its message may lack a body."""

    route: str
    message: Message


class KeyStates(dict[bytes, KeyState]):
    """Loads a key's state when it is first asked for, and is told when one has been changed.

    Working on one key at a time keeps it in the processor's cache, which halves the cost.
    """

    @abstractmethod
    def __missing__(self, key: bytes) -> KeyState: ...

    @abstractmethod
    def save(self, key: bytes, state: KeyState) -> None: ...


class KeyChanges(Struct):
    queues: QueueChanges
    marks: dict[bytes, KeyState] = {}  # the keys that have a control, which their stored outputs must now obey


class OutputChanges(Struct):
    cancelled: list[int] = []  # of the waiting outputs, by index
    hastened: dict[int, int] = {}  # their new due times, by index


def keys_named(plan: Plan) -> set[bytes]:
    keys = {arrival.key for arrival in plan.arrivals}
    for messages in [
        *plan.sends.values(),
        [message for _, message in plan.controls],
        [each.message for each in plan.dead],
    ]:
        keys.update([message.key for message in messages if message.key])
    return keys


def apply_to_keys(plan: Plan, states: KeyStates, windows: Catalog) -> KeyChanges:
    """Changes the plan in place. The caller then gives the marked keys' stored outputs to `apply_to_outputs`."""
    changes = KeyChanges(QueueChanges())
    arrivals: dict[bytes, list[Arrival]] = defaultdict(list)
    _count_unmatched(plan, states)
    for control, message in plan.controls:
        assert message.key
        state = changes.marks[message.key] = states[message.key]
        _mark(state, control, message.position, plan.now)
        arrivals[message.key] = []
    _obey_marks(plan, states)
    for arrival in plan.arrivals:
        arrivals[arrival.key].append(arrival)
    for key, its_arrivals in arrivals.items():
        state = states[key]
        for arrival in its_arrivals:
            arrive(state, arrival, windows, plan)
        for queue in state.queues:
            if queue.members:
                put_away(key, state, queue, changes.queues, plan.now)
        states.save(key, state)
    return changes


def apply_to_outputs(waiting: Sequence[Waiting], marks: Marks, plan: Plan) -> OutputChanges:
    """Takes the outputs all at once, or a part at a time."""
    changes = OutputChanges()
    _drop_matched(plan, [(output.message.key, output.message.position) for output in waiting])
    for index, output in enumerate(waiting):
        if (obedient := _obeying(output.message, marks)) is None:
            changes.cancelled.append(index)
            cancelled = plan.outcomes[Outcome.CANCELLED, output.route]
            cancelled.append(output.message if len(cancelled) < _MOST_TRACED else _UNTRACED)
        elif obedient.due != output.message.due:
            changes.hastened[index] = obedient.due
    return changes


def _mark(state: KeyState, control: Control, position: bytes, now: int) -> None:
    if control is not Control.FLUSH:
        state.cancelled = max(state.cancelled, position)
    elif position not in state.flushes:
        insort(state.flushes, position)
        del state.flushes[:-_FLUSHES_KEPT]
    for queue in state.queues:
        # A `last` window keeps only its survivor's position, but began earlier.
        if queue.oldest < position or (queue.head and queue.head.start <= time_of(position)):
            look_again(queue, now)


def _obey_marks(plan: Plan, states: Marks) -> None:
    for destination, messages in plan.sends.items():
        if not any(map(_key, messages)):
            continue
        obedient = [_obeying(message, states) for message in messages]
        plan.outcomes[Outcome.CANCELLED, destination.route] += [
            message for message, kept in zip(messages, obedient, strict=True) if kept is None
        ]
        messages[:] = [message for message in obedient if message is not None]
    plan.dead = [replace(letter, cancelled=_obeying(letter.message, states) is None) for letter in plan.dead]


def _obeying(message: Message, states: Marks) -> Message | None:
    """The message as its key's marks leave it: gone, due sooner, or as it was."""
    if not message.key:
        return message
    state = states[message.key]
    if message.position < state.cancelled:
        return None
    flush = next_flush(state.flushes, message.position)
    return replace(message, due=time_of(flush)) if flush and time_of(flush) < message.due else message


def _count_unmatched(plan: Plan, states: Marks) -> None:
    if not (controls := [message for control, message in plan.controls if control is not Control.REPLACE]):
        return
    plan.outcomes[Outcome.UNMATCHED_CONTROL, ""] += controls
    present = [(message.key, message.position) for messages in plan.sends.values() for message in messages]
    present += [(arrival.key, arrival.member.message.position) for arrival in plan.arrivals]
    present += [(each.key, queue.oldest) for each in controls if each.key for queue in states[each.key].queues]
    _drop_matched(plan, present)


def _drop_matched(plan: Plan, present: list[tuple[bytes | None, bytes]]) -> None:
    """A control counts as unmatched until something is found on its key at an earlier position."""
    if unmatched := plan.outcomes.get((Outcome.UNMATCHED_CONTROL, "")):
        oldest = dict(sorted((each for each in present if each[0]), reverse=True))
        unmatched[:] = [each for each in unmatched if oldest.get(each.key, each.position) >= each.position]
