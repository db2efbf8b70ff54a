"""Delayed, routed and debounced messages for Google Pub/Sub."""

from importlib import import_module
from typing import TYPE_CHECKING

from jorel.errors import JorelError

__all__ = [
    "Config",
    "DeadLetter",
    "Engine",
    "JorelError",
    "Message",
    "ReducerPlugin",
    "Refused",
    "Result",
    "Sent",
    "SinkPlugin",
    "SourcePlugin",
    "StepPlugin",
    "load_config",
    "migrates_settings",
    "migrates_state",
    "parse_config",
]

# Each name is imported when it is first used, so that `jorel --help` is quick.
_HOMES = {
    "Config": "jorel.config",
    "load_config": "jorel.config",
    "parse_config": "jorel.config",
    "DeadLetter": "jorel.core.effects",
    "Engine": "jorel.simulator.engine",
    "Result": "jorel.simulator.engine",
    "Sent": "jorel.simulator.sent",
    "Message": "jorel.core.message",
    "migrates_settings": "jorel.core.plugin_versions",
    "migrates_state": "jorel.core.plugin_versions",
    "ReducerPlugin": "jorel.core.plugins",
    "StepPlugin": "jorel.core.plugins",
    "SinkPlugin": "jorel.core.plugins",
    "SourcePlugin": "jorel.core.plugins",
    "Refused": "jorel.core.destination",
}

if TYPE_CHECKING:
    from jorel.config import Config, load_config, parse_config
    from jorel.core.destination import Refused
    from jorel.core.effects import DeadLetter
    from jorel.core.message import Message
    from jorel.core.plugin_versions import migrates_settings, migrates_state
    from jorel.core.plugins import ReducerPlugin, SinkPlugin, SourcePlugin, StepPlugin
    from jorel.simulator.engine import Engine, Result
    from jorel.simulator.sent import Sent
else:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'jorel' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)
