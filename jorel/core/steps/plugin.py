"""Calling a plugin, and checking what it returns."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from msgspec.structs import replace

from jorel.core.limits import flaw
from jorel.core.message import Message
from jorel.core.plan import Outcome, Plan
from jorel.core.plugins import Plugin, StepPlugin
from jorel.core.steps.base import Step, StepFailed, spend


@dataclass
class PluginStep(Step):
    plugin: StepPlugin

    def run(self, batch: list[Message], plan: Plan) -> list[Message]:
        with blamed_on(self.plugin):
            passed = [checked(message) for message in self.plugin.run([own_copy(message) for message in batch])]
        positions = {message.position for message in passed}
        if not positions <= {message.position for message in batch}:
            raise StepFailed("a step must return the messages that it is given, or ones made with their with_ methods")
        plan.outcomes[Outcome.FILTERED, self.route] += [each for each in batch if each.position not in positions]
        spend(plan, sum(len(each.data) for each in passed) - sum(len(each.data) for each in batch))
        return passed


@contextmanager
def blamed_on(plugin: Plugin) -> Iterator[None]:
    try:
        yield
    except StepFailed:
        raise
    except (Exception, SystemExit) as error:
        raise StepFailed(f"{type(plugin).__name__} raised {type(error).__name__}: {error}") from None


def own_copy(message: Message) -> Message:
    """Routes share a message, so a plugin that changes one in place must not be given the original."""
    return replace(message, attributes=dict(message.attributes))


def checked(message: object) -> Message:
    if not isinstance(message, Message) or type(message.data) is not bytes:
        raise StepFailed(f"a plugin must return Messages whose data is bytes, not {type(message).__name__}")
    if not all(type(text) is str for text in (*message.attributes, *message.attributes.values(), message.ordering_key)):
        raise StepFailed("a plugin must give attributes and ordering keys as text")
    if reason := flaw(replace(message, data=b"")):
        raise StepFailed(f"Pub/Sub would refuse the output: {reason}")
    return message
