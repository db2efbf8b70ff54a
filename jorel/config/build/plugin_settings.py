"""Plugins' settings in stored config: which versions they were written for, and how they read today."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from jorel.config.reading.document import Bare
from jorel.config.reading.graph import plugin_name, settings_in
from jorel.config.schema.connectors import SourcePluginSpec
from jorel.config.schema.plugins import PluginSpec, ReducerPluginSpec, StepPluginSpec, find
from jorel.core.plugin_versions import NeedsAttention, migrated
from jorel.core.plugins import Plugin

_KIND_UNDER: dict[str | int, type[PluginSpec]] = {"reducer": ReducerPluginSpec, "source": SourcePluginSpec}


def plugin_versions(section: Any) -> dict[str, int]:
    return {name: plugin.version for _, name, plugin in _uses(section)}


def migrate_settings(section: Any, written_for: Mapping[str, int]) -> bool:
    """Changes a pipeline's unchecked section in place, and says whether any plugin's version has moved."""
    moved = False
    for holder, name, plugin in list(_uses(section)):
        if (version := written_for.get(name, 0)) != plugin.version:
            given = holder["plugin"] if isinstance(holder["plugin"], dict) else {"name": name}
            settings = migrated(plugin, "settings", given.get("settings") or {}, version)
            if not isinstance(settings, dict):
                raise NeedsAttention(f"a settings migrator of {plugin.__name__} must return a dict")
            if settings or "settings" in given:
                holder["plugin"] = given | {"settings": _as_typed(settings)}
            moved = True
    return moved


def _uses(section: Any) -> Iterator[tuple[dict[str, Any], str, type[Plugin]]]:
    """Each plugin that can be found, with the mapping that holds it. Validation reports the others."""
    for at, value in settings_in(section):
        if at[-1] == "plugin" and isinstance(name := plugin_name(value), str):
            holder, kind = section, _KIND_UNDER.get(at[-2], StepPluginSpec)
            for part in at[:-1]:
                holder = holder[part]
            try:
                plugin = find(name, kind.group, kind.base)
            except ValueError:
                continue
            yield holder, name, plugin


def _as_typed(value: Any) -> Any:
    """The next migrator, a release later, must find text as it would in a file."""
    if isinstance(value, dict):
        return {str(key): _as_typed(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_as_typed, value))
    if isinstance(value, bool | int | float):
        return Bare(json.dumps(value))
    return value if value is None or isinstance(value, str) else str(value)
