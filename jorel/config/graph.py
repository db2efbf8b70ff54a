"""Pipelines as a graph, in which a send to another pipeline is an edge."""

from collections.abc import Collection, Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any

from jorel.config.document import Location
from jorel.config.problems import Problem
from jorel.config.values import nearest, resource_path

DEFAULT_PIPELINE = "default"
FILE_ONLY = ("project-id", "pipelines")  # top-level keys that do not make the file hold a default pipeline

Sections = Mapping[str, tuple[Location, Any]]  # by pipeline: where it stands, and its unchecked section


def pipeline_sections(file: Any) -> dict[str, tuple[Location, Any]]:
    if not isinstance(file, dict):
        return {}
    named = file["pipelines"] if isinstance(file.get("pipelines"), dict) else {}
    plain = "pipelines" not in file or any(key not in FILE_ONLY for key in file)
    sections: dict[str, tuple[Location, Any]] = {DEFAULT_PIPELINE: ((), file)} if plain else {}
    return {name: (("pipelines", name), section) for name, section in named.items()} | sections


def sends_to(kind: str, at: Location, section: Any) -> Iterator[tuple[Location, str]]:
    """Each pipeline or sink that a pipeline's routes send to, and where."""

    def walk(value: Any, at: Location) -> Iterator[tuple[Location, str]]:
        if isinstance(value, dict) and at[-1] == "send" and isinstance(value.get(kind), str):
            yield (*at, kind), value[kind]
        for key, inner in (
            value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
        ):
            if key != "settings":
                yield from walk(inner, (*at, key))

    for key in ("default", "routing") if isinstance(section, dict) else ():
        yield from walk(section.get(key), (*at, key))


def graph_problems(sections: Sections) -> Iterator[Problem]:
    feeds = {name: {fed: at for at, fed in sends_to("pipeline", *section)} for name, section in sections.items()}
    for targets in feeds.values():
        yield from unknown_names("pipeline", [(at, fed) for fed, at in targets.items()], sections)
    try:
        TopologicalSorter(feeds).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        yield feeds[cycle[0]][cycle[1]], f"these pipelines feed each other in a cycle: {' -> '.join(cycle)}"


def unknown_names(kind: str, uses: Collection[tuple[Location, str]], known: Collection[str]) -> Iterator[Problem]:
    for at, name in uses:
        if name not in known:
            yield at, f"there is no {kind} {name!r}" + (f": {nearest(name, list(known))}" if known else "")


def source_problems(file: Any, sections: Sections) -> Iterator[Problem]:
    readers: dict[str, str] = {}
    for name, (at, section) in sections.items():
        if not isinstance(section, dict) or not isinstance(given := section.get("ingress-subscription"), str):
            continue
        path = resource_path(str(section.get("project-id", file.get("project-id"))), "subscription", given)
        if readers.setdefault(path, name) != name:
            yield (*at, "ingress-subscription"), f"pipeline {readers[path]!r} reads this too, so each would get a part"
