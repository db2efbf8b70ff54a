"""A reducer plugin, as the engine sees it. Between calls its state is bytes, so a call that fails changes nothing."""

from collections.abc import Iterable, Sequence
from typing import Any

from msgspec import msgpack
from msgspec.structs import replace

from jorel.core.envelope import Envelope
from jorel.core.expressions.editor import as_json
from jorel.core.failure import StepFailed
from jorel.core.key_state import Member, Trigger
from jorel.core.message import Message
from jorel.core.plugin_versions import NeedsAttention, migrated
from jorel.core.plugins import ReducerPlugin, defines
from jorel.core.steps.plugin import blamed_on, checked, with_content
from jorel.core.windows.reducers import Reducer

MAX_STATE_BYTES = 5_000_000


class PluginReducer(Reducer):
    def __init__(self, plugin: ReducerPlugin) -> None:
        self._plugin = plugin
        self.streams = defines(plugin, "emit_and_reduce")
        self.owns_reset = defines(plugin, "on_trigger")

    def fold(self, value: Any, members: Sequence[Member]) -> tuple[list[Envelope], Any]:
        outputs = []
        state = self._load(value)
        with blamed_on(self._plugin):
            for member in members:
                if self.streams:
                    emitted, state = self._plugin.emit_and_reduce(member.message.opened(), state)
                    outputs += _messages(emitted, member.message)
                else:
                    state = self._plugin.reduce(member.message.opened(), state)
            return outputs, self._save(state)

    def emit(self, template: Envelope, value: Any, trigger: Trigger) -> tuple[list[Envelope], Any]:
        state = self._load(value)
        with blamed_on(self._plugin):
            emitted, state = self._plugin.on_trigger(state, trigger.value)
            return _messages(emitted, template), None if state == self._plugin.initial() else self._save(state)

    def dump(self, value: Any) -> bytes:
        state = msgpack.decode(value)[1] if value else None
        try:
            return super().dump(state)
        except TypeError:  # JSON has no form for some keys
            return repr(state).encode()

    def is_stale(self, value: bytes) -> bool:
        return bool(msgpack.decode(value)[0] != self._plugin.version)

    def migrated(self, value: bytes) -> bytes:
        if not self.is_stale(value):
            return value
        version, state = msgpack.decode(value)
        state = migrated(type(self._plugin), "state", state, version)
        try:
            with blamed_on(self._plugin):
                return self._save(state)
        except StepFailed as failure:
            raise NeedsAttention(f"the migrated state cannot be stored: {failure.reason}") from None

    def _load(self, value: bytes | None) -> Any:
        if not value:
            with blamed_on(self._plugin):
                return self._plugin.initial()
        version, state = msgpack.decode(value)
        # A replica with the earlier code may have written it since the pipeline was migrated.
        return state if version == self._plugin.version else msgpack.decode(self.migrated(value))[1]

    def _save(self, state: Any) -> bytes:
        if len(saved := msgpack.encode((self._plugin.version, state))) > MAX_STATE_BYTES:
            raise StepFailed(f"the state of {type(self._plugin).__name__} would be over {MAX_STATE_BYTES:,} bytes")
        return saved


def _messages(emitted: Iterable[Any], template: Envelope) -> list[Envelope]:
    if isinstance(emitted, str | bytes | dict):
        raise StepFailed("a reducer must return a list of outputs, and then its state")
    return [
        with_content(template, checked(output))
        if isinstance(output, Message)
        else replace(template, data=output if isinstance(output, bytes) else bytes(as_json(output)))
        for output in emitted
    ]
