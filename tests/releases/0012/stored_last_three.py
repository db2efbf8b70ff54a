"""A reducer plugin: for each message, it emits the key's latest few bodies."""

from typing import Any

from pydantic import BaseModel, PositiveInt

from jorel import Message, ReducerPlugin


class Sliding(ReducerPlugin):
    class Settings(BaseModel):
        length: PositiveInt = 3

    def initial(self) -> list[Any]:
        return []

    def emit_and_reduce(self, message: Message, state: list[Any]) -> tuple[list[Any], list[Any]]:
        latest = [*state, message.json()][-self.settings.length :]
        return [latest], latest
