"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from jorel.errors import JorelError

DEFAULT_CONFIG = Path("config.yaml")

ConfigPath = Annotated[Path, typer.Option("--config", "-c", envvar="JOR_EL_CONFIG", help="The config file.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]
InPipeline = Annotated[str | None, typer.Option("--pipeline", "-p", help="Only this pipeline.")]
OnRoute = Annotated[str | None, typer.Option("--route", help="Only this route.")]
Where = Annotated[str | None, typer.Option("--where", metavar="CEL", help="Only messages for which this holds.")]
_TIME = "a time with an offset, or a duration from now."
DueAfter = Annotated[str | None, typer.Option("--due-after", metavar="TIME", help=f"Only those due from {_TIME}")]
DueBefore = Annotated[str | None, typer.Option("--due-before", metavar="TIME", help=f"Only those due before {_TIME}")]
Type = Annotated[str | None, typer.Option("--type", "-t", help='The message-type, or "" for messages with none.')]


def duration_of(what: str, text: str) -> int:
    from jorel.core.times import parse_setting

    try:
        return parse_setting(text)
    except ValueError as error:
        raise JorelError(f"{what} {error}") from None
