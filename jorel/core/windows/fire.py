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
4. Once a member is added, the window fires if that has met its `until`, or else filled it.
5. After the last member, 2a and 2b apply once more.

The window's kind says whether a firing ends it. Once one has ended, the next member opens another.
"""

from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter, is_

from msgspec import Struct

from jorel.core.effects import Outcome
from jorel.core.envelope import time_of
from jorel.core.failure import StepFailed
from jorel.core.key_state import KeyState, KeyStates, Member, Queue, QueueName, Trigger, next_flush
from jorel.core.steps.base import StepContext
from jorel.core.windows.accumulator import Accumulator, Firing, Firings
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
            flushes = sorted([*state.flushes, queue.flush]) if queue.flush else state.flushes
            reading = _Reading(state, queue, flushes, steps, firings, watermark)
            before = len(queue.members) + queue.stored
            if queue.stored:
                states.members_consumed[key, queue.number] = reading.read_page(pages[key, queue.number])
            else:
                members = sorted(queue.members, key=_rank) if before > 1 else queue.members
                queue.members = reading.read(members, whole=True)
            effects.members_added[queue.route] += len(queue.members) + queue.stored - before
            if not queue.members and not queue.stored:
                effects.windows_added[queue.route] -= 1
                continue
            if queue.window and not queue.stored and steps[queue.window.version].latest_only:
                keep_only_last(queue, queue.window, effects)
            put_away(key, state, queue, states, watermark)
        state.queues = [queue for queue in state.queues if queue.members or queue.stored]
        states.save(key, state)
        if not state.queues:
            states[key] = state  # little is left of it, and the commit would load it again for its marks
    firings.release()


class _Reading(Struct, gc=False):
    """One pass over one queue's members."""

    state: KeyState
    queue: Queue
    flushes: list[bytes]  # the key's and an operator's, in order
    steps: WindowsByVersion
    firings: Firings
    watermark: int
    open: Accumulator | None = None
    forms: dict[int, bytes] | None = None  # for `until`

    def read_page(self, page: list[Member]) -> int:
        """Reads the first of the queue's stored members, and returns how many can leave the members table."""
        queue, whole = self.queue, len(page) >= self.queue.stored
        rest = self.read(page, whole)
        # What was not reduced is the page's tail. It can stay where it is, unless it may now fit the key's row.
        staying = [member for member in rest if not member.summary_of]
        if whole and (len(rest) == 1 or (queue.window and self.steps[queue.window.version].latest_only)):
            staying = []
        if not all(map(is_, reversed(staying), reversed(page), strict=False)):
            staying = []  # one among them has become a dead letter
        consumed = page[: len(page) - len(staying)]
        queue.members = rest[: len(rest) - len(staying)]
        queue.stored -= len(consumed)
        queue.stored_bytes -= sum([member.bulk for member in consumed])
        return len(consumed)

    def read(self, members: list[Member], whole: bool) -> list[Member]:
        """Returns the members that go on waiting, and sets the queue's wake. `whole` says that no more follow."""
        unread: list[Member] = []
        cancelled = self.state.cancelled
        survivors = [each for each in members if each.weight > 1 and not each.summary_of]
        for index, member in enumerate(members):
            if cancelled and self._is_cancelled(member):
                self.queue.checked = b""
                if not member.summary_of or member.summary_of.held:
                    self.firings.context.effects.note(Outcome.CANCELLED, self.queue.route, [member.message])
            elif window := member.summary_of:
                self.open = Accumulator.resumed(self.steps[window.version], member, cancelled, self.firings)
            elif not self.firings.full and (not self.open or self._fire_before(member, survivors)):
                self._add(member)
            else:
                unread = members[index:]
                break
        if whole and not unread:
            self._fire_before(None)
        elif not unread and self.open and len(self.open.unreduced) >= len(members) - 1:
            self.open.reduce()  # one window fills the whole page, and the next turn must get further
        return self._leave(unread, whole)

    def _is_cancelled(self, member: Member) -> bool:
        cancelled = self.state.cancelled
        if window := member.summary_of:
            return window.last < cancelled and self.steps[window.version].kind.timed_by_due
        if self.state.cancels(member.message):
            return True
        if member.weight > 1 and member.first_published < time_of(cancelled):
            # Some that it superseded were cancelled, so their times must not bring max-wait forward.
            message = member.message
            member.first_published, member.weight, member.size = message.publish_time, 1, len(message.data)
        return False

    def _active_since(self, member: Member, survivors: Sequence[Member]) -> int:
        """A survivor stands for members that had no pause between them, so neither has a straggler from among those."""
        cancel = time_of(self.state.cancelled)
        later = [each.first_published for each in survivors if each.rank > member.rank]
        return min([member.first_published, *(first for first in later if first >= cancel)])

    def _fire_before(self, member: Member | None, survivors: Sequence[Member] = ()) -> bool:
        """Rule 2, or with no member rule 5. Returns False where rule 3 stops the reading."""
        since = member.first_published if member else None
        if member and survivors:
            since = self._active_since(member, survivors)
        while accumulator := self.open:
            window = accumulator.window
            fire_at, trigger = window.next_firing()
            flush = next_flush(self.flushes, max(window.first, window.flushed)) if self.flushes else None
            if flush and member and member.message.position < flush:
                flush = None
            if since is not None and fire_at is not None and since <= fire_at:
                fire_at = None  # the member comes first, and may move it
            if fire_at is not None and fire_at <= self.watermark and not (flush and time_of(flush) < fire_at):
                self._fire(accumulator, trigger, fire_at)
            elif flush:
                window.flushed = flush
                self._fire(accumulator, Trigger.FLUSH, time_of(flush))
            elif member is None or fire_at is not None:
                return member is None
            elif limit := accumulator.step.refuses(window, member):
                self._fire(accumulator, limit, member.first_published)
            else:
                break
        return True

    def _add(self, member: Member) -> None:
        step = self.open.step if self.open else self.steps[member.version]
        is_met = False
        if step.until and member.message.position >= self.queue.checked:
            self.forms = self.forms or {}
            try:
                is_met = step.until.is_met([*(self.open.unreduced if self.open else ()), member], self.forms)
            except StepFailed as failure:
                self.firings.fail(step, Firing([], [member]), failure)
                return
        if accumulator := self.open:
            accumulator.add(member)
        else:
            window = step.open(member, self.queue.period)
            accumulator = Accumulator(step, window, self.state.cancelled, self.firings, member.message, [member])
            self.open = accumulator
        if step.reducer.streams:
            accumulator.reduce()
        if trigger := Trigger.UNTIL if is_met else step.limited and step.filled(accumulator.window):
            self._fire(accumulator, trigger, member.message.publish_time)

    def _fire(self, accumulator: Accumulator, trigger: Trigger, at: int) -> None:
        self.queue.checked = b""  # the members that follow now have other company
        if accumulator.step.latest_only:
            self.state.sent[self.queue.grouping] = accumulator.window.last
        if not accumulator.fire(trigger, at):
            self.open = None

    def _leave(self, unread: list[Member], whole: bool) -> list[Member]:
        queue, accumulator = self.queue, self.open
        queue.window, queue.is_lone = None, False
        queue.wake = accumulator.window.next_firing()[0] if accumulator else None
        if self.firings.full if unread else not whole:
            queue.look_again(self.watermark)
        if not accumulator:
            return unread
        if accumulator.step.until:
            queue.checked = unread[0].message.position if unread else accumulator.window.last + b"\0"
        if whole and not unread:
            queue.window = accumulator.window
        queue.oldest = accumulator.window.first
        return [*accumulator.members(), *unread]
