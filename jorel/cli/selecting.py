"""The commands that take a selector: they list, export, cancel, flush and erase waiting messages."""

import sys
from collections.abc import AsyncGenerator, Callable, Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from jorel.cli.options import AsJson, DueAfter, DueBefore, InPipeline, OnRoute, Type, Where, Yes
from jorel.cli.stored import PAGE, Selected, confirm, tell_more, tell_unevaluated, with_database, with_progress
from jorel.cli.terminal import print_json
from jorel.errors import JorelError

if TYPE_CHECKING:
    from jorel.operations.bulk import Swept
    from jorel.operations.controls import Controlled
    from jorel.operations.inputs import KeyNames
    from jorel.operations.waiting import Waiting
    from jorel.store.db.connections import Database

commands = typer.Typer()

Ids = Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="Aggregation-ids.")]
OnlyWindows = Annotated[bool, typer.Option("--windows", help="Only what waits in windows.")]

_WORDS = {"cancel": ("Cancelling", "Cancelled"), "flush": ("Flushing", "Flushed"), "erase": ("Erasing", "Erased")}


@commands.command()
def waiting(
    where: Where = None,
    due_after: DueAfter = None,
    due_before: DueBefore = None,
    route: OnRoute = None,
    pipeline: InPipeline = None,
    windows: OnlyWindows = False,
    bodies: Annotated[bool, typer.Option("--bodies", help="Show each message's body.")] = False,
    limit: Annotated[int, typer.Option(min=1, help="The most to list.")] = 1000,
    cursor: Annotated[str | None, typer.Option(help="Go on from where an earlier list stopped.")] = None,
    as_json: AsJson = False,
) -> None:
    """List waiting messages, soonest first, and then open windows."""
    from jorel.cli import reports
    from jorel.operations.waiting import WaitingQuery, waiting

    items: list[Waiting] = []

    async def pages(database: Database) -> AsyncGenerator[tuple[str | None, int]]:
        fields = await Selected(where, due_after, due_before, route, pipeline).fields(database)
        fields |= {"only": "windows" if windows else None, "bodies": bodies}
        after, unevaluated = cursor, 0
        while True:
            query = WaitingQuery(**fields, limit=min(limit - len(items), PAGE), cursor=after)
            page = await waiting(database, query, with_total=False)
            items.extend(page.items)
            yield (after := page.next), (unevaluated := unevaluated + page.unevaluated)
            if not after or len(items) >= limit:
                return

    more, unevaluated = with_database(lambda db: with_progress("Looking", pages(db), lambda _: len(items), None))
    if as_json:
        hidden = set() if bodies else {"data", "data_base64"}
        print_json([each.model_dump(mode="json", exclude=hidden) for each in items])
    else:
        reports.waiting(items, bodies)
    tell_unevaluated(unevaluated)
    tell_more(more)


@commands.command()
def export(
    where: Where = None,
    due_after: DueAfter = None,
    due_before: DueBefore = None,
    route: OnRoute = None,
    pipeline: InPipeline = None,
    windows: OnlyWindows = False,
) -> None:
    """Write waiting messages, with their exact bodies, as lines of JSON."""
    from jorel.operations import bulk
    from jorel.operations.waiting import Listing, export
    from jorel.store.taking import Verb

    async def written(database: Database, query: Listing) -> AsyncGenerator[tuple[int, int]]:
        looked_at = unevaluated = 0
        async for part in export(database, query):
            sys.stdout.buffer.write(part.lines)
            yield (looked_at := looked_at + part.looked_at), (unevaluated := unevaluated + part.unevaluated)

    async def work(database: Database) -> tuple[int, int]:
        fields = await Selected(where, due_after, due_before, route, pipeline).fields(database)
        query = Listing(**fields, only="windows" if windows else None)
        extent = await database.run(bulk.extent, query, Verb.CANCEL)
        return await with_progress("Exporting", written(database, query), lambda at: at[0], extent)

    tell_unevaluated(with_database(work)[1])


@commands.command()
def cancel(
    ids: Ids = None,
    message_type: Type = None,
    where: Where = None,
    due_after: DueAfter = None,
    due_before: DueBefore = None,
    route: OnRoute = None,
    pipeline: InPipeline = None,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Drop the waiting messages of some keys, or those that a selector selects."""
    from jorel.cli import reports
    from jorel.operations import controls

    selected = Selected(where, due_after, due_before, route, pipeline)
    if names := _names("cancel", ids, message_type, selected):
        _show(with_database(lambda database: controls.cancel_each(database, names())), reports.cancelled, as_json)
    else:
        _sweep("cancel", selected, yes, as_json)


@commands.command()
def flush(
    ids: Ids = None,
    message_type: Type = None,
    where: Where = None,
    due_after: DueAfter = None,
    due_before: DueBefore = None,
    route: Annotated[str | None, typer.Option(help="Only this route. Alone, it fires the route's windows.")] = None,
    pipeline: InPipeline = None,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Send now what some keys hold or a selector selects, or fire all of a route's windows."""
    from jorel.cli import reports
    from jorel.operations import controls, routes
    from jorel.operations.inputs import RouteName

    selected = Selected(where, due_after, due_before, route, pipeline)
    if names := _names("flush", ids, message_type, selected):
        _show(with_database(lambda database: controls.flush_each(database, names())), reports.flushed, as_json)
    elif route is None or selected.picks_messages:
        _sweep("flush", selected, yes, as_json)
    else:
        fired = with_database(lambda database: routes.flush(database, RouteName(route=route, pipeline=pipeline)))
        print_json(fired.model_dump(mode="json")) if as_json else reports.route_flushed(fired)


@commands.command()
def erase(
    where: Where = None,
    due_after: DueAfter = None,
    due_before: DueBefore = None,
    route: OnRoute = None,
    pipeline: InPipeline = None,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Remove the selected messages wherever they are stored, and their keys' history."""
    selected = Selected(where, due_after, due_before, route, pipeline)
    if not selected.picks_messages and route is None:
        raise JorelError("say what to erase: give --where, --due-after, --due-before or --route")
    _sweep("erase", selected, yes, as_json)


def _names(
    command: str, ids: list[str] | None, message_type: str | None, selected: Selected
) -> Callable[[], KeyNames] | None:
    """None if the command is to go by its selector."""
    from jorel.operations.inputs import KeyNames

    selects = selected.picks_messages or selected.route is not None
    if selects == bool(ids) or (selects and message_type is not None):
        raise JorelError(
            f"{command} takes either IDs, with --type if need be, or --where, --due-after, --due-before or --route"
        )
    return (lambda: KeyNames(ids=ids, type=message_type, pipeline=selected.pipeline)) if ids else None


def _show[T: Controlled](answers: Sequence[T], report: Callable[[T], None], as_json: bool) -> None:
    if as_json:
        dumped = [each.model_dump(mode="json") for each in answers]
        return print_json(dumped if len(dumped) > 1 else dumped[0])
    for each in answers:
        report(each)
    return None


def _sweep(command: str, selected: Selected, yes: bool, as_json: bool) -> None:
    from jorel.cli import reports
    from jorel.operations import bulk
    from jorel.store.taking import Verb

    verb, (doing, did) = Verb(command), _WORDS[command]

    def looked_at(tally: bulk.Tally) -> int:
        return tally.looked_at

    async def work(database: Database) -> Swept:
        order = bulk.Order(**await selected.fields(database))
        extent = await database.run(bulk.extent, order, verb)
        if not yes:
            found = await with_progress("Counting", bulk.count(database, order, verb), looked_at, extent)
            order.as_of = found.as_of
            if found.count:
                tell_unevaluated(found.unevaluated)
                confirm(f"{command.capitalize()} {reports.tallied(found)} {selected.in_words()}?", yes)
        return await with_progress(doing, bulk.sweep(database, order, verb), looked_at, extent)

    done = with_database(work)
    print_json(done.model_dump(mode="json")) if as_json else reports.swept(did, done)
    tell_unevaluated(done.unevaluated)
