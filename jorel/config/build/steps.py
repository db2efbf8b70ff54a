"""From a route's settings to its steps. `aggregation` and `topic-name` become the same steps as any other."""

import json
from collections.abc import Callable, Sequence
from typing import Any

from jorel.config.schema.connectors import RemoteSpec
from jorel.config.schema.file import DefaultRoute
from jorel.config.schema.steps import StepSpec
from jorel.config.schema.values import resource_path
from jorel.config.schema.windows import Computed, WindowSpec
from jorel.core.destination import Destination, Feed, Sink, Topic
from jorel.core.envelope import digest
from jorel.core.steps.backoff import Backoff
from jorel.core.steps.base import Step
from jorel.core.steps.coding import DECODERS, ENCODERS, Recode
from jorel.core.steps.control import Fail, ForEach, Switch, Try
from jorel.core.steps.delay import Delay
from jorel.core.steps.deliver_between import DeliverBetween, Hours
from jorel.core.steps.edit import Delete, Filter, Set
from jorel.core.steps.plugin import PluginStep
from jorel.core.steps.remote import Endpoint, Remote
from jorel.core.steps.send import Send
from jorel.core.steps.split import Split
from jorel.core.steps.spread import Spread
from jorel.core.windows.count import Count
from jorel.core.windows.debounce import Debounce
from jorel.core.windows.fixed import Fixed
from jorel.core.windows.kind import Kind
from jorel.core.windows.numbers import Arithmetic, Counting
from jorel.core.windows.periodic import Periodic
from jorel.core.windows.plugin import PluginReducer
from jorel.core.windows.reducers import Collect, First, Last, Reducer
from jorel.core.windows.session import Session
from jorel.core.windows.step import WindowStep

# Given what is left of its own list of steps, all that a window's output still has to run.
Rest = Callable[[list[Step]], list[Step]]


class StepBuilder:
    def __init__(self, pipeline: str, project: str, route: str, version: bytes, rest_of_route: bytes) -> None:
        """`rest_of_route` is like `version`, but leaves out where remote steps are."""
        self.pipeline, self.project, self.route, self.version = pipeline, project, route, version
        self.windows: dict[bytes, WindowStep] = {}
        self.rest_of_route = rest_of_route
        self.remotes: dict[bytes, Remote] = {}
        self.destinations: dict[Destination, None] = {}
        self.may_block = False
        self.expands = False  # whether a step built so far does, which covers all those after a window

    def route_steps(self, spec: DefaultRoute) -> list[Step]:
        self._rate_limit_by, self.may_block = spec.rate_limit_by, bool(spec.rate_limit_by)
        last: list[Step] = (
            [self._labelled(self._send(self._topics(spec.topic_name)), "topic-name")] if spec.topic_name else []
        )
        if spec.aggregation != "no":
            kind = Debounce(spec.aggregation, spec.max_wait, spec.max_count, spec.max_bytes, bool(spec.until))
            reducer = {"last": Last(), "all": Collect(spec.format)}.get(spec.aggregation, First())
            window = self._add_window(
                kind, reducer, last, (spec.aggregation, spec.format), keyless_goes_alone=True, until=spec.until
            )
            last = [self._labelled(window, "aggregation")]
        return self._list(spec.steps, "", lambda rest: rest + last) + last

    def _list(self, specs: Sequence[StepSpec], within: str, outer: Rest) -> list[Step]:
        """Built from the last step back, since a window must know what follows it."""
        steps: list[Step] = []
        for number, spec in reversed(list(enumerate(specs, 1))):
            path = f"{within}{number}"
            step = self._step(spec, f"{path}.", _before(steps, outer))
            steps = [self._labelled(step, f"step {path} ({spec.chosen})"), *steps]
        return steps

    def _step(self, spec: StepSpec, within: str, rest: Rest) -> Step:
        self.expands |= bool(spec.split or spec.for_each or spec.decode == "gzip")
        self.may_block |= not (spec.send or spec.remote or spec.window)
        if spec.send and spec.send.sink:
            return self._send([Sink(spec.send.sink)])
        if spec.send:
            fed = spec.send.pipeline
            return self._send([Feed(fed)] if fed else self._topics(spec.send.topic or []))
        if spec.filter:
            return Filter(spec.filter)
        if spec.set:
            return Set(list(spec.set.items()), self.pipeline)
        if spec.delete:
            return Delete(spec.delete)
        if spec.split:
            return Split(spec.split)
        if spec.encode or spec.decode:
            return Recode(ENCODERS[spec.encode] if spec.encode else DECODERS[str(spec.decode)])
        if spec.delay:
            return Delay(spec.delay)
        if hours := spec.deliver_between:
            return DeliverBetween(Hours(hours.from_, hours.to, hours.days), hours.timezone_from or hours.timezone)
        if spec.spread:
            return Spread(spec.spread)
        if spec.backoff:
            return Backoff(spec.backoff.first, spec.backoff.max, spec.backoff.attempts)
        if spec.switch:
            cases = enumerate(spec.switch, 1)
            return Switch([(case.when, self._list(case.steps, f"{within}{number}.", rest)) for number, case in cases])
        if spec.try_:
            catch = self._list(spec.try_.catch, f"{within}catch.", rest)
            guarded = self._list(spec.try_.steps, within, lambda left: rest([self._labelled(Try(left, catch), "try")]))
            return Try(guarded, catch)
        if spec.for_each:
            return ForEach(spec.for_each.in_, self._list(spec.for_each.steps, within, rest))
        if spec.window:
            return self._window(spec.window, rest([]))
        if spec.remote:
            return self._remote(spec.remote, rest)
        if spec.plugin:
            return PluginStep(spec.plugin.instance)
        return Fail(str(spec.fail))

    def _topics(self, names: list[str]) -> list[Destination]:
        return list(dict.fromkeys(Topic(resource_path(self.project, "topic", name)) for name in names))

    def _send(self, destinations: list[Destination]) -> Send:
        self.destinations = dict.fromkeys(destinations) | self.destinations
        return Send(destinations, self._rate_limit_by)

    def _remote(self, spec: RemoteSpec, rest: Rest) -> Remote:
        number = len(self.remotes)
        version, endpoint = (
            self.version + number.to_bytes(2),
            Endpoint(spec.address, spec.timeout, spec.tls, spec.batch_size),
        )
        self.remotes[version] = Remote(f"{self.route}@{number}", version, self.rest_of_route, endpoint, rest)
        return self.remotes[version]

    def _window(self, spec: WindowSpec, then: list[Step]) -> WindowStep:
        reducer = self._reducer(spec)
        self.may_block |= bool(spec.key or spec.time or isinstance(spec.reducer, Computed))
        computed = (
            json.dumps(spec.source["reducer"], sort_keys=True) if isinstance(spec.reducer, Computed) else spec.reducer
        )
        grouping = (
            spec.type,
            spec.size,
            spec.key and spec.key.source,
            spec.time and spec.time.source,
            computed,
            spec.format,
            *([str(spec.timezone)] if spec.timezone else []),  # stored windows without one have a hash without it
        )
        keeps = spec.on_trigger == "keep" or (spec.on_trigger is None and reducer.owns_reset)
        every, periodically = spec.trigger_every, spec.trigger_periodically
        return self._add_window(
            _kind(spec),
            reducer,
            then,
            grouping,
            key=spec.key,
            every=every,
            periodically=periodically,
            keeps=keeps,
            until=spec.until,
        )

    def _add_window(
        self, kind: Kind, reducer: Reducer, then: list[Step], grouping: object, **options: Any
    ) -> WindowStep:
        number = len(self.windows)
        name, version = f"{self.route}#{number}", self.version + number.to_bytes(2)
        window = WindowStep(
            self.pipeline, name, version, digest(name, repr(grouping))[:8], kind, reducer, then, **options
        )
        window.expands = self.expands
        self.windows[version] = window
        return window

    def _reducer(self, spec: WindowSpec) -> Reducer:
        if not isinstance(computed := spec.reducer, Computed):
            return {"collect": Collect(spec.format), "first": First(), "last": Last(), "count": Counting()}[computed]
        if computed.plugin:
            return PluginReducer(computed.plugin.instance)
        return Arithmetic(computed.chosen, getattr(computed, computed.chosen))  # type: ignore[arg-type]

    def _labelled(self, step: Step, label: str) -> Step:
        step.route, step.label = self.route, label
        return step


def _before(following: list[Step], outer: Rest) -> Rest:
    return lambda left: outer(left + following)


def _kind(spec: WindowSpec) -> Kind:
    size = spec.size or 0
    match spec.type:
        case "global":
            return Kind()
        case "count":
            return Count(size)
        case "periodic":
            return Periodic(size, spec.timezone)
        case "fixed":
            return Fixed(size, spec.time, spec.allowed_lateness or 0, spec.timezone)
        case "session":
            return Session(size)
        case "debounce":
            limits = spec.max_wait, spec.max_count, spec.max_bytes, bool(spec.until)
            return Debounce(
                "last" if spec.reducer == "last" else "first" if spec.reducer == "first" else "all", *limits
            )
