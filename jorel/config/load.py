"""Loading a config file: from its text to checked pipelines, or to the list of its problems."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from jorel.config.build.routes import build_pipeline
from jorel.config.reading.document import MAX_BYTES, Document, Location, Problem, Unreadable, read_document
from jorel.config.reading.graph import (
    DEFAULT_PIPELINE,
    FILE_ONLY,
    Sections,
    graph_problems,
    pipeline_sections,
    sink_problems,
    source_problems,
    subscription_problems,
)
from jorel.config.reading.problems import routing_problems, schema_problems
from jorel.config.reading.wasted_times import wasted_times
from jorel.config.schema.file import ConfigFile, PipelineSpec
from jorel.config.schema.schedules import schedule_problems
from jorel.config.schema.values import nearest, resource_path
from jorel.core.destination import Topic
from jorel.core.pipeline import Pipeline
from jorel.errors import JorelError


@dataclass(frozen=True, eq=False)
class Config:
    """One pipeline of a checked config. Topics and subscriptions are full paths."""

    root: ConfigFile
    file: PipelineSpec  # this pipeline's part of it
    pipeline: Pipeline
    line_of: Callable[[Location], int]
    all: dict[str, Config]  # every pipeline of the file, by name

    @property
    def name(self) -> str:
        return self.pipeline.name

    @property
    def project_id(self) -> str:
        return self.file.project_id or self.root.project_id

    @property
    def inputs(self) -> dict[str, str]:
        """Each subscription that it reads, with its topic. By default no two share one, or all would get everything."""
        subscriptions = self.pipeline.subscriptions
        names = self.file.ingress_topic or [each.rpartition("/")[2] for each in subscriptions]
        if not self.file.ingress_topic and len(subscriptions) == 1:
            names = ["ingress-topic" if self.name == DEFAULT_PIPELINE else f"ingress-topic-{self.name}"]
        topics = [resource_path(self.project_id, "topic", name) for name in names]
        return dict(zip(subscriptions, cycle(topics)))

    def subscription_named(self, name: str | None) -> str:
        """With no name it is the first, or empty for a pipeline that reads none."""
        paths = self.pipeline.subscriptions
        if name is None:
            return paths[0] if paths else ""
        if (path := resource_path(self.project_id, "subscription", name)) not in paths:
            hint = nearest(name, self.file.ingress_subscription or []) if paths else "it reads none"
            raise JorelError(f"pipeline {self.name!r} reads no subscription {name[:100]!r}: {hint}")
        return path

    def reader_of(self, name: str | None) -> tuple[Config, str]:
        """The file's pipeline that reads the subscription, and its path. With no name it is this one's first."""
        for other in [self, *self.all.values()] if name else ():
            with suppress(JorelError):
                return other, other.subscription_named(name)
        return self, self.subscription_named(name)

    def named(self, pipeline: str) -> Config:
        if pipeline not in self.all:
            raise JorelError(f"the config has no pipeline {pipeline!r}: {nearest(pipeline, list(self.all))}")
        return self.all[pipeline]

    @property
    def default_topics(self) -> list[str]:
        return list(self.pipeline.default.topics)

    @property
    def topics(self) -> list[str]:
        routes, copies = [self.pipeline.default, *self.pipeline.routing], self.pipeline.dead_letter_topic
        topics = [topic for route in routes for topic in route.topics]
        return list(dict.fromkeys([*topics, copies.path] if copies else topics))


def read_file(path: str | os.PathLike[str], advice: str = "") -> bytes:
    try:
        with Path(path).open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise JorelError(f"cannot read {path}: {error.strerror}{advice}") from None


def load_config(path: str | os.PathLike[str]) -> Config:
    source = read_file(path, " (name the file with --config or JOR_EL_CONFIG)")
    # Last, so that a plugin's module beside the file cannot stand in for an installed one.
    if (folder := str(Path(path).absolute().parent)) not in sys.path:
        sys.path.append(folder)
    return parse_config(source, str(path))


def parse_config(source: bytes | str, name: str = "config") -> Config:
    """Returns the default pipeline, or else the first. Raises a JorelError with a line for every problem."""
    document = document_of(source, name)
    sections = pipeline_sections(document.value)
    problems = list(_problems_between(document.value, sections))
    try:
        file = ConfigFile.model_validate(document.value)
    except ValidationError as error:
        problems += schema_problems(error)
    refuse(document, name, problems)
    configs: dict[str, Config] = {}
    for pipeline, (at, _) in sections.items():
        spec = file.pipelines[pipeline] if at else file
        built = build_pipeline(pipeline, spec.project_id or file.project_id, spec)
        configs[pipeline] = Config(file, spec, built, partial(_line, document, at), configs)
        problems += loop_problems(configs[pipeline], at)
    for pipeline, (at, _) in sections.items():
        problems += problems_in_tests(configs[pipeline], at)
    refuse(document, name, problems)
    return configs.get(DEFAULT_PIPELINE) or next(iter(configs.values()))


def document_of(source: bytes | str, name: str) -> Document:
    try:
        return read_document(source)
    except Unreadable as error:
        raise JorelError(f"{name}:{error.line}: {error.reason}") from None


def refuse(document: Document, name: str, problems: Iterable[Problem]) -> None:
    # Whatever else is wrong on a misread line probably follows from the misreading.
    misread = dict(document.misreads)
    placed = [*document.problems, *((document.line(at), reason) for at, reason in problems)]
    if found := sorted({*misread.items(), *(problem for problem in placed if problem[0] not in misread)}):
        raise JorelError("\n".join(f"{name}:{line}: {reason}" for line, reason in found))


def section_problems(section: Any, project: Any) -> list[Problem]:
    problems = [*routing_problems(section), *schedule_problems(section), *subscription_problems(section, project)]
    problems += wasted_times(section)
    if isinstance(section, dict) and "source" in section and "ingress-subscription" in section:
        problems.append((("source",), "a pipeline reads either a source or an ingress-subscription, not both"))
    return problems


def loop_problems(config: Config, at: Location = ()) -> Iterator[Problem]:
    if config.pipeline.dead_letter_topic in [Topic(each) for each in config.inputs.values()]:
        reason = "dead-letter-topic is this pipeline's ingress topic, so dead letters would loop: name another topic"
        yield (*at, "dead-letter-topic"), reason


def problems_in_tests(config: Config, at: Location = ()) -> Iterator[Problem]:
    for number, test in enumerate(config.file.tests):
        for index, sent in enumerate(test.send):
            try:
                config.reader_of(sent.subscription)
            except JorelError as error:
                yield (*at, "tests", number, "send", index, "subscription"), str(error)


def _line(document: Document, within: Location, location: Location) -> int:
    return document.line((*within, *location))


def _problems_between(file: Any, sections: Sections) -> Iterator[Problem]:
    """Found in the unchecked file, so that one run reports them with the rest."""
    if not isinstance(file, dict):
        return
    if "name" in file:
        yield ("name",), "a file with a name is a managed pipeline: give it to `jorel pipelines apply` or --pipeline"
    if not sections:
        yield (), "the file holds no pipeline: it needs ingress-subscription and default, or an entry under pipelines"
    named = file["pipelines"] if isinstance(file.get("pipelines"), dict) else {}
    has_top_level = DEFAULT_PIPELINE in sections and not sections[DEFAULT_PIPELINE][0]
    if named and not file.keys() & {"ingress-subscription", "source", "default", "routing"}:
        place = f"pipelines.{next(iter(named))}" if len(named) == 1 else "its name in pipelines"
        for key in file.keys() & set(PipelineSpec.valid_keys()) - set(FILE_ONLY):
            yield (key,), f"{key!r} belongs to one pipeline: move it under {place}"
    elif has_top_level:
        if DEFAULT_PIPELINE in named:
            yield ("pipelines", DEFAULT_PIPELINE), "the top level is already the pipeline named 'default'"
        for key in ("default",) if "source" in file else ("ingress-subscription", "default"):
            if file.get(key) is None and not get_close_matches(key, file.keys() - {key}, 1, 0.75):
                yield (key,), f"{key!r} is missing"
    for at, section in sections.values():
        for location, reason in section_problems(section, file.get("project-id")):
            yield (*at, *location), reason
    yield from graph_problems(file, sections)
    yield from sink_problems(file, sections)
    yield from source_problems(file, sections)
