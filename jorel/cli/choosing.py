"""Which pipelines a command that reads the config works on."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from jorel.config import Config

Chosen = Annotated[
    str | None,
    typer.Option("--pipeline", "-p", metavar="NAME|FILE", help="One of the config's, or a managed pipeline's file."),
]
SubscriptionName = Annotated[
    str | None,
    typer.Option("--subscription", "-s", metavar="NAME", help="An ingress subscription; the first by default."),
]


def is_path(pipeline: str | None) -> bool:
    """No name holds a dot or a slash."""
    return not {".", "/"}.isdisjoint(pipeline or "")


def one_pipeline(config: Path, pipeline: str | None) -> Config:
    from jorel.config.load import load_config, read_file
    from jorel.config.managed import parse_managed

    file = load_config(config)
    if pipeline is None:
        return file
    return parse_managed(read_file(pipeline), file, pipeline) if is_path(pipeline) else file.named(pipeline)


def all_pipelines(config: Path, pipeline: str | None) -> list[Config]:
    chosen = one_pipeline(config, pipeline)
    return list(chosen.all.values()) if pipeline is None else [chosen]
