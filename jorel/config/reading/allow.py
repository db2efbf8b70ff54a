"""What a managed pipeline may use. It is checked as typed, since validating a plugin imports it."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from jorel.config.reading.document import Location, Problem
from jorel.config.reading.graph import plugin_name, settings_in
from jorel.config.schema.values import Name, PipelineName, Section


class Allow(Section):
    plugins: list[Name] = Field(default_factory=list)
    """Plugins, spelled as the pipeline spells them."""
    hosts: list[Name] = Field(default_factory=list)
    """Addresses of remote steps, as host:port."""
    files: list[Name] = Field(default_factory=list)
    """Files that a source may read, or folders of them."""
    ports: list[Annotated[int, Field(ge=0, le=65535)]] = Field(default_factory=list)
    """Ports that a source may listen on."""
    variables: list[Name] = Field(default_factory=list)
    """Environment variables that a pipeline may name."""
    fed: list[PipelineName] = Field(default_factory=list)
    """Managed pipelines that this file's pipelines send to."""

    def refusals(self, section: Any) -> Iterator[Problem]:
        for at, value in settings_in(section):
            key = str(at[-1])
            if key == "plugin":
                yield from _unlisted(at, plugin_name(value), "plugins", self.plugins)
            elif key == "remote":
                yield from _unlisted(at, _main(value, "address"), "hosts", self.hosts)
            elif key.endswith("-env"):
                yield from _unlisted(at, value, "variables", self.variables)
            elif at == ("source", "jsonl"):
                if not self._covers(path := _main(value, "path")):
                    yield from _unlisted(at, path, "files", [])
            elif at == ("source", "http"):
                yield from _unlisted(at, _main(value, "port"), "ports", list(map(str, self.ports)))
            elif at[:-1] == ("source",) or (at == ("source",) and not isinstance(value, dict)):
                yield at, "a managed pipeline cannot have this source"

    def _covers(self, path: Any) -> bool:
        if not isinstance(path, str) or "\0" in path:
            return False
        return any(Path(os.path.realpath(path)).is_relative_to(os.path.realpath(each)) for each in self.files)


def _main(value: Any, key: str) -> Any:
    return value.get(key) if isinstance(value, dict) else value


def _unlisted(at: Location, value: Any, kind: str, allowed: list[str]) -> Iterator[Problem]:
    if value not in allowed:
        what = repr(value[:200]) if isinstance(value, str) else f"this {at[-1]}"
        yield at, f"{what} is not under allow.{kind} in the replica's config file"
