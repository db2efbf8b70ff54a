from functools import cache
from typing import TYPE_CHECKING, Annotated

import typer

from jorel.cli.options import DEFAULT_CONFIG, AsJson, ConfigPath, DueAfter, DueBefore, InPipeline, OnRoute, Where, Yes
from jorel.cli.stored import PAGE, Selected, confirm, refusing_bad_input, tell_unevaluated, with_database, with_progress
from jorel.cli.terminal import counted, parse_attributes, print_json, print_table, printable
from jorel.errors import JorelError

if TYPE_CHECKING:
    from jorel.operations.dead_letters import DeadLetterView, Purged, Replayed, Selection
    from jorel.store.db.connections import Database

commands = typer.Typer(help="List, show, replay or purge messages that could not go on.", no_args_is_help=True)

Ids = Annotated[list[int] | None, typer.Argument(metavar="[ID]...", help="Dead letters, by id.")]
Reason = Annotated[str | None, typer.Option(help="Only those whose reason holds this text.")]
Everything = Annotated[bool, typer.Option("--all", help="Every dead letter.")]


@commands.command("list")
def list_(
    where: Where = None,
    due_after: DueAfter = None,
    due_before: DueBefore = None,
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
        fields, unevaluated = await Selected(where, due_after, due_before, route, pipeline).fields(database), 0
        while cursor and (room := min(limit - len(letters), PAGE)):
            query = PageQuery(**fields, reason=reason, limit=room, cursor=int(cursor))
            found = await page(database, query)
            letters, cursor, unevaluated = letters + found.items, found.next, unevaluated + found.unevaluated
        tell_unevaluated(unevaluated)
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
        typer.echo(f"There are more: go on with --after {more}.", err=True)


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
    where: Where = None,
    due_after: DueAfter = None,
    due_before: DueBefore = None,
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
    from jorel.config import load_config
    from jorel.operations import dead_letters
    from jorel.operations.pipelines import finder

    selected = _meant(Selected(where, due_after, due_before, route, pipeline), ids, reason, everything)
    with refusing_bad_input():
        mend = dead_letters.Mend(set=parse_attributes(set_ or ()), unset=unset or [])

    async def work(database: Database) -> Replayed:
        agreed, total = await _agreed(database, selected, ids, reason, "Replay", yes)
        steps = dead_letters.replay(database, agreed, mend, await finder(database, cache(lambda: load_config(config))))
        return await with_progress("Replaying", steps, lambda at: at.replayed + at.dead_again + at.cancelled, total)

    done = with_database(work)
    print(f"Replayed {done.replayed:,}." + f" Left {done.cancelled:,} whose key was cancelled." * bool(done.cancelled))
    if done.dead_again:
        raise JorelError(f"{done.dead_again:,} failed again, and have new ids: see `jorel dead-letters list`")


@commands.command()
def purge(
    ids: Ids = None,
    where: Where = None,
    due_after: DueAfter = None,
    due_before: DueBefore = None,
    route: OnRoute = None,
    reason: Reason = None,
    pipeline: InPipeline = None,
    everything: Everything = False,
    yes: Yes = False,
) -> None:
    """Delete dead letters for good."""
    from jorel.operations import dead_letters

    selected = _meant(Selected(where, due_after, due_before, route, pipeline), ids, reason, everything)

    async def work(database: Database) -> Purged:
        agreed, total = await _agreed(database, selected, ids, reason, "Delete", yes)
        return await with_progress("Purging", dead_letters.purge(database, agreed), lambda at: at.purged, total)

    print(f"Purged {with_database(work).purged:,}.")


def _meant(selected: Selected, ids: list[int] | None, reason: str | None, everything: bool) -> Selected:
    if not (ids or reason or everything or selected.pipeline or selected.route is not None or selected.picks_messages):
        raise JorelError("say which dead letters: give ids, --where, a time, --route, --reason, --pipeline or --all")
    return selected


async def _agreed(
    database: Database, selected: Selected, ids: list[int] | None, reason: str | None, verb: str, yes: bool
) -> tuple[Selection, int]:
    """The selection, held to what is there now, and its size. It asks first, unless the user named each one."""
    from jorel.operations.dead_letters import Selection, count

    which = Selection(**await selected.fields(database), ids=ids or [], reason=reason, all=True)
    found = await with_progress("Counting", count(database, which), lambda at: at.count, None)
    tell_unevaluated(found.unevaluated)
    if ids:
        return which, found.count
    if found.count:
        holding = f" whose reason holds {reason!r}" if reason else ""
        confirm(f"{verb} {counted(found.count, 'dead letter')}{holding} {selected.in_words()}?", yes)
    return which.model_copy(update={"as_of": found.as_of}), found.count
