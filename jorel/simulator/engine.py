"""A config's routes, steps and windows in the caller's own process: no database, Pub/Sub, threads or real clock."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from itertools import count, islice

from jorel.config import Config
from jorel.core.effects import DeadLetter
from jorel.core.envelope import Envelope, position
from jorel.core.message import Message
from jorel.core.pipeline import Pipeline
from jorel.core.steps.base import StepTrace
from jorel.core.times import from_datetime, to_datetime
from jorel.errors import JorelError
from jorel.simulator.remarks import Remark
from jorel.simulator.sent import Sent
from jorel.simulator.simulator import Simulator

# A message's id is its batch's number and then one of these, which is far cheaper than formatting each.
_ID_ENDINGS = [b"%03d" % number for number in range(1000)]


@dataclass(frozen=True, slots=True)
class Result:
    """What came of one call. The engine keeps none of it."""

    outputs: list[Sent]
    dead_letters: list[DeadLetter]
    steps: list[StepTrace]  # empty unless the engine traces
    remarks: list[Remark]  # the same


class Engine:
    """One pipeline's state, in memory. Its clock moves only when told to. Use it from one thread at a time."""

    def __init__(self, config: Config, *, start: datetime | None = None, trace: bool = False) -> None:
        self._simulator = Simulator(_for_caller(config.pipeline), _instant(start or datetime.now(UTC)), traces=trace)
        self._config, self._batches = config, count(1)

    @property
    def now(self) -> datetime:
        return to_datetime(self._simulator.now)

    @property
    def next_time(self) -> datetime | None:
        """When a message is next due, a window fires or a schedule ticks."""
        times = [each for each in (self._simulator.next_time, self._simulator.next_tick) if each is not None]
        return to_datetime(min(times)) if times else None

    def push(self, messages: Iterable[Message], subscription: str | None = None) -> Result:
        """Publishes the messages now, in this order. Only their data, attributes and ordering keys are read.

        They come from the named ingress subscription, or else from the first.
        """
        now, rest, path = self._simulator.now, iter(messages), self._config.subscription_named(subscription)
        outputs: list[Sent] = []
        while batch := list(islice(rest, len(_ID_ENDINGS))):
            prefix = self._next_position()[:-3]
            inputs = [
                Envelope(each.data, each.attributes, each.ordering_key, now, prefix + ending)
                for each, ending in zip(batch, _ID_ENDINGS, strict=False)
            ]
            for message in inputs:
                message.subscription = path
            self._simulator.accept(inputs)
            outputs += self._simulator.run_until(now)
        return self._result(outputs)

    def flush(self, route: str | None = None) -> Result:
        """Fires every open window, or those of one route."""
        names = [each.name for each in self._simulator.pipeline.routes]
        if route is not None and route not in names:
            raise JorelError(f"no route is named {route!r}: the routes are {', '.join(names)}")
        return self._result(self._simulator.flush_windows(self._next_position(), route))

    def advance(self, to: datetime | timedelta) -> Result:
        """Moves the clock to a time, or by a duration. It never goes back."""
        return self._result(self._simulator.run_until(_instant(self.now + to if isinstance(to, timedelta) else to)))

    def drain(self) -> Result:
        """Moves the clock until nothing waits for a time. Schedules and repeats do not tick meanwhile."""
        return self._result(self._simulator.run_until())

    def _next_position(self) -> bytes:
        return position(self._simulator.now, f"{next(self._batches):013}000")

    def _result(self, outputs: list[Sent]) -> Result:
        simulator = self._simulator
        result = Result(outputs, simulator.dead, simulator.trace or [], simulator.remarks)
        simulator.dead, simulator.remarks, simulator.trace = [], [], None if simulator.trace is None else []
        return result


def _for_caller(pipeline: Pipeline) -> Pipeline:
    """The caller delivers the outputs and gets the dead letters, so nothing is limited, expires or is copied."""
    *routing, default = (replace(route, expires_after=None, rate=None) for route in pipeline.routes)
    return replace(pipeline, routing=routing, default=default, dead_letter_topic=None)


def _instant(moment: datetime) -> int:
    if moment.utcoffset() is None:
        raise JorelError(f"{moment} has no time zone: give it one, as datetime.now(UTC) does")
    return from_datetime(moment)
