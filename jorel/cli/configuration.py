"""Commands that need only the config file."""

import typer

from jorel.cli.choosing import Chosen, all_pipelines, is_path
from jorel.cli.options import DEFAULT_CONFIG, ConfigPath
from jorel.cli.terminal import print_json, print_table, printable

commands = typer.Typer()


@commands.command()
def check(config: ConfigPath = DEFAULT_CONFIG, pipeline: Chosen = None) -> None:
    """Report every mistake in the config, or show its routes."""
    from jorel.core.destination import Topic

    chosen, rows = all_pipelines(config, pipeline), []
    for each in chosen:
        for route in each.pipeline.routes:
            others = [str(destination) for destination in route.destinations if not isinstance(destination, Topic)]
            sends = ", ".join([*route.topics, *sorted(others)])
            rows.append([each.name, route.name, ", ".join(route.types) or None, sends if route.steps else "(dropped)"])
    print(f"{printable(pipeline if is_path(pipeline) else config)} is valid.")
    skip = len(chosen) == 1
    print_table(["pipeline", "route", "message-type", "topics"][skip:], [row[skip:] for row in rows])


@commands.command()
def test(config: ConfigPath = DEFAULT_CONFIG, pipeline: Chosen = None) -> None:
    """Run the config's tests on a virtual clock, with no database or Pub/Sub."""
    from jorel.simulator.config_tests import run_test

    chosen, path, failed = all_pipelines(config, pipeline), pipeline if is_path(pipeline) else config, 0
    tests = [(loaded, index) for loaded in chosen for index in range(len(loaded.file.tests))]
    for loaded, index in tests:
        name = f"{loaded.name}: " * (len(chosen) > 1) + loaded.file.tests[index].name
        if diff := run_test(loaded, index):
            failed += 1
            print(printable(f"FAIL  {name} ({path}:{loaded.line_of(('tests', index))})"))
            for line in diff:
                print(f"      {printable(line)}")
        else:
            print(printable(f"ok    {name}"))
    print(f"{len(tests) - failed} passed, {failed} failed" if tests else f"{printable(path)} has no tests.")
    if failed:
        raise typer.Exit(1)


@commands.command()
def schema() -> None:
    """Print the config's JSON Schema, for editors."""
    from jorel.config.schema.file import ConfigFile

    print_json({"$schema": "https://json-schema.org/draft/2020-12/schema", **ConfigFile.model_json_schema()})
