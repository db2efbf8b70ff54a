"""A file's pipelines on one virtual clock, each reading what the others send it."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import count

from msgspec import structs

from jorel.config import Config
from jorel.core.destination import Destination, Feed, Topic
from jorel.core.envelope import Envelope, published
from jorel.core.feed import as_input
from jorel.core.message import OUTPUT_ID
from jorel.simulator.sent import Sent
from jorel.simulator.simulator import Simulator


class Network:
    """Only the given pipeline's schedules tick, so that the others do nothing but answer it."""

    def __init__(self, config: Config, now: int, *, ticks: bool = True) -> None:
        self.now, self._configs = now, config.all
        self.simulators = {
            name: Simulator(each.pipeline if ticks and each is config else replace(each.pipeline, schedules=()), now)
            for name, each in config.all.items()
        }
        self.sent: list[tuple[str, Sent]] = []  # each after the name of its pipeline
        self._ids = count(1)

    def readers(self, sender: str, destination: Destination) -> Iterator[tuple[str, str]]:
        """The pipelines that get it, each with its subscription. A topic that would make a loop is not read."""
        for name, subscription in self._readers(destination):
            if isinstance(destination, Feed) or (name != sender and sender not in self.downstream([name])):
                yield name, subscription

    def downstream(self, names: Iterable[str]) -> set[str]:
        """These pipelines, and all that their outputs can reach."""
        found = list(names)
        for name in found:
            sends = (each for route in self._configs[name].pipeline.routes for each in route.destinations)
            found += {reader for each in sends for reader, _ in self._readers(each)}.difference(found)
        return set(found)

    def receive(self, pipeline: str, inputs: list[Envelope]) -> None:
        """They were published together, and arrive before anything goes out at that instant."""
        self.run_until(inputs[0].publish_time - 1)
        self.now = self.simulators[pipeline].now = inputs[0].publish_time
        self.simulators[pipeline].receive(inputs)

    def run_until(self, until: int | None) -> None:
        while times := [at for each in self.simulators.values() for at in (each.next_time, each.next_tick) if at]:
            if until is not None and min(times) > until:
                break
            self.now = max(self.now, min(times))
            sent = [(name, output) for name, each in self.simulators.items() for output in each.run_until(self.now)]
            self.sent += sent
            for name, output in sent:
                self._pass_on(name, output)
        self.now = max(self.now, until or 0)

    def finish(self) -> None:
        """Runs with schedules and repeats stopped, until nothing waits."""
        self.run_until(self.now)
        with ExitStack() as stopped:
            for simulator in self.simulators.values():
                stopped.enter_context(simulator.ticks_stopped())
            self.run_until(None)

    def _readers(self, destination: Destination) -> list[tuple[str, str]]:
        if isinstance(destination, Feed):
            return [(destination.pipeline, "")] * (destination.pipeline in self._configs)
        inputs = ((name, *each) for name, config in self._configs.items() for each in config.inputs.items())
        return [(name, subscription) for name, subscription, topic in inputs if Topic(topic) == destination]

    def _pass_on(self, sender: str, output: Sent) -> None:
        for name, subscription in self.readers(sender, output.destination):
            message_id = f"{next(self._ids):09}"
            if subscription:
                message = published(output.message, self.now, message_id, subscription)
            else:
                attributes = output.envelope.attributes | {OUTPUT_ID: message_id}
                message = as_input(structs.replace(output.envelope, attributes=attributes))
            self.simulators[name].receive([message])
