"""Pipelines as a graph, in which a send to another pipeline is an edge."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from jorel.config.reading.document import Location
from jorel.config.reading.problems import Problem, listed
from jorel.config.schema.values import nearest, resource_path

DEFAULT_PIPELINE = "default"
# Top-level keys that do not make the file hold a default pipeline.
FILE_ONLY = ("project-id", "allow", "sinks", "pipelines", "tokens")

Sections = Mapping[str, tuple[Location, Any]]  # by pipeline: where it stands, and its unchecked section


def pipeline_sections(file: Any) -> dict[str, tuple[Location, Any]]:
    if not isinstance(file, dict):
        return {}
    named = file["pipelines"] if isinstance(file.get("pipelines"), dict) else {}
    plain = "pipelines" not in file or any(key not in FILE_ONLY for key in file)
    sections: dict[str, tuple[Location, Any]] = {DEFAULT_PIPELINE: ((), file)} if plain else {}
    return {name: (("pipelines", name), section) for name, section in named.items()} | sections


def settings_in(section: Any) -> Iterator[tuple[Location, Any]]:
    """Every key of an unchecked pipeline's routes and source, however deep, with its value."""

    def walk(value: Any, at: Location) -> Iterator[tuple[Location, Any]]:
        yield at, value
        if at[-1] != "plugin" and isinstance(value, dict | list):  # what is inside a plugin is its own
            for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
                yield from walk(inner, (*at, key))

    for key in ("source", "default", "routing"):
        if isinstance(section, dict) and key in section:
            yield from walk(section[key], (key,))


def plugin_name(plugin: Any) -> Any:
    return plugin.get("name") if isinstance(plugin, dict) else plugin


def sends_to(kind: str, at: Location, section: Any) -> Iterator[tuple[Location, str]]:
    """Each pipeline or sink that a pipeline's routes send to, and where."""
    for where, value in settings_in(section):
        if where[-2:] == ("send", kind) and isinstance(value, str):
            yield (*at, *where), value


def graph_problems(file: Any, sections: Sections) -> Iterator[Problem]:
    managed = file["allow"].get("fed") if isinstance(file.get("allow"), dict) else None
    known = [*sections, *map(str, managed if isinstance(managed, list) else ())]
    feeds = {name: {fed: at for at, fed in sends_to("pipeline", *section)} for name, section in sections.items()}
    for targets in feeds.values():
        yield from unknown_names("pipeline", [(at, fed) for fed, at in targets.items()], known)
    if cycle := next(filter(None, (cycle_in(feeds, name) for name in feeds)), None):
        yield feeds[cycle[0]][cycle[1]], describe_cycle(cycle)


def cycle_in(feeds: Mapping[str, Collection[str]], start: str) -> list[str] | None:
    """The shortest way from this pipeline back to itself."""
    ways, seen = [[start]], set()
    for way in ways:
        for fed in feeds.get(way[-1], ()):
            if fed == start:
                return [*way, fed]
            if fed not in seen:
                seen.add(fed)
                ways.append([*way, fed])
    return None


def describe_cycle(cycle: list[str]) -> str:
    return f"these pipelines feed each other in a cycle: {' -> '.join(cycle)}"


def unknown_names(kind: str, uses: Collection[tuple[Location, str]], known: Collection[str]) -> Iterator[Problem]:
    for at, name in uses:
        if name not in known:
            yield at, f"there is no {kind} {name!r}" + (f": {nearest(name, list(known))}" if known else "")


def sink_problems(file: Any, sections: Sections) -> Iterator[Problem]:
    known = file["sinks"] if isinstance(file.get("sinks"), dict) else {}
    yield from unknown_names("sink", [use for each in sections.values() for use in sends_to("sink", *each)], known)


def source_problems(file: Any, sections: Sections) -> Iterator[Problem]:
    readers: dict[str, str] = {}
    for name, (at, section) in sections.items():
        for path in _subscriptions(section, file.get("project-id")):
            if readers.setdefault(path, name) != name:
                reason = f"pipeline {readers[path]!r} reads this too, so each would get a part"
                yield (*at, "ingress-subscription"), reason


def subscription_problems(section: Any, project: Any) -> Iterator[Problem]:
    """A route that names a subscription which its pipeline does not read would never match."""
    read = _subscriptions(section, project)
    if len(set(read)) < len(read) == len(set(listed(section["ingress-subscription"]))):
        yield ("ingress-subscription",), "two of these name the same subscription"
    for at, value in settings_in(section):
        for name in listed(value) if at[-1] == "subscription" else ():
            if _path(section, project, name) not in read:
                hint = nearest(name, listed(section["ingress-subscription"])) if read else "it reads none"
                yield at, f"{name!r} is not an ingress-subscription of this pipeline: {hint}"


def _subscriptions(section: Any, project: Any) -> list[str]:
    given = section.get("ingress-subscription") if isinstance(section, dict) else None
    return [_path(section, project, name) for name in listed(given)]


def _path(section: dict[str, Any], project: Any, subscription: str) -> str:
    return resource_path(str(section.get("project-id", project)), "subscription", subscription)
