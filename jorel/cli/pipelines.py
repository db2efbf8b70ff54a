from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from jorel.cli.options import DEFAULT_CONFIG, AsJson, ConfigPath
from jorel.cli.stored import with_database
from jorel.cli.terminal import print_json, print_table, printable
from jorel.errors import JorelError

if TYPE_CHECKING:
    from collections.abc import Iterator

    from jorel.operations.pipeline_plan import PipelineChange
    from jorel.operations.pipelines import Changed, PipelineView

commands = typer.Typer(help="See every pipeline, and change the managed ones with no restart.", no_args_is_help=True)


def _checked_name(name: str) -> str:
    from jorel.config.schema.values import pipeline_name

    try:
        return pipeline_name(name)
    except ValueError as error:
        raise JorelError(str(error)) from None


Name = Annotated[str, typer.Argument(metavar="NAME", callback=_checked_name)]
Version = Annotated[int | None, typer.Argument(metavar="[VERSION]", min=1)]
File = Annotated[Path, typer.Argument(metavar="FILE")]


@commands.command("list")
def list_(as_json: AsJson = False) -> None:
    """List pipelines, the file's and the managed ones."""
    from jorel.operations.pipelines import listing

    found = with_database(listing)
    if as_json:
        print_json([each.model_dump(mode="json") for each in found])
    elif found:
        rows = ((each.name, each.owner, each.version, ", ".join(each.feeds) or None, _note(each)) for each in found)
        print_table(["pipeline", "owner", "version", "feeds", "note"], rows)
    else:
        print("No pipelines: no replica has started, and none was applied.")


def _note(pipeline: PipelineView) -> str | None:
    if pipeline.attention:
        return f"needs attention: {pipeline.attention}"
    if pipeline.owner == "file":
        return None if pipeline.in_file else "in no running replica's file"
    return "being deleted" if not pipeline.version else "the file's copy is ignored" if pipeline.in_file else None


@commands.command()
def apply(
    file: File,
    take_over: Annotated[bool, typer.Option("--take-over", help="Take the pipeline from the config file.")] = False,
    config: ConfigPath = DEFAULT_CONFIG,
    as_json: AsJson = False,
) -> None:
    """Create a managed pipeline, or its next version."""
    from jorel.config.load import document_of, load_config, read_file
    from jorel.operations import pipelines

    source, own = read_file(file), load_config(config)
    document_of(source, str(file))
    try:
        text = source.decode()
    except UnicodeDecodeError:
        raise JorelError(f"{file} is not UTF-8: save it as UTF-8 text") from None
    _print(with_database(lambda db: pipelines.apply(db, own, text, take_over=take_over, label=str(file))), as_json)


@commands.command()
def rollback(name: Name, version: Version = None, config: ConfigPath = DEFAULT_CONFIG, as_json: AsJson = False) -> None:
    """Apply an earlier version as a new one: by default, the one before."""
    from jorel.config import load_config
    from jorel.operations import pipelines

    own = load_config(config)
    _print(with_database(lambda database: pipelines.rollback(database, own, name, version)), as_json)


def _print(done: Changed, as_json: bool) -> None:
    if as_json:
        print_json(done.model_dump(mode="json"))
    else:
        print(f"Pipeline {done.name} is {'now' if done.changed else 'already'} at version {done.version}.")


@commands.command()
def show(name: Name, version: Version = None, as_json: AsJson = False) -> None:
    """Print a managed pipeline's document."""
    from jorel.operations import pipelines

    shown = with_database(lambda database: pipelines.show(database, name, version))
    if as_json:
        print_json(shown.model_dump(mode="json"))
    else:
        for line in shown.document.splitlines():
            print("\t".join(map(printable, line.split("\t"))))


@commands.command()
def history(name: Name, as_json: AsJson = False) -> None:
    """List a managed pipeline's versions, newest first."""
    from jorel.operations import pipelines

    versions = with_database(lambda database: pipelines.history(database, name))
    if as_json:
        print_json([each.model_dump(mode="json") for each in versions])
    else:
        rows = ((v.version, f"{v.created:%Y-%m-%dT%H:%M:%SZ}", v.note + " (current)" * v.current) for v in versions)
        print_table(["version", "created", "note"], rows)


@commands.command()
def release(name: Name) -> None:
    """Hand a managed pipeline to the config file, which must hold it already."""
    from jorel.operations import pipelines

    with_database(lambda database: pipelines.release(database, name))
    print(f"Pipeline {name} now belongs to the config file.")


@commands.command()
def delete(
    name: Name,
    force: Annotated[bool, typer.Option("--force", help="Even if it holds messages, or is fed by another.")] = False,
    as_json: AsJson = False,
) -> None:
    """Stop a pipeline, and delete all that it has stored."""
    from jorel.operations import pipeline_delete

    gone = with_database(lambda database: pipeline_delete.delete(database, name, force=force))
    if as_json:
        print_json(gone.model_dump(mode="json"))
    else:
        print(f"Deleted {name}, and {gone.waiting + gone.in_windows + gone.dead_letters:,} messages with it.")


@commands.command()
def plan(file: File, config: ConfigPath = DEFAULT_CONFIG, as_json: AsJson = False) -> None:
    """Show what a managed pipeline's document, or a new config file, would change and leave behind."""
    from jorel.config.load import load_config, read_file
    from jorel.config.managed import is_managed, parse_managed
    from jorel.operations.pipeline_plan import plan_file, plan_managed

    if is_managed(source := read_file(file), str(file)):
        proposed = parse_managed(source, own := load_config(config), str(file))
        changes = with_database(lambda database: plan_managed(database, own, proposed))
    else:
        proposed = load_config(file)
        changes = with_database(lambda database: plan_file(database, proposed))
    if as_json:
        print_json([each.model_dump(mode="json") for each in changes])
    else:
        print(*(printable(line) for each in changes for line in _plan_lines(each)), sep="\n")
    if any(each.problems for each in changes):
        raise typer.Exit(1)


def _plan_lines(pipeline: PipelineChange) -> Iterator[str]:
    yield f"pipeline {pipeline.name}: {pipeline.change}"
    yield from (f"  {each}" for each in pipeline.differences)
    for route in pipeline.routes:
        left = f"{route.waiting:,} waiting, {route.windows:,} open windows, {route.dead_letters:,} dead letters"
        yield f"  route {route.route}: {route.change}" + f"; it leaves {left}" * (route.change != "added")
        yield from (f"    {each}" for each in route.differences)
    yield from (f"  problem: {each}" for each in pipeline.problems)


@commands.command()
def graph(config: ConfigPath = DEFAULT_CONFIG) -> None:
    """Print the pipelines as Mermaid: those in the database or, if none is set, those of the config file."""
    from jorel.config import load_config
    from jorel.config.outline import outline_of
    from jorel.config.settings import Settings
    from jorel.operations import pipeline_graph

    if Settings().postgres_url:
        print(with_database(pipeline_graph.graph))
    else:
        print(pipeline_graph.mermaid({name: outline_of(each) for name, each in load_config(config).all.items()}))
