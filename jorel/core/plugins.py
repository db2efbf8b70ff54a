"""What a Python plugin subclasses. Its methods may be called from several threads, and twice for one message."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any, ClassVar

from pydantic import BaseModel

from jorel.core.message import Message


class Plugin:
    version: ClassVar[int] = 0  # raise it, and add a migrator, when the form of the settings or the state changes

    class Settings(BaseModel):
        """A plugin that has settings replaces this with a model of its own."""

    def __init__(self, settings: Any) -> None:
        self.settings = settings


class StepPlugin(Plugin):
    def run(self, batch: list[Message]) -> Iterable[Message]:
        """Returns the messages that go on: those given, or ones made from them with their `with_` methods.

        If it raises, the batch is cut up and tried again, until only the messages at fault fail.
        """
        raise NotImplementedError


class ReducerPlugin(Plugin):
    """Define `reduce` or `emit_and_reduce`.

    State is plain data: None, booleans, numbers, text, bytes, lists and dicts. An output is a Message, bytes for a
    body, or any other value for a JSON body.
    """

    def initial(self) -> Any:
        return None

    def reduce(self, message: Message, state: Any) -> Any:
        raise NotImplementedError

    def emit_and_reduce(self, message: Message, state: Any) -> tuple[Iterable[Any], Any]:
        raise NotImplementedError

    def on_trigger(self, state: Any, trigger: str) -> tuple[Iterable[Any], Any]:
        """Returns the outputs, and the state to go on with. By default, only `reduce` emits its state."""
        return [] if defines(self, "emit_and_reduce") else [state], state


class SourcePlugin(Plugin):
    async def read(self, store: Callable[[Iterable[Message]], Awaitable[None]]) -> None:
        """Runs on every replica, in its event loop. `await store(messages)` returns once they are committed.

        If it raises, it is called again. It is cancelled when the pipeline stops.
        """
        raise NotImplementedError


class SinkPlugin(Plugin):
    batch_size: int = 1  # a call that fails is repeated whole
    concurrency: int = 1  # calls at once, on each replica
    timeout: float = 30  # seconds

    async def publish(self, messages: list[Message]) -> None:
        """Returns once all have landed. `jorel.Refused` blames a message of the batch. Other errors are retried."""
        raise NotImplementedError

    async def aclose(self) -> None:
        """The replica is stopping."""


def defines(plugin: ReducerPlugin, method: str) -> bool:
    return getattr(type(plugin), method) is not getattr(ReducerPlugin, method)
