"""Commands that need only the config file."""

import typer

from jorel.cli.options import DEFAULT_CONFIG, ConfigPath
from jorel.cli.terminal import print_json, print_table, printable

commands = typer.Typer()


@commands.command()
def check(config: ConfigPath = DEFAULT_CONFIG) -> None:
    """Report every mistake in the config, or show its routes."""
    from jorel.config import load_config

    routes = load_config(config).pipeline.routes
    print(f"{printable(config)} is valid.")
    rows = ((route.name, ", ".join(route.types) or None, ", ".join(route.topics)) for route in routes)
    print_table(["route", "message-type", "topics"], rows)


@commands.command()
def schema() -> None:
    """Print the config's JSON Schema, for editors."""
    from jorel.config.schema import ConfigFile

    print_json({"$schema": "https://json-schema.org/draft/2020-12/schema", **ConfigFile.model_json_schema()})
