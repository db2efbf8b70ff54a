"""`jorel audit`: who did what."""

from typing import Annotated

import typer

from jorel.cli.options import AsJson, InPipeline
from jorel.cli.stored import PAGE, tell_more, with_database
from jorel.cli.terminal import print_json, print_table

commands = typer.Typer()


@commands.command()
def audit(
    key_id: Annotated[str | None, typer.Option("--id", help="Only actions that named this aggregation-id.")] = None,
    pipeline: InPipeline = None,
    limit: Annotated[int, typer.Option(min=1, max=PAGE, help="The most to list.")] = 100,
    cursor: Annotated[str | None, typer.Option(help="Go on from where an earlier list stopped.")] = None,
    as_json: AsJson = False,
) -> None:
    """List who did what in the last 90 days, newest first."""
    from jorel.operations.audit import AuditQuery, page

    found = with_database(
        lambda database: page(database, AuditQuery(id=key_id, pipeline=pipeline, limit=limit, cursor=cursor))
    )
    if as_json:
        print_json([each.model_dump(mode="json") for each in found.items])
    elif found.items:
        rows = [
            (
                f"{each.at:%Y-%m-%dT%H:%M:%SZ}",
                each.who,
                each.action,
                each.pipeline,
                each.route,
                each.target or None,
                f"{each.count:,}",
            )
            for each in found.items
        ]
        print_table(["time", "who", "action", "pipeline", "route", "target", "count"], rows)
    else:
        print("No action is recorded.")
    tell_more(found.next)
