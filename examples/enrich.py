"""A step plugin: it adds each customer's record to their messages, with one lookup for a whole batch."""

import csv
from collections.abc import Set
from pathlib import Path

from pydantic import BaseModel

from jorel import Message, StepPlugin


class Enrich(StepPlugin):
    class Settings(BaseModel):
        table: Path  # a CSV file with a column `id`, beside this one
        id_field: str
        into: str

    def run(self, batch: list[Message]) -> list[Message]:
        bodies = [message.json() for message in batch]
        ids = [str(body[self.settings.id_field]) for body in bodies]
        records = self._look_up(set(ids))
        # An unknown id raises KeyError, which makes a dead letter of that message alone.
        return [
            message.with_json(body | {self.settings.into: records[each]})
            for message, body, each in zip(batch, bodies, ids, strict=True)
        ]

    def _look_up(self, ids: Set[str]) -> dict[str, dict[str, str]]:
        """A query of your own goes here. Give it a timeout."""
        with (Path(__file__).parent / self.settings.table).open(newline="") as file:
            return {row["id"]: row for row in csv.DictReader(file) if row["id"] in ids}
