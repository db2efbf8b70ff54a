"""Calling a plugin, and checking what it returns."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from msgspec.structs import astuple, replace

from jorel.core.effects import Outcome
from jorel.core.envelope import Envelope
from jorel.core.failure import StepFailed
from jorel.core.limits import flaw
from jorel.core.message import Message
from jorel.core.plugins import Plugin, StepPlugin
from jorel.core.steps.base import Step, StepContext


class _Given(Message):
    """A message that knows its envelope, as does every copy that its `with_` methods make."""

    envelope: Envelope | None = None


@dataclass
class PluginStep(Step):
    plugin: StepPlugin

    def run(self, batch: list[Envelope], context: StepContext) -> list[Envelope]:
        given: list[Message] = [_Given(*astuple(each.opened()), envelope=each) for each in batch]  # type: ignore[misc]
        with blamed_on(self.plugin):
            returned = [checked(message) for message in self.plugin.run(given)]
        own, passed = set(map(id, batch)), []
        for message in returned:
            if not (isinstance(message, _Given) and message.envelope and id(message.envelope) in own):
                raise StepFailed(
                    "a step must return the messages that it is given, or ones made with their with_ methods"
                )
            passed.append(with_content(message.envelope, message))
        positions = {message.position for message in passed}
        context.effects.note(Outcome.FILTERED, self.route, [each for each in batch if each.position not in positions])
        context.spend(sum(len(each.data) for each in passed) - sum(len(each.data) for each in batch))
        return passed


@contextmanager
def blamed_on(plugin: Plugin) -> Iterator[None]:
    try:
        yield
    except StepFailed:
        raise
    except (Exception, SystemExit) as error:
        raise StepFailed(f"{type(plugin).__name__} raised {type(error).__name__}: {error}") from None


def with_content(envelope: Envelope, message: Message) -> Envelope:
    return replace(envelope, data=message.data, attributes=message.attributes, ordering_key=message.ordering_key)


def checked(message: object) -> Message:
    if not isinstance(message, Message) or type(message.data) is not bytes:
        kind = "Message" if isinstance(message, Message) else type(message).__name__
        raise StepFailed(f"a plugin must return Messages whose data is bytes, not {kind}")
    if not all(type(text) is str for text in (*message.attributes, *message.attributes.values(), message.ordering_key)):
        raise StepFailed("a plugin must give attributes and ordering keys as text")
    if reason := flaw(replace(message, data=b"")):
        raise StepFailed(f"Pub/Sub would refuse the output: {reason}")
    return message
