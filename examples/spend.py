"""A reducer plugin at version 2, with the migrators that bring versions 0 and 1 along.

Version 0 kept a total in dollars, and had the setting `unit`.
Version 1 renamed that to `currency`, and kept cents.
Version 2 also counts the payments.
"""

from typing import Any

from pydantic import BaseModel

from jorel import Message, ReducerPlugin, migrates_settings, migrates_state


class Spend(ReducerPlugin):
    version = 2

    class Settings(BaseModel):
        currency: str

    @migrates_settings(to=1)
    def rename_unit(settings: Any) -> Any:
        return {"currency": settings["unit"]}

    @migrates_state(to=2)
    def count_payments(cents: Any) -> Any:
        return {"cents": cents, "payments": 0}

    @migrates_state(to=1)
    def keep_cents(dollars: Any) -> Any:
        return round(dollars * 100)

    def initial(self) -> dict[str, int]:
        return {"cents": 0, "payments": 0}

    def emit_and_reduce(self, message: Message, state: dict[str, int]) -> tuple[list[Any], dict[str, int]]:
        state = {"cents": state["cents"] + round(message.json() * 100), "payments": state["payments"] + 1}
        return [{**state, "currency": self.settings.currency}], state
