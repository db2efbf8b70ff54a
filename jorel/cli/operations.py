"""Commands that show what is stored, and act on it."""

from typing import TYPE_CHECKING, Annotated

import typer

from jorel.cli.options import AsJson, InPipeline, OnRoute, Type, Yes
from jorel.cli.stored import PAGE, confirm, scope_of, with_database
from jorel.cli.terminal import counted, print_json

if TYPE_CHECKING:
    from jorel.operations.routes import Rerouted
    from jorel.store.db.connections import Database

commands = typer.Typer()

Id = Annotated[str, typer.Argument(metavar="ID", help="The aggregation-id.")]
Route = Annotated[str, typer.Argument(metavar="ROUTE", help="The route's name.")]


@commands.command()
def status(pipeline: InPipeline = None, as_json: AsJson = False) -> None:
    """Show for each route what waits, what is overdue and what is dead."""
    from jorel.cli import reports
    from jorel.operations.status import status

    found = with_database(lambda database: status(database, pipeline))
    if as_json:
        pipelines = {each.name: each.model_dump(mode="json", exclude={"name"}) for each in found.pipelines}
        print_json([each.model_dump(mode="json") | pipelines[each.pipeline] for each in found.routes])
    else:
        reports.status(found)


@commands.command()
def trace(
    key_id: Id,
    message_type: Type = None,
    pipeline: InPipeline = None,
    limit: Annotated[int, typer.Option(min=1, max=PAGE, help="The most events to show.")] = 200,
    as_json: AsJson = False,
) -> None:
    """Tell what happened to an id's messages, and what of them waits."""
    from jorel.cli import reports
    from jorel.operations.trace import TraceQuery, trace

    story = with_database(
        lambda database: trace(database, TraceQuery(id=key_id, type=message_type, pipeline=pipeline, limit=limit))
    )
    if as_json:
        lists, kinds = (
            story.model_dump(mode="json"),
            {"events": "event", "waiting": "waiting", "dead_letters": "dead-letter"},
        )
        print_json([{"kind": kind, **each} for name, kind in kinds.items() for each in lists[name]])
    else:
        reports.trace(story)
    if story.truncated:
        typer.echo("This key has more than is shown.", err=True)


@commands.command()
def pause(route: Route, pipeline: InPipeline = None) -> None:
    """Stop a route from publishing. It still stores."""
    _set_paused(route, pipeline, True)


@commands.command()
def resume(route: Route, pipeline: InPipeline = None) -> None:
    """Let a paused route publish again."""
    _set_paused(route, pipeline, False)


def _set_paused(route: str, pipeline: str | None, paused: bool) -> None:
    from jorel.cli import reports
    from jorel.operations import routes
    from jorel.operations.inputs import RouteName

    reports.paused(
        with_database(lambda database: routes.set_paused(database, RouteName(route=route, pipeline=pipeline), paused))
    )


@commands.command()
def reroute(
    old: Annotated[str, typer.Argument(metavar="OLD", help="What they wait for: a topic, sink:NAME or pipeline:NAME.")],
    new: Annotated[str, typer.Argument(metavar="NEW", help="Where to send them, in the same form.")],
    route: OnRoute = None,
    pipeline: InPipeline = None,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Move the messages that wait for one topic, sink or pipeline to another."""
    from jorel.cli import reports
    from jorel.operations import routes

    async def work(database: Database) -> Rerouted:
        order = routes.Reroute(old=old, new=new, route=route, pipeline=pipeline)
        if not yes:
            found = await routes.count_bound_for(database, order)
            order.as_of = found.as_of
            if found.count:
                messages = f"{counted(found.count, 'waiting message')} {scope_of(pipeline, route)}"
                confirm(f"Send {messages} to {new!r} instead of {old!r}?", yes)
        return await routes.reroute(database, order)

    done = with_database(work)
    print_json(done.model_dump(mode="json")) if as_json else reports.rerouted(done)
