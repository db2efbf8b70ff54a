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
def test(config: ConfigPath = DEFAULT_CONFIG) -> None:
    """Run the config's tests on a virtual clock, with no database or Pub/Sub."""
    from jorel.config import load_config
    from jorel.dev.testing import run_test

    loaded, failed = load_config(config), 0
    tests = loaded.file.tests
    for index, each in enumerate(tests):
        if diff := run_test(loaded, index):
            failed += 1
            print(printable(f"FAIL  {each.name} ({config}:{loaded.line_of(('tests', index))})"))
            for line in diff:
                print(f"      {printable(line)}")
        else:
            print(printable(f"ok    {each.name}"))
    print(f"{len(tests) - failed} passed, {failed} failed" if tests else f"{printable(config)} has no tests.")
    if failed:
        raise typer.Exit(1)


@commands.command()
def schema() -> None:
    """Print the config's JSON Schema, for editors."""
    from jorel.config.schema import ConfigFile

    print_json({"$schema": "https://json-schema.org/draft/2020-12/schema", **ConfigFile.model_json_schema()})
