"""Plugins for tests, named in configs as tests.support.plugins:Name."""

import time
from pathlib import Path

from pydantic import BaseModel

from jorel import ReducerPlugin, StepPlugin


class Divide(StepPlugin):
    """Divides a number by each body."""

    class Settings(BaseModel):
        whole_number: int = 12

    def run(self, batch):
        return [message.with_json(self.settings.whole_number // message.json()) for message in batch]


class Unruly(StepPlugin):
    """Misbehaves as its body says."""

    def run(self, batch):
        for message in batch:
            match message.json():
                case "exit":
                    raise SystemExit(1)
                case "text":
                    yield message.with_data("text")
                case "number":
                    yield message.with_attributes({"n": 1})
                case "stranger":
                    yield type(message)(b"1")
                case "meddle":
                    message.attributes["meddled"] = "yes"
                case _:
                    yield message


class Gate(StepPlugin):
    """Creates the file `entered` in its folder, and blocks until `open` is there."""

    class Settings(BaseModel):
        folder: Path

    def run(self, batch):
        (self.settings.folder / "entered").touch()
        give_up = time.monotonic() + 60
        while not (self.settings.folder / "open").exists() and time.monotonic() < give_up:
            time.sleep(0.02)
        return batch


class Product(ReducerPlugin):
    def initial(self):
        return 1

    def reduce(self, message, state):
        return state * int(message.data)


class Halving(Product):
    """Keeps half of its state after each trigger, and cannot emit 13."""

    def on_trigger(self, state, trigger):
        if state == 13:
            raise ValueError("unlucky")
        return [{trigger: state}], state // 2


class Idle(ReducerPlugin):
    pass
