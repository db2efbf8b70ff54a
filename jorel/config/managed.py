"""A managed pipeline's document: one pipeline's section, with its name."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from jorel.config.build.plugin_settings import migrate_settings
from jorel.config.build.routes import build_pipeline
from jorel.config.load import Config, document_of, loop_problems, problems_in_tests, refuse, section_problems
from jorel.config.reading.document import Document, as_yaml
from jorel.config.reading.graph import sends_to, unknown_names
from jorel.config.reading.problems import schema_problems
from jorel.config.schema.expressions import STORED
from jorel.config.schema.file import PipelineSpec
from jorel.config.schema.values import PipelineName


class ManagedSpec(PipelineSpec):
    name: PipelineName


def is_managed(source: bytes | str, name: str) -> bool:
    """Whether it is a managed pipeline's document, and not a config file."""
    return isinstance(value := document_of(source, name).value, dict) and "name" in value


def parse_managed(source: bytes | str, file: Config, name: str = "pipeline") -> Config:
    """`file` is the replica's own config, which says what is allowed."""
    return _checked(document_of(source, name), file, name)


def _checked(document: Document, file: Config, name: str, stored: bool = False) -> Config:
    root = file.root
    section: Any = document.value
    refuse(document, name, root.allow.refusals(section))
    problems = section_problems(section, root.project_id)
    problems += unknown_names("sink", list(sends_to("sink", (), section)), root.sinks)
    try:
        spec = ManagedSpec.model_validate(section, context=STORED if stored else None)
    except ValidationError as error:
        problems += schema_problems(error)
    refuse(document, name, problems)
    pipeline = build_pipeline(spec.name, spec.project_id or root.project_id, spec)
    pipeline = replace(pipeline, refusals=root.allow.refusals)
    configs: dict[str, Config] = {}
    configs[spec.name] = Config(root, spec, pipeline, document.line, configs)
    refuse(document, name, [*loop_problems(configs[spec.name]), *problems_in_tests(configs[spec.name])])
    return configs[spec.name]


def parse_stored(source: str, written_for: Mapping[str, int], file: Config, name: str) -> tuple[Config, str]:
    """Also returns the document, with its plugins' settings migrated to their present versions."""
    document = _stored_document(source, name)
    refuse(document, name, file.root.allow.refusals(document.value))
    if migrate_settings(document.value, written_for):
        source = as_yaml(document.value)
    return _checked(_stored_document(source, name), file, name, stored=True), source


def _stored_document(source: str, name: str) -> Document:
    """An earlier release may have taken it with a misread. It runs as it did, since its messages are waiting."""
    document = document_of(source, name)
    document.misreads.clear()
    return document
