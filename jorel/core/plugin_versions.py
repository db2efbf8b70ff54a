"""Bringing what an earlier version of a plugin left behind up to its present version."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from jorel.core.plugins import Plugin
from jorel.errors import JorelError

Subject = Literal["settings", "state"]


class NeedsAttention(JorelError):
    """No message is at fault, so the pipeline stops and keeps them all."""


@dataclass(frozen=True)
class Migrator:
    subject: Subject
    to: int
    change: Callable[[Any], Any]


def migrates_settings(*, to: int) -> Callable[[Callable[[Any], Any]], Migrator]:
    """Marks a function in a plugin's class, without `self`, that takes the settings of version `to` - 1."""
    return lambda change: Migrator("settings", to, change)


def migrates_state(*, to: int) -> Callable[[Callable[[Any], Any]], Migrator]:
    """Marks a function in a reducer's class, without `self`, that takes the state of version `to` - 1."""
    return lambda change: Migrator("state", to, change)


def migrators_of(plugin: type[Plugin]) -> dict[tuple[int, Subject], Migrator]:
    found: dict[tuple[int, Subject], Migrator] = {}
    for _, each in inspect.getmembers_static(plugin, lambda member: isinstance(member, Migrator)):
        if not 0 < each.to <= plugin.version:
            raise ValueError(f"it has a migrator to version {each.to}, but its version is {plugin.version}")
        if found.setdefault((each.to, each.subject), each) is not each:
            raise ValueError(f"it has two migrators of its {each.subject} to version {each.to}")
    return found


def migrated(plugin: type[Plugin], subject: Subject, value: Any, version: int) -> Any:
    """A version that has a migrator for only the other subject leaves this one as it is."""
    if version == plugin.version:
        return value
    name, migrators = plugin.__name__, migrators_of(plugin)
    if version > plugin.version:
        raise NeedsAttention(f"{name} is at version {plugin.version} here, and finds {subject} of version {version}")
    steps = range(version + 1, plugin.version + 1)
    if gaps := set(steps) - {to for to, _ in migrators}:
        raise NeedsAttention(f"{name} finds {subject} of version {version}, and has no migrator to version {min(gaps)}")
    for to in steps:
        if migrator := migrators.get((to, subject)):
            try:
                value = migrator.change(value)
            except (Exception, SystemExit) as error:
                raise NeedsAttention(
                    f"{name} could not migrate its {subject} to version {to}: {type(error).__name__}: {error}"
                ) from None
    return value
