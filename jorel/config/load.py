import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from jorel.config.build import build_pipeline
from jorel.config.document import MAX_BYTES, Location, Unreadable, read_document
from jorel.config.problems import routing_problems, schema_problems
from jorel.config.schedules import schedule_problems
from jorel.config.schema import ConfigFile
from jorel.config.values import resource_path
from jorel.core.pipeline import Pipeline
from jorel.errors import JorelError


@dataclass(frozen=True)
class Config:
    """A checked config. Topics and subscriptions are full paths."""

    file: ConfigFile
    pipeline: Pipeline
    line_of: Callable[[Location], int]

    @property
    def project_id(self) -> str:
        return self.file.project_id

    @property
    def subscription(self) -> str:
        return resource_path(self.project_id, "subscription", self.file.ingress_subscription)

    @property
    def ingress_topic(self) -> str:
        return resource_path(self.project_id, "topic", self.file.ingress_topic)

    @property
    def default_topics(self) -> list[str]:
        return list(self.pipeline.default.topics)

    @property
    def topics(self) -> list[str]:
        routes = [self.pipeline.default, *self.pipeline.routing]
        topics = [*(topic for route in routes for topic in route.topics), self.pipeline.dead_letter_topic]
        return [topic for topic in dict.fromkeys(topics) if topic]


def load_config(path: str | os.PathLike[str]) -> Config:
    try:
        with Path(path).open("rb") as file:
            source = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise JorelError(
            f"cannot read {path}: {error.strerror} (name the file with --config or JOR_EL_CONFIG)"
        ) from None
    # Last, so that a plugin's module beside the file cannot stand in for an installed one.
    if (folder := str(Path(path).absolute().parent)) not in sys.path:
        sys.path.append(folder)
    return parse_config(source, str(path))


def parse_config(source: bytes | str, name: str = "config") -> Config:
    """Raises a JorelError with a line for every problem."""
    try:
        document = read_document(source)
    except Unreadable as error:
        raise JorelError(f"{name}:{error.line}: {error.reason}") from None
    problems = [*routing_problems(document.value), *schedule_problems(document.value)]
    try:
        file = ConfigFile.model_validate(document.value)
    except ValidationError as error:
        problems += schema_problems(error)
    if found := sorted({*document.problems, *((document.line(at), reason) for at, reason in problems)}):
        raise JorelError("\n".join(f"{name}:{line}: {reason}" for line, reason in found))
    return Config(file, build_pipeline(file), document.line)
