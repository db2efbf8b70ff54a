"""The timer's turn at a key: sort its queues, cut them into windows, and fire those whose time has come."""

from collections.abc import Mapping
from operator import attrgetter

from jorel.core.message import time_of
from jorel.core.plan import Outcome, Plan
from jorel.core.windows.accumulator import Accumulator, Firings
from jorel.core.windows.arrive import keep_only_last, look_again, put_away
from jorel.core.windows.model import Catalog, KeyState, Member, Queue, QueueChanges, Trigger
from jorel.core.windows.window import next_alarm, next_flush

Pages = Mapping[tuple[bytes, int], list[Member]]  # the first members of stored queues, by key and queue number

_rank = attrgetter("rank")


def due_queues(state: KeyState, now: int) -> list[Queue]:
    return [queue for queue in state.queues if queue.wake is not None and queue.wake <= now]


def fire(states: Mapping[bytes, KeyState], pages: Pages, windows: Catalog, plan: Plan) -> QueueChanges:
    """Changes the states in place, and writes what comes out to the plan. A queue that lacks its page stays due."""
    changes, firings = QueueChanges(), Firings(plan)
    for key, state in states.items():
        for queue in due_queues(state, plan.now):
            if queue.stored and (key, queue.number) not in pages:
                break
            cut = _Cut(state, queue, windows, firings)
            before = len(queue.members) + queue.stored
            if not queue.stored:
                queue.members = cut.through(sorted(queue.members, key=_rank), whole=True)
            else:
                _cut_page(cut, key, pages[key, queue.number], changes)
            plan.members_added[queue.route] += len(queue.members) + queue.stored - before
            if not queue.members and not queue.stored:
                plan.windows_added[queue.route] -= 1
                continue
            if queue.head and not queue.stored and windows[queue.head.version].latest_only:
                keep_only_last(queue, queue.head, plan)
            put_away(key, state, queue, changes, plan.now)
        state.queues = [queue for queue in state.queues if queue.members or queue.stored]
    firings.release()
    return changes


def _cut_page(cut: "_Cut", key: bytes, page: list[Member], changes: QueueChanges) -> None:
    queue, whole = cut.queue, len(page) >= cut.queue.stored
    rest = cut.through(page, whole)
    # What was not reduced is the page's tail. It can stay where it is, unless it may now fit the key's row.
    staying = [member for member in rest if not member.pane]
    if whole and (len(rest) == 1 or (queue.head and cut.windows[queue.head.version].latest_only)):
        staying = []
    consumed = page[: len(page) - len(staying)]
    changes.consumed[key, queue.number] = len(consumed)
    queue.members = rest[: len(rest) - len(staying)]
    queue.stored -= len(consumed)
    queue.stored_bytes -= sum([member.bulk for member in consumed])


class _Cut:
    def __init__(self, state: KeyState, queue: Queue, windows: Catalog, firings: Firings) -> None:
        self.queue, self.windows = queue, windows
        self._state, self._firings, self._plan = state, firings, firings.plan
        self._flushes = sorted([*state.flushes, queue.flush]) if queue.flush else state.flushes
        self._open: Accumulator | None = None

    def through(self, members: list[Member], whole: bool) -> list[Member]:
        """Returns the members that go on waiting, and sets the queue's wake. `whole` says that no more follow."""
        unread: list[Member] = []
        for index, member in enumerate(members):
            if self._is_cancelled(member):
                if not member.pane or member.pane.held:
                    self._plan.outcomes[Outcome.CANCELLED, self.queue.route].append(member.message)
            elif member.pane:
                self._open = Accumulator(self.windows[member.pane.version], member.pane, self._firings, member)
            elif not self._firings.full and self._fire_before(member):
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
        if member.pane:
            return member.pane.last < cancelled and self.windows[member.pane.version].kind.timed_by_due
        if member.message.position < cancelled:
            return True
        if member.weight > 1 and cancelled and member.start < time_of(cancelled):
            # Some that it superseded were cancelled, so their times must not bring max-wait forward.
            member.start, member.weight, member.size = member.message.publish_time, 1, len(member.message.data)
        return False

    def _fire_before(self, member: Member | None) -> bool:
        """Fires what comes before this member, or after the last. False if that includes an alarm yet to ring."""
        while window := self._open:
            pane = window.pane
            alarm, trigger = next_alarm(pane)
            flush = next_flush(self._flushes, max(pane.first, pane.flushed)) if self._flushes else None
            if flush and member and member.message.position < flush:
                flush = None
            first = alarm is not None and (member is None or alarm < member.start)
            if alarm is not None and first and alarm <= self._plan.now and not (flush and time_of(flush) < alarm):
                self._fire(trigger, alarm)
            elif flush:
                pane.flushed = flush
                self._fire(Trigger.FLUSH, time_of(flush))
            elif first or member is None:
                return member is None
            elif limit := window.step.refuses(pane, member):
                self._fire(limit, member.start)
            else:
                break
        return True

    def _add(self, member: Member) -> None:
        if not self._open:
            step = self.windows[member.version]
            self._open = Accumulator(step, step.open(member, self.queue.slot), self._firings)
        self._open.add(member)
        if trigger := self._open.step.filled(self._open.pane):
            self._fire(trigger, member.message.publish_time)

    def _fire(self, trigger: Trigger, at: int) -> None:
        assert self._open
        if self._open.step.latest_only:
            self._state.sent[self.queue.shape] = self._open.pane.last
        if not self._open.fire(trigger, at):
            self._open = None

    def _leave(self, unread: list[Member], whole: bool) -> list[Member]:
        queue, window = self.queue, self._open
        queue.head = None
        queue.wake = next_alarm(window.pane)[0] if window else None
        if self._firings.full if unread else not whole:
            look_again(queue, self._plan.now)
        if not window:
            return unread
        if whole and not unread:
            queue.head = window.pane
        queue.oldest = window.pane.first
        return [*window.members(), *unread]
