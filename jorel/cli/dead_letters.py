from functools import cache
from typing import TYPE_CHECKING, Annotated

import typer

from jorel.cli.options import DEFAULT_CONFIG, AsJson, ConfigPath, InPipeline, OnRoute, Yes
from jorel.cli.stored import PAGE, confirm, refusing_bad_input, scope_of, with_database
from jorel.cli.terminal import counted, parse_attributes, print_json, print_table, printable
from jorel.errors import JorelError

if TYPE_CHECKING:
    from jorel.operations.dead_letters import DeadLetterView, Replayed, Selection
    from jorel.store.db.connections import Database

commands = typer.Typer(help="List, show, replay or purge messages that could not go on.", no_args_is_help=True)

Ids = Annotated[list[int] | None, typer.Argument(metavar="[ID]...", help="Dead letters, by id.")]
Reason = Annotated[str | None, typer.Option(help="Only those whose reason holds this text.")]
Everything = Annotated[bool, typer.Option("--all", help="Every dead letter.")]


@commands.command("list")
def list_(
    route: OnRoute = None,
    reason: Reason = None,
    pipeline: InPipeline = None,
    limit: Annotated[int, typer.Option(min=1, help="The most to list.")] = 1000,
    after: Annotated[int, typer.Option(min=0, max=2**63 - 1, help="Start after this id.")] = 0,
    as_json: AsJson = False,
) -> None:
    """List dead letters, oldest first."""
    from jorel.operations.dead_letters import PageQuery, page

    async def work(database: Database) -> tuple[list[DeadLetterView], str | None]:
        letters: list[DeadLetterView] = []
        cursor: str | None = str(after)
        while cursor and (room := min(limit - len(letters), PAGE)):
            query = PageQuery(pipeline=pipeline, route=route, reason=reason, limit=room, cursor=int(cursor))
            found = await page(database, query)
            letters, cursor = letters + found.items, found.next
        return letters, cursor

    letters, more = with_database(work)
    if as_json:
        print_json([letter.model_dump(mode="json", exclude={"data", "data_base64"}) for letter in letters])
    elif letters:
        rows = (
            (
                each.id,
                f"{each.created:%Y-%m-%dT%H:%M:%SZ}",
                each.route or None,
                each.stage,
                "(cancelled) " * each.cancelled + each.reason,
            )
            for each in letters
        )
        print_table(["id", "created", "route", "stage", "reason"], rows)
    else:
        print("No dead letters.")
    if more:
        typer.echo(f"There are more: go on with --after {letters[-1].id}.", err=True)


@commands.command()
def show(letter_id: Annotated[int, typer.Argument(metavar="ID")], as_json: AsJson = False) -> None:
    """Show one dead letter, whole."""
    from jorel.operations import dead_letters

    letter = with_database(lambda database: dead_letters.show(database, letter_id)).model_dump(mode="json")
    if as_json:
        return print_json(letter)
    attributes, data = letter.pop("attributes"), letter.pop("data")
    del letter["data_base64"]
    lines = [(name, letter.pop(name)) for name in ("id", "reason")] + [each for each in letter.items() if each[1]]
    lines += [("attribute", f"{name}={value}") for name, value in sorted(attributes.items())] + [("data", data)]
    return print("\n".join(f"{name.replace('_', ' '):14}{printable(value)}" for name, value in lines))


@commands.command()
def replay(
    ids: Ids = None,
    route: OnRoute = None,
    reason: Reason = None,
    pipeline: InPipeline = None,
    everything: Everything = False,
    set_: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Set an attribute first.")
    ] = None,
    unset: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Remove an attribute first.")] = None,
    yes: Yes = False,
    config: ConfigPath = DEFAULT_CONFIG,
) -> None:
    """Run inputs through today's config again, and send outputs to their topic again."""
    from rich.console import Console
    from rich.progress import Progress

    from jorel.config import load_config
    from jorel.operations import dead_letters
    from jorel.operations.pipelines import finder

    with refusing_bad_input():
        which = _selection(ids, pipeline, route, reason, everything)
        mend = dead_letters.Mend(set=parse_attributes(set_ or ()), unset=unset or [])

    async def work(database: Database) -> Replayed:
        agreed, total = await _agreed(database, which, "Replay", yes)
        done = dead_letters.Replayed()
        console = Console(stderr=True)
        with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
            task = progress.add_task("Replaying", total=total)
            pipeline_named = await finder(database, cache(lambda: load_config(config)))
            async for done in dead_letters.replay(database, agreed, mend, pipeline_named):
                progress.update(task, completed=done.replayed + done.dead_again + done.cancelled)
        return done

    done = with_database(work)
    print(f"Replayed {done.replayed:,}." + f" Left {done.cancelled:,} whose key was cancelled." * bool(done.cancelled))
    if done.dead_again:
        raise JorelError(f"{done.dead_again:,} failed again, and have new ids: see `jorel dead-letters list`")


@commands.command()
def purge(
    ids: Ids = None,
    route: OnRoute = None,
    reason: Reason = None,
    pipeline: InPipeline = None,
    everything: Everything = False,
    yes: Yes = False,
) -> None:
    """Delete dead letters for good."""
    from jorel.operations import dead_letters

    with refusing_bad_input():
        which = _selection(ids, pipeline, route, reason, everything)

    async def work(database: Database) -> int:
        agreed, _ = await _agreed(database, which, "Delete", yes)
        return await dead_letters.purge(database, agreed)

    print(f"Purged {with_database(work):,}.")


def _selection(
    ids: list[int] | None, pipeline: str | None, route: str | None, reason: str | None, everything: bool
) -> Selection:
    from jorel.operations.dead_letters import Selection

    if not (ids or pipeline or route is not None or reason or everything):
        raise JorelError("say which dead letters: give ids, --route, --reason, --pipeline or --all")
    return Selection(ids=ids or [], pipeline=pipeline, route=route, reason=reason, all=everything)


async def _agreed(database: Database, which: Selection, verb: str, yes: bool) -> tuple[Selection, int]:
    """The selection, held to what is there now, and its size. It asks first, unless the user named each one."""
    from jorel.operations.dead_letters import count

    found = await count(database, which)
    if which.ids:
        return which, found.count
    if found.count:
        reason = f" whose reason holds {which.reason!r}" if which.reason else ""
        confirm(f"{verb} {counted(found.count, 'dead letter')}{reason} {scope_of(which.pipeline, which.route)}?", yes)
    return which.model_copy(update={"as_of": found.as_of}), found.count
