"""Cancel, replace and flush.

1. A control leaves a mark at its position on its key. Whatever comes before the mark obeys it, whenever it arrives.
   That is why the order of arrival does not matter.
2. Before a cancel or a replace, an output is dropped and a dead letter is flagged. Before a flush, an output becomes
   due at the flush's publish time, unless it is due sooner.
3. A new output obeys all the marks of its key. A stored output has done so, and obeys only the marks that are new.
4. A window obeys the marks on the key that it waits on, when the timer next looks at it (`windows/fire.py`).
5. A window's output does not obey a mark that its window has obeyed, or one that was made on its key before it had
   that key. Its `flushed` and `exempt` say which those are.
"""

from bisect import insort
from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from jorel.core.effects import Control, Effects, Mark, Outcome
from jorel.core.envelope import Envelope, Reference, time_of
from jorel.core.key_state import REPEATS, KeyState, next_flush
from jorel.core.outputs import Revision, WaitingOutput

Marked = Mapping[bytes, KeyState]  # by key

_FLUSHES_KEPT = 32  # what was published before an older flush goes out with the oldest of these
_MOST_TRACED = 20_000  # more than this cancelled at once are only counted, which bounds memory
_UNTRACED = Reference(None, b"", 0)
_UNMATCHED = Outcome.UNMATCHED_CONTROL, "", ""
_FLUSH, _REPLACE = Control.FLUSH, Control.REPLACE  # looking up an enum's member is slow


def leave_mark(state: KeyState, mark: Mark, now: int) -> None:
    if mark.control is not _FLUSH:
        if mark.position > state.cancelled:
            state.cancelled = mark.position
    elif mark.position not in state.flushes:
        insort(state.flushes, mark.position)
        del state.flushes[:-_FLUSHES_KEPT]
    for queue in state.queues:
        # A `last` window keeps only its survivor's position, but it began earlier.
        if queue.oldest < mark.position or ((times := queue.published) and times[0] <= time_of(mark.position)):
            queue.look_again(min(now, time_of(mark.position)))


def flush_windows(state: KeyState, route: str | None, position: bytes, now: int) -> int:
    """An operator's flush of one route's windows, or of all. Returns how many it reached."""
    queues = [
        queue
        for queue in state.queues
        if route in (None, queue.route) and max(queue.oldest, queue.flush) < position and queue.grouping != REPEATS
    ]
    for queue in queues:
        queue.flush_at(position, now)
    return len(queues)


def marks_alone(marks: Iterable[Mark]) -> dict[bytes, KeyState]:
    """The states that their keys would have, with no earlier marks."""
    states: dict[bytes, KeyState] = {}
    for mark in marks:
        leave_mark(states.setdefault(mark.key, KeyState()), mark, 0)
    return states


def make_new_obey(effects: Effects, states: Marked) -> None:
    """Applies the marks to the outputs and dead letters that are about to be stored."""
    for (route, _), messages in effects.sends.items():
        cancelled = []
        for index, message in enumerate(messages):
            if message.key and ((state := states[message.key]).cancelled or state.flushes):
                if (due := _due_under(state, message, message.flushed)) is None:
                    cancelled.append(message)
                elif due != message.due:
                    messages[index] = replace(message, due=due)
        if cancelled:
            dropped = set(map(id, cancelled))
            messages[:] = [message for message in messages if id(message) not in dropped]
            effects.note(Outcome.CANCELLED, route, cancelled)
    effects.dead = [
        replace(letter, cancelled=bool((key := letter.envelope.key) and states[key].cancels(letter.envelope)))
        for letter in effects.dead
    ]


def make_stored_obey(waiting: Sequence[WaitingOutput], new_marks: Marked, effects: Effects) -> Revision:
    """Takes the marked keys' stored outputs, all at once or a page at a time."""
    revision = Revision()
    _drop_matched(effects, [(output.key, output.position) for output in waiting])
    for output in waiting:
        assert output.key
        if (due := _due_under(new_marks[output.key], output)) is None:
            revision.removed.append(output)
            cancelled = effects.outcomes[Outcome.CANCELLED, output.route, ""]
            cancelled.append(output if len(cancelled) < _MOST_TRACED else _UNTRACED)
        elif due != output.due:
            revision.hastened.append((output, due))
    return revision


def _due_under(state: KeyState, output: Envelope | WaitingOutput, flushed: bytes = b"") -> int | None:
    """When the output is due under the key's marks, or None if it is cancelled."""
    position = max(output.position, output.exempt)
    if position < state.cancelled:
        return None
    flush = next_flush(state.flushes, max(position, flushed))
    return min(output.due, time_of(flush)) if flush else output.due


def count_unmatched(effects: Effects, states: Marked) -> None:
    """A cancel or a flush counts as unmatched until something is found on its key at an earlier position."""
    if not (marks := [mark for mark in effects.marks if mark.control is not _REPLACE]):
        return
    effects.outcomes[_UNMATCHED] += marks
    present = [(message.key, message.position) for messages in effects.sends.values() for message in messages]
    present += [(arrival.key, arrival.member.message.position) for arrival in effects.arrivals]
    present += [(mark.key, queue.oldest) for mark in marks for queue in states[mark.key].queues]
    _drop_matched(effects, present)


def _drop_matched(effects: Effects, present: list[tuple[bytes | None, bytes]]) -> None:
    if present and (unmatched := effects.outcomes.get(_UNMATCHED)):
        oldest = dict(sorted((each for each in present if each[0]), reverse=True))
        unmatched[:] = [each for each in unmatched if oldest.get(each.key, each.position) >= each.position]
