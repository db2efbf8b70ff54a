"""A pipeline in memory, on a virtual clock. It commits the same effects as the store does, by the same rules."""

import heapq
import itertools
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from operator import attrgetter

from jorel.core import controls, dead_letters, outputs
from jorel.core.commit import resolve
from jorel.core.destination import PublishFailed, RemoteStep
from jorel.core.effects import DeadLetter, Effects, Outcome
from jorel.core.envelope import Envelope
from jorel.core.key_state import PAGE_MEMBERS, REPEATS, Arrival, KeyState, KeyStates, Member, QueueName
from jorel.core.pipeline import Pipeline
from jorel.core.receipts import Receipts, Row
from jorel.core.routing import distinct_in_order, route_batch
from jorel.core.steps.base import StepContext, StepTrace
from jorel.core.steps.remote import Remote
from jorel.core.windows.fire import fire
from jorel.simulator import remarks
from jorel.simulator.outbox import STALE_ALLOWED, Outbox
from jorel.simulator.sent import Sent
from jorel.simulator.throttle import Throttle


class Simulator:
    def __init__(self, pipeline: Pipeline, now: int, *, traces: bool = False) -> None:
        self.pipeline, self.now = pipeline, now
        self.trace: list[StepTrace] | None = [] if traces else None
        self.remarks: list[remarks.Remark] = []  # only with a trace
        self.dead: list[DeadLetter] = []
        self.outcomes: Counter[Outcome] = Counter()
        self._outbox = Outbox(Throttle(pipeline))
        self._keys: dict[bytes, KeyState] = {}
        self._members: dict[QueueName, list[Member]] = defaultdict(list)
        self._receipts: dict[int, deque[Row]] = defaultdict(deque)  # by period
        self._filed: deque[tuple[int, int]] = deque()  # the time and period of each row, oldest first
        # When each was last used, oldest first.
        self._idle_keys: dict[bytes, int] = {}
        self._dedup_ids: dict[bytes, int] = {}
        self._wakes: list[tuple[int, bytes]] = []  # a heap, whose stale entries are skipped when they come up
        self._ticks = {schedule: schedule.after(now) for schedule in pipeline.schedules}
        self._stopped_repeats: list[Arrival] | None = None
        self._expiries = {route.name: route.expires_after for route in pipeline.routes if route.expires_after}

    def receive(self, inputs: Iterable[Envelope], drift: int = 0) -> None:
        """One batch, at the present time, in any order and with any redeliveries."""
        self._forget_the_old()
        receipts = Receipts(batch := distinct_in_order(inputs), drift)
        periods = {period for period, *_ in receipts.to_read()}
        redelivered = receipts.repeats([row for period in periods for row in self._receipts.get(period, ())])
        for row in receipts.to_file(redelivered):
            self._receipts[row.period].append(row)
            self._filed.append((self.now, row.period))
        self.accept(batch, redelivered)

    def accept(self, batch: list[Envelope], redelivered: frozenset[bytes] | set[bytes] = frozenset()) -> None:
        """The same for a batch that is in order, and whose redeliveries are known."""
        self._forget_the_old()
        for routed in route_batch(self.pipeline, batch, self._context()):
            claims = routed.dedup_claims(redelivered).keys()
            taken = claims & self._dedup_ids.keys()
            self._dedup_ids.update(dict.fromkeys(claims - taken, self.now))
            effects = routed.fresh_effects(redelivered, taken)
            if self.trace is not None:
                self.remarks += remarks.on_arrival(self.pipeline, effects)
            self.commit(effects)

    def commit(self, given: Effects, states: _States | None = None) -> None:
        """The steps are those of `core/commit.py`. Here every key is at hand, so nothing is handed over."""
        states = _States(self._keys) if states is None else states
        if self._stopped_repeats is not None:
            self._stopped_repeats += [each for each in given.arrivals if each.member.version.startswith(REPEATS)]
            given.arrivals = [each for each in given.arrivals if not each.member.version.startswith(REPEATS)]
        effects = resolve(given, states, self.pipeline.windows, self.pipeline.dead_letter_topic, self.now)
        if marks := controls.marks_alone(effects.marks):
            self._outbox.revise(controls.make_stored_obey(self._outbox.waiting(marks), marks, effects), self.now)
            for letter in self.dead:
                if (key := letter.envelope.key) in marks:
                    letter.cancelled |= marks[key].cancels(letter.envelope)
        if series := set(outputs.series_named(effects)):
            self._outbox.revise(outputs.supersede(effects, self._outbox.waiting(series), self.now), self.now)
        self._store_keys(states)
        self._outbox.add(effects, self.now)
        self.dead += effects.dead
        if self.trace is not None:
            self.remarks += remarks.on_commit(effects)
        for (outcome, _, _), counted in effects.outcomes.items():
            self.outcomes[outcome] += len(counted)

    def flush_windows(self, position: bytes, route: str | None = None) -> list[Sent]:
        """Fires open windows, and then those that their outputs open."""
        sent: list[Sent] = []
        while True:
            states = _States(self._keys)
            for key, state in self._keys.items():
                if controls.flush_windows(state, route, position, self.now):
                    states.save(key, state)
            if not states.saved:
                return sent
            self.commit(Effects(), states)
            sent += self._run(self.now)

    @contextmanager
    def ticks_stopped(self) -> Iterator[None]:
        """Sets schedules and repeats aside, so that what waits can come to an end."""
        ticks, self._ticks, self._stopped_repeats = self._ticks, {}, []
        states = _States(self._keys)
        for key, state in self._keys.items():
            for queue in [queue for queue in state.queues if queue.grouping == REPEATS]:
                members = queue.members or self._members.pop((key, queue.number))
                self._stopped_repeats += [Arrival(key, 0, member) for member in members]
                state.queues.remove(queue)
                states.save(key, state)
        self._store_keys(states)
        try:
            yield
        finally:
            self._ticks, repeats, self._stopped_repeats = ticks, self._stopped_repeats, None
            self.commit(Effects(arrivals=repeats))

    def run_until(self, until: int | None = None) -> list[Sent]:
        """Moves the clock to `until`, or with ticks stopped to when nothing waits. Returns what goes out."""
        if until is None:
            sent = self._run(self.now)
            with self.ticks_stopped():
                return sent + self._run(None)
        sent = []
        while (tick := self.next_tick) is not None and tick <= until:
            sent += self._run(tick - 1)
            self.now = max(self.now, tick)
            due = [schedule for schedule, at in self._ticks.items() if at is not None and at <= self.now]
            self._ticks |= {schedule: schedule.after(self.now) for schedule in due}
            self.receive(schedule.message(self.now) for schedule in due)
        return sent + self._run(until)

    @property
    def next_tick(self) -> int | None:
        return min((at for at in self._ticks.values() if at is not None), default=None)

    @property
    def next_time(self) -> int | None:
        while self._wakes and self._keys.get(self._wakes[0][1], KeyState()).wake != self._wakes[0][0]:
            heapq.heappop(self._wakes)
        times = [self._outbox.next_due, self._wakes[0][0] if self._wakes else None]
        return min((at for at in times if at is not None), default=None)

    def _context(self) -> StepContext:
        return StepContext(self.now, trace=self.trace)

    def _run(self, until: int | None) -> list[Sent]:
        sent: list[Sent] = []
        while (soonest := self.next_time) is not None and (until is None or soonest <= until):
            self.now = max(self.now, soonest)
            while self._wakes and self._wakes[0][0] <= self.now:
                self._fire()
            sent += self._dispatch()
        self.now = max(self.now, until or 0)
        return sent

    def _fire(self) -> None:
        due = {}
        while self._wakes and self._wakes[0][0] <= self.now:
            key = heapq.heappop(self._wakes)[1]
            if (state := self._keys.get(key)) and (queues := state.due_queues(self.now)):
                due[key] = queues
        pages = {}
        for key, queues in due.items():
            for queue in queues:
                if queue.stored:
                    self._members[key, queue.number].sort(key=attrgetter("rank"))
                    pages[key, queue.number] = self._members[key, queue.number][:PAGE_MEMBERS]
        states, context = _States(self._keys), self._context()
        fire(due, states, pages, self.pipeline.windows, context, self.now)
        self.commit(context.effects, states)

    def _store_keys(self, states: _States) -> None:
        for name, count in states.members_consumed.items():
            del self._members[name][:count]
            if not self._members[name]:
                del self._members[name]
        for name, member in states.members_to_store:
            self._members[name].append(member)
        for key, state in states.saved.items():
            self._keys[key] = state
            self._idle_keys.pop(key, None)
            if not (state.queues or state.cancelled or state.flushes or state.sent):
                del self._keys[key]
            elif not state.queues:
                self._idle_keys[key] = self.now
            elif (wake := state.wake) is not None:
                heapq.heappush(self._wakes, (wake, key))
        if len(self._wakes) > 2 * len(self._keys) + STALE_ALLOWED:
            self._wakes = sorted((wake, key) for key, state in self._keys.items() if (wake := state.wake) is not None)

    def _dispatch(self) -> list[Sent]:
        due = self._outbox.take_due(
            self.now, lambda row: isinstance(row.destination, RemoteStep) or self._has_expired(row)
        )
        if self._expiries or self.pipeline.remotes:
            due = self._only_outputs(due)
        self.outcomes[Outcome.SENT] += len(due)
        return due

    def _only_outputs(self, due: list[Sent]) -> list[Sent]:
        """Those that go out. The others have expired, or go through their remote step."""
        sent, context, calls = [], self._context(), defaultdict(list)
        for each in due:
            if isinstance(each.destination, RemoteStep):
                calls[each.destination.version].append(each.envelope)
            elif self._has_expired(each):
                context.effects.dead.append(dead_letters.expired(each.envelope, each.route, each.destination))
            else:
                sent.append(each)
        for version, messages in calls.items():
            _call(self.pipeline.remotes[version], messages, context)
        self.commit(context.effects)
        return sent

    def _has_expired(self, row: Sent) -> bool:
        return dead_letters.has_expired(row.envelope.due, row.destination, self._expiries.get(row.route), self.now)

    def _forget_the_old(self) -> None:
        cutoff = self.now - self.pipeline.dedup_window
        _expire(self._dedup_ids, cutoff)
        while self._filed and self._filed[0][0] < cutoff:
            (rows := self._receipts[period := self._filed.popleft()[1]]).popleft()
            if not rows:
                del self._receipts[period]
        for key in _expire(self._idle_keys, cutoff):
            del self._keys[key]


def _call(step: Remote, stored: list[Envelope], context: StepContext) -> None:
    """A virtual clock cannot wait for a server, so what the service would keep waiting is a dead letter here."""
    from jorel.connectors.remote import transform  # gRPC is loaded only for a remote step

    size = step.endpoint.batch_size
    for start in range(0, len(stored), size):
        batch = stored[start : start + size]
        try:
            answers = transform(step.endpoint, batch, [f"{m.message_id}-{start + n}" for n, m in enumerate(batch)])
        except PublishFailed as failure:
            reason = f"its server must be running, since it is really called: {failure}"
            return context.effects.dead.extend(step.given_up(each, reason) for each in stored[start:])
        step.resume(list(zip(batch, answers, strict=True)), context)
    return None


def _expire(times: dict[bytes, int], cutoff: int) -> list[bytes]:
    """`times` is in order of time."""
    old = list(itertools.takewhile(lambda name: times[name] < cutoff, times))
    for name in old:
        del times[name]
    return old


class _States(KeyStates):
    def __init__(self, known: dict[bytes, KeyState]) -> None:
        super().__init__()
        self._known = known
        self.saved: dict[bytes, KeyState] = {}

    def __missing__(self, key: bytes) -> KeyState:
        return self.setdefault(key, self._known.get(key) or KeyState())

    def save(self, key: bytes, state: KeyState) -> None:
        self.saved[key] = state
