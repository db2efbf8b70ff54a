"""A pipeline in memory, on a virtual clock. It applies the same plans that the store applies to Postgres."""

import heapq
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from jorel.core.duplicates import distinct_in_order, first_claims, losers
from jorel.core.keys import KeyStates, Waiting, apply_to_keys
from jorel.core.message import Message
from jorel.core.pipeline import Pipeline
from jorel.core.plan import DeadLetter, Destination, Outcome, Plan
from jorel.core.windows.fire import due_queues, fire
from jorel.core.windows.model import PAGE_MEMBERS, KeyState, Member, QueueChanges


class Sent(Struct):
    at: int
    destination: Destination
    message: Message


class Simulator:
    def __init__(self, pipeline: Pipeline, now: int) -> None:
        self.pipeline, self.now = pipeline, now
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

    def receive(self, inputs: Iterable[Message]) -> None:
        """One batch, at the present time."""
        batch = distinct_in_order(inputs)
        self._forget_the_old()
        for plan, part in self.pipeline.plans(batch, Plan(self.now)):
            redelivered = self._repeated(message.position for message in part)
            first = first_claims(plan, redelivered)
            self.apply(plan.without(redelivered | losers(plan, first, self._repeated(first))))

    def run_until(self, until: int | None = None) -> list[Sent]:
        """Moves the clock to `until`, or to when nothing waits any more. Returns what goes out on the way."""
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

    @property
    def keys_with_windows(self) -> list[bytes]:
        return [key for key, state in self._keys.items() if state.queues]

    def apply(self, plan: Plan) -> None:
        states = _States(self._keys)
        controlled = {message.key for _, message in plan.controls}
        numbers = [number for key in controlled for number in self._outbox_by_key.get(key, ())]
        waiting = [Waiting(self._outbox[number][0].route, self._outbox[number][1]) for number in numbers]
        changes = apply_to_keys(plan, states, waiting, self.pipeline.windows)
        for index in changes.cancelled:
            self._take(numbers[index])
        for index, due in changes.hastened.items():
            destination, message = self._outbox[numbers[index]]
            self._put(numbers[index], destination, replace(message, due=due))
        for letter in self.dead if controlled else ():
            if (key := letter.message.key) and key in controlled:
                letter.cancelled |= letter.message.position < states[key].cancelled
        self._record(plan, states.saved, changes.queues)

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
        plan = Plan(self.now)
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
            if not state.queues:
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

    def _dispatch(self) -> Sequence[Sent]:
        sent = []
        while self._dues and self._dues[0][0] <= self.now:
            if (number := heapq.heappop(self._dues)[2]) in self._outbox:
                sent.append(Sent(self.now, *self._take(number)))
        self.outcomes[Outcome.SENT] += len(sent)
        return sent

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
