"""A pipeline in memory, on a virtual clock. It applies the same plans that the store applies to Postgres."""

import heapq
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from jorel.core.duplicates import distinct_in_order, first_claims, losers
from jorel.core.edges import REMOTE
from jorel.core.keys import KeyStates, Waiting, apply_to_keys, apply_to_outputs
from jorel.core.message import Message
from jorel.core.pipeline import Pipeline
from jorel.core.plan import DeadLetter, Destination, Outcome, Plan, StepTrace
from jorel.core.steps.remote import Transform, answer_in_memory, version_in
from jorel.core.times import to_datetime
from jorel.core.windows.arrive import look_again
from jorel.core.windows.fire import due_queues, fire
from jorel.core.windows.model import PAGE_MEMBERS, KeyState, Member, QueueChanges

_STALE_ALLOWED = 1_000


class Sent(Struct, gc=False):
    at: int
    destination: Destination
    message: Message

    @property
    def topic(self) -> str:
        return self.destination.topic

    @property
    def route(self) -> str:
        return self.destination.route

    @property
    def time(self) -> datetime:
        return to_datetime(self.at)


class Simulator:
    transform: Transform  # how remote steps are called, which a pipeline that has any needs

    def __init__(self, pipeline: Pipeline, now: int, *, traces: bool = False) -> None:
        self.pipeline, self.now = pipeline, now
        self.trace: list[StepTrace] | None = [] if traces else None
        self.dead: list[DeadLetter] = []
        self.outcomes: Counter[Outcome] = Counter()
        self._receipts: dict[bytes, int] = {}
        self._keys: dict[bytes, KeyState] = {}
        self._idle_since: dict[bytes, int] = {}
        self._members: dict[tuple[bytes, int], list[Member]] = defaultdict(list)
        self._outbox: dict[int, tuple[Destination, Message]] = {}
        self._outbox_by_key: dict[bytes | None, set[int]] = defaultdict(set)
        # Both heaps may hold stale entries, which are skipped when they come up.
        self._dues: list[tuple[int, bytes, int]] = []
        self._wakes: list[tuple[int, bytes]] = []
        self._numbers = itertools.count()
        self._ticks = {schedule: schedule.after(now) for schedule in pipeline.schedules}

    def receive(self, inputs: Iterable[Message]) -> None:
        """One batch, at the present time."""
        batch = distinct_in_order(inputs)
        self._forget_the_old()
        for plan, part in self.pipeline.plans(batch, self._blank()):
            redelivered = self._repeated(message.position for message in part)
            first = first_claims(plan, redelivered)
            self.apply(plan.without(redelivered | losers(plan, first, self._repeated(first))))

    def pass_through(self, batch: list[Message]) -> list[Sent]:
        """Like `receive` and then running to now, for inputs that are in order and cannot be redeliveries."""
        self._forget_the_old()
        sent: list[Sent] = []
        for plan, _ in self.pipeline.plans(batch, self._blank()):
            if plan.dedup_ids:
                first = first_claims(plan, set())
                plan = plan.without(losers(plan, first, self._repeated(first)))
            states, queues = self._apply_to_keys(plan)
            at_once = self._take_due_now(plan)
            self._record(plan, states, queues)
            sent += self._run(self.now)
            sent += at_once
        return sent

    def flush_windows(self, position: bytes, route: str | None = None) -> list[Sent]:
        """Fires open windows, and then those that their outputs open."""
        sent: list[Sent] = []
        while unflushed := [
            (key, queue)
            for key, state in self._keys.items()
            for queue in state.queues
            if queue.flush < position and route in (None, queue.route)
        ]:
            for key, queue in unflushed:
                queue.flush = position
                look_again(queue, self.now)
                heapq.heappush(self._wakes, (self._keys[key].wake or self.now, key))
            sent += self._run(self.now)
        return sent

    def run_until(self, until: int | None = None) -> list[Sent]:
        """Moves the clock to `until`, or with schedules stopped to when nothing waits. Returns what goes out."""
        sent: list[Sent] = []
        while until is not None and (tick := self.next_tick) is not None and tick <= until:
            sent += self._run(tick - 1)
            self.now = max(self.now, tick)
            due = [schedule for schedule, at in self._ticks.items() if at is not None and at <= self.now]
            self._ticks |= {schedule: schedule.after(self.now) for schedule in due}
            self.receive(schedule.message(self.now) for schedule in due)
        return sent + self._run(until)

    @property
    def next_tick(self) -> int | None:
        return min((at for at in self._ticks.values() if at is not None), default=None)

    def _run(self, until: int | None) -> list[Sent]:
        sent: list[Sent] = []
        while (soonest := self.next_time) is not None and (until is None or soonest <= until):
            self.now = max(self.now, soonest)
            while self._wakes and self._wakes[0][0] <= self.now:
                self._fire()
            sent += self._dispatch()
        self.now = max(self.now, until or 0)
        return sent

    @property
    def next_time(self) -> int | None:
        while self._dues and self._dues[0][2] not in self._outbox:
            heapq.heappop(self._dues)
        while self._wakes and self._keys.get(self._wakes[0][1], KeyState()).wake != self._wakes[0][0]:
            heapq.heappop(self._wakes)
        return min((heap[0][0] for heap in (self._dues, self._wakes) if heap), default=None)

    def apply(self, plan: Plan) -> None:
        self._record(plan, *self._apply_to_keys(plan))

    def _blank(self) -> Plan:
        return Plan(self.now, trace=None if self.trace is None else [])

    def _apply_to_keys(self, plan: Plan) -> tuple[dict[bytes, KeyState], QueueChanges]:
        if not (self._keys or plan.arrivals or plan.controls):
            return {}, QueueChanges()  # there is no mark to obey, and nothing to make one
        states = _States(self._keys)
        changes = apply_to_keys(plan, states, self.pipeline.windows)
        numbers = [number for key in changes.marks for number in self._outbox_by_key.get(key, ())]
        waiting = [Waiting(self._outbox[number][0].route, self._outbox[number][1]) for number in numbers]
        outputs = apply_to_outputs(waiting, changes.marks, plan)
        for index in outputs.cancelled:
            self._take(numbers[index])
        for index, due in outputs.hastened.items():
            destination, message = self._outbox[numbers[index]]
            self._put(numbers[index], destination, replace(message, due=due))
        for letter in self.dead if changes.marks else ():
            if (key := letter.message.key) and key in changes.marks:
                letter.cancelled |= letter.message.position < changes.marks[key].cancelled
        return states.saved, changes.queues

    def _take_due_now(self, plan: Plan) -> list[Sent]:
        """Takes them out of the plan, since a trip through the outbox would cost more than most steps."""
        sent: list[Sent] = []
        now = self.now
        for destination, messages in plan.sends.items():
            if destination.topic.startswith(REMOTE):
                continue
            messages.sort(key=attrgetter("position"))
            due = [Sent(now, destination, message) for message in messages if message.due == now]
            messages[:] = [message for message in messages if message.due != now] if len(due) < len(messages) else []
            sent += due
        self.outcomes[Outcome.SENT] += len(sent)
        return sent

    def _fire(self) -> None:
        states = {}
        while self._wakes and self._wakes[0][0] <= self.now:
            if (state := self._keys.get(key := heapq.heappop(self._wakes)[1])) and due_queues(state, self.now):
                states[key] = state
        pages = {}
        for key, state in states.items():
            for queue in due_queues(state, self.now):
                if queue.stored:
                    self._members[key, queue.number].sort(key=attrgetter("rank"))
                    pages[key, queue.number] = self._members[key, queue.number][:PAGE_MEMBERS]
        plan = self._blank()
        self._record(plan, states, fire(states, pages, self.pipeline.windows, plan))
        if plan.arrivals:
            self.apply(Plan(self.now, arrivals=plan.arrivals))

    def _record(self, plan: Plan, states: dict[bytes, KeyState], queues: QueueChanges) -> None:
        for name, count in queues.consumed.items():
            del self._members[name][:count]
            if not self._members[name]:
                del self._members[name]
        for key, number, member in queues.added:
            self._members[key, number].append(member)
        for key, state in states.items():
            self._keys[key] = state
            self._idle_since.pop(key, None)
            if not (state.queues or state.cancelled or state.flushes or state.sent):
                del self._keys[key]
            elif not state.queues:
                self._idle_since[key] = self.now
            elif state.wake is not None:
                heapq.heappush(self._wakes, (state.wake, key))
        for destination, messages in plan.sends.items():
            for message in messages:
                self._put(next(self._numbers), destination, message)
        self.dead += plan.dead
        self.outcomes[Outcome.DEAD] += len(plan.dead)
        for (outcome, _), messages in plan.outcomes.items():
            self.outcomes[outcome] += len(messages)
        if self.trace is not None:
            self.trace += plan.trace or ()
        self._drop_stale()

    def _drop_stale(self) -> None:
        """Otherwise a timer that is set again and again would grow the heaps until its first time came."""
        if len(self._dues) > 2 * len(self._outbox) + _STALE_ALLOWED:
            self._dues = sorted(entry for entry in self._dues if entry[2] in self._outbox)
        if len(self._wakes) > 2 * len(self._keys) + _STALE_ALLOWED:
            self._wakes = sorted((wake, key) for key, state in self._keys.items() if (wake := state.wake) is not None)

    def _dispatch(self) -> Sequence[Sent]:
        sent = []
        while self._dues and self._dues[0][0] <= self.now:
            if (number := heapq.heappop(self._dues)[2]) in self._outbox:
                sent.append(Sent(self.now, *self._take(number)))
        if self.pipeline.remotes:
            sent = self._call_remotes(sent)
        self.outcomes[Outcome.SENT] += len(sent)
        return sent

    def _call_remotes(self, due: list[Sent]) -> list[Sent]:
        """Returns those that are outputs."""
        inputs = defaultdict(list)
        for each in due:
            if each.topic.startswith(REMOTE):
                inputs[each.topic].append(each.message)
        for destination, messages in inputs.items():
            plan = self._blank()
            answer_in_memory(self.pipeline.remotes[version_in(destination)], messages, self.transform, plan)
            self.apply(plan)
        return [each for each in due if each.topic not in inputs]

    def _put(self, number: int, destination: Destination, message: Message) -> None:
        self._outbox[number] = destination, message
        heapq.heappush(self._dues, (message.due, message.position, number))
        if message.key:
            self._outbox_by_key[message.key].add(number)

    def _take(self, number: int) -> tuple[Destination, Message]:
        destination, message = self._outbox.pop(number)
        if message.key:
            self._outbox_by_key[message.key].remove(number)
            if not self._outbox_by_key[message.key]:
                del self._outbox_by_key[message.key]
        return destination, message

    def _repeated(self, receipts: Iterable[bytes]) -> set[bytes]:
        offered = set(receipts)
        repeated = self._receipts.keys() & offered
        self._receipts.update(dict.fromkeys(offered - repeated, self.now))
        return repeated

    def _forget_the_old(self) -> None:
        cutoff = self.now - self.pipeline.dedup_window
        _expire(self._receipts, cutoff)
        for key in _expire(self._idle_since, cutoff):
            del self._keys[key]


def _expire(times: dict[bytes, int], cutoff: int) -> list[bytes]:
    """`times` is in order of time."""
    old = list(itertools.takewhile(lambda name: times[name] < cutoff, times))
    for name in old:
        del times[name]
    return old


class _States(KeyStates):
    def __init__(self, known: dict[bytes, KeyState]) -> None:
        self._known = known
        self.saved: dict[bytes, KeyState] = {}

    def __missing__(self, key: bytes) -> KeyState:
        return self.setdefault(key, self._known.get(key) or KeyState())

    def save(self, key: bytes, state: KeyState) -> None:
        self.saved[key] = state
