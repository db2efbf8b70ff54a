"""The timer's turn at a key: sort each due queue, cut it into windows, and fire those whose time has come.

The members are read in order of position, as if each had arrived when it was published:

1. A member before the key's cancel is dropped. A summary is dropped only in a debounce, and only if all that it stands
   for came before the cancel.
2. Before a member is added, the open window fires for each of these, in this order:
   a. its fire time, if the member was published after it, the watermark has reached that time, and no flush came
      sooner;
   b. a flush that lies between the window's first member and this one;
   c. a limit that the member would break.
3. If the member was published after a fire time that the watermark has not reached, it waits, and so do the rest.
4. Once a member is added, the window fires if that has filled it.
5. After the last member, 2a and 2b apply once more.

The window's kind says whether a firing ends it. Once one has ended, the next member opens another.
"""

from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter

from jorel.core.effects import Outcome
from jorel.core.envelope import time_of
from jorel.core.key_state import KeyState, KeyStates, Member, Queue, QueueName, Trigger, next_flush
from jorel.core.steps.base import StepContext
from jorel.core.windows.accumulator import Accumulator, Firings
from jorel.core.windows.arrive import keep_only_last, put_away
from jorel.core.windows.step import WindowsByVersion

Pages = Mapping[QueueName, list[Member]]  # the first members of each queue that is in the members table

_rank = attrgetter("rank")


def fire(
    keys: Iterable[bytes],
    states: KeyStates,
    pages: Pages,
    steps: WindowsByVersion,
    context: StepContext,
    watermark: int,
) -> None:
    """Saves the keys' states, and adds what comes out to the context. A queue that lacks its page stays due."""
    firings, effects = Firings(context), context.effects
    for key in keys:
        state = states[key]
        for queue in state.due_queues(watermark):
            if queue.stored and (key, queue.number) not in pages:
                break
            context.route = queue.route
            reading = _Reading(state, queue, steps, firings, watermark)
            before = len(queue.members) + queue.stored
            if queue.stored:
                states.members_consumed[key, queue.number] = reading.read_page(pages[key, queue.number])
            else:
                queue.members = reading.read(sorted(queue.members, key=_rank), whole=True)
            effects.members_added[queue.route] += len(queue.members) + queue.stored - before
            if not queue.members and not queue.stored:
                effects.windows_added[queue.route] -= 1
                continue
            if queue.window and not queue.stored and steps[queue.window.version].latest_only:
                keep_only_last(queue, queue.window, effects)
            put_away(key, state, queue, states, watermark)
        state.queues = [queue for queue in state.queues if queue.members or queue.stored]
        states.save(key, state)
    firings.release()


class _Reading:
    """One pass over one queue's members."""

    def __init__(
        self, state: KeyState, queue: Queue, steps: WindowsByVersion, firings: Firings, watermark: int
    ) -> None:
        self._state, self._queue, self._steps = state, queue, steps
        self._firings, self._watermark = firings, watermark
        self._flushes = sorted([*state.flushes, queue.flush]) if queue.flush else state.flushes
        self._open: Accumulator | None = None

    def read_page(self, page: list[Member]) -> int:
        """Reads the first of the queue's stored members, and returns how many can leave the members table."""
        queue, whole = self._queue, len(page) >= self._queue.stored
        rest = self.read(page, whole)
        # What was not reduced is the page's tail. It can stay where it is, unless it may now fit the key's row.
        staying = [member for member in rest if not member.summary_of]
        if whole and (len(rest) == 1 or (queue.window and self._steps[queue.window.version].latest_only)):
            staying = []
        consumed = page[: len(page) - len(staying)]
        queue.members = rest[: len(rest) - len(staying)]
        queue.stored -= len(consumed)
        queue.stored_bytes -= sum([member.bulk for member in consumed])
        return len(consumed)

    def read(self, members: list[Member], whole: bool) -> list[Member]:
        """Returns the members that go on waiting, and sets the queue's wake. `whole` says that no more follow."""
        unread: list[Member] = []
        cancelled = self._state.cancelled
        survivors = [each for each in members if each.weight > 1 and not each.summary_of]
        for index, member in enumerate(members):
            if cancelled and self._is_cancelled(member):
                if not member.summary_of or member.summary_of.held:
                    self._firings.context.effects.note(Outcome.CANCELLED, self._queue.route, [member.message])
            elif window := member.summary_of:
                self._open = Accumulator(self._steps[window.version], window, cancelled, self._firings, member)
            elif not self._firings.full and self._fire_before(member, survivors):
                self._add(member)
            else:
                unread = members[index:]
                break
        if whole and not unread:
            self._fire_before(None)
        elif not unread and self._open and len(self._open.unreduced) >= len(members) - 1:
            self._open.reduce()  # one window fills the whole page, and the next turn must get further
        return self._leave(unread, whole)

    def _is_cancelled(self, member: Member) -> bool:
        cancelled = self._state.cancelled
        if window := member.summary_of:
            return window.last < cancelled and self._steps[window.version].kind.timed_by_due
        if self._state.cancels(member.message):
            return True
        if member.weight > 1 and member.first_published < time_of(cancelled):
            # Some that it superseded were cancelled, so their times must not bring max-wait forward.
            message = member.message
            member.first_published, member.weight, member.size = message.publish_time, 1, len(message.data)
        return False

    def _active_since(self, member: Member, survivors: Sequence[Member]) -> int:
        """A survivor stands for members that had no pause between them, so neither has a straggler from among those."""
        cancel = time_of(self._state.cancelled)
        later = [each.first_published for each in survivors if each.rank > member.rank]
        return min([member.first_published, *(first for first in later if first >= cancel)])

    def _fire_before(self, member: Member | None, survivors: Sequence[Member] = ()) -> bool:
        """Rule 2, or with no member rule 5. Returns False where rule 3 stops the reading."""
        since = member.first_published if member else None
        if member and survivors:
            since = self._active_since(member, survivors)
        while accumulator := self._open:
            window = accumulator.window
            fire_at, trigger = window.next_firing()
            flush = next_flush(self._flushes, max(window.first, window.flushed)) if self._flushes else None
            if flush and member and member.message.position < flush:
                flush = None
            if since is not None and fire_at is not None and since <= fire_at:
                fire_at = None  # the member comes first, and may move it
            if fire_at is not None and fire_at <= self._watermark and not (flush and time_of(flush) < fire_at):
                self._fire(trigger, fire_at)
            elif flush:
                window.flushed = flush
                self._fire(Trigger.FLUSH, time_of(flush))
            elif member is None or fire_at is not None:
                return member is None
            elif limit := accumulator.step.refuses(window, member):
                self._fire(limit, member.first_published)
            else:
                break
        return True

    def _add(self, member: Member) -> None:
        if not self._open:
            step = self._steps[member.version]
            self._open = Accumulator(step, step.open(member, self._queue.period), self._state.cancelled, self._firings)
        self._open.add(member)
        if self._open.step.limited and (trigger := self._open.step.filled(self._open.window)):
            self._fire(trigger, member.message.publish_time)

    def _fire(self, trigger: Trigger, at: int) -> None:
        assert self._open
        if self._open.step.latest_only:
            self._state.sent[self._queue.grouping] = self._open.window.last
        if not self._open.fire(trigger, at):
            self._open = None

    def _leave(self, unread: list[Member], whole: bool) -> list[Member]:
        queue, accumulator = self._queue, self._open
        queue.window = None
        queue.wake = accumulator.window.next_firing()[0] if accumulator else None
        if self._firings.full if unread else not whole:
            queue.look_again(self._watermark)
        if not accumulator:
            return unread
        if whole and not unread:
            queue.window = accumulator.window
        queue.oldest = accumulator.window.first
        return [*accumulator.members(), *unread]
