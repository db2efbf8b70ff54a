"""Finding a plugin by its entry point or as module:Name, and checking its settings."""

import pkgutil
from importlib.metadata import entry_points
from typing import Any, ClassVar, Self

from pydantic import Field, PrivateAttr, ValidationInfo, field_validator, model_validator

from jorel.config.schema.values import Name, Section, UnknownKey, nearest, short_in_schema, shorthand
from jorel.core.plugin_versions import migrators_of
from jorel.core.plugins import Plugin, ReducerPlugin, StepPlugin, defines


def find(name: str, group: str, base: type[Plugin]) -> type[Plugin]:
    installed = entry_points(group=group) if ":" not in name else None
    if installed is not None and name not in installed.names:
        hint = nearest(name, sorted(installed.names)) if installed else "none is installed"
        raise ValueError(f"there is no entry point {name!r} in {group} ({hint}); a class can be named as module:Name")
    try:
        found = installed[name].load() if installed else pkgutil.resolve_name(name)
    except Exception as error:
        raise ValueError(f"cannot load {name}: {type(error).__name__}: {error}") from None
    if not (isinstance(found, type) and issubclass(found, base)):
        raise ValueError(f"{name} is not a subclass of jorel.{base.__name__}")
    return found


class PluginSpec(Section):
    group: ClassVar[str]
    base: ClassVar[type[Plugin]]

    name: Name
    """An entry point's name, or module:Name. Modules beside the config file are found too."""
    settings: Any = Field(default_factory=dict, validate_default=True)
    """Checked against the plugin's own Settings."""

    _instance: Any = PrivateAttr()
    _short = shorthand("name", str)
    model_config = short_in_schema("name")

    @property
    def instance(self) -> Any:
        return self._instance

    @field_validator("name")
    @classmethod
    def _exists(cls, name: str) -> str:
        find(name, cls.group, cls.base)
        return name

    @field_validator("settings")
    @classmethod
    def _suits_the_plugin(cls, given: Any, info: ValidationInfo) -> Any:
        if "name" not in info.data:
            return given
        model = find(info.data["name"], cls.group, cls.base).Settings
        valid = [field.alias or name for name, field in model.model_fields.items()]
        if isinstance(given, dict):
            # Config keys have hyphens where Python names have underscores.
            given = {key if key in valid else key.replace("-", "_"): value for key, value in given.items()}
            given = {key: value if key in valid else UnknownKey(valid) for key, value in given.items()}
        return model.model_validate(given or {}, extra="forbid")

    @model_validator(mode="after")
    def _start(self) -> Self:
        try:
            self._instance = plugin = find(self.name, self.group, self.base)(self.settings)
            migrators_of(type(plugin))
        except Exception as error:
            raise ValueError(f"{self.name} did not start: {type(error).__name__}: {error}") from None
        if isinstance(plugin, ReducerPlugin) and defines(plugin, "reduce") == defines(plugin, "emit_and_reduce"):
            raise ValueError(f"{self.name} must define either reduce or emit_and_reduce")
        return self


class StepPluginSpec(PluginSpec):
    group = "jorel.steps"
    base = StepPlugin


class ReducerPluginSpec(PluginSpec):
    group = "jorel.reducers"
    base = ReducerPlugin
