"""What the commands that touch stored state share."""

import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import typer

from jorel.cli.terminal import counted
from jorel.errors import JorelError

if TYPE_CHECKING:
    from jorel.store.db.connections import Database, Transaction


PAGE = 1000  # the most that an operation lists at once


class Selected(NamedTuple):
    """The selector's options, as they were typed."""

    where: str | None
    due_after: str | None
    due_before: str | None
    route: str | None
    pipeline: str | None

    @property
    def picks_messages(self) -> bool:
        return (self.where, self.due_after, self.due_before) != (None, None, None)

    async def fields(self, database: Database) -> dict[str, Any]:
        """A duration counts from the database's now, once for the whole command."""
        from jorel.core.times import parse_due, to_datetime

        async def clock(tx: Transaction) -> int:
            return tx.now

        fields: dict[str, Any] = self._asdict()
        now = await database.run(clock)
        for name in ("due_after", "due_before"):
            try:
                fields[name] = None if fields[name] is None else to_datetime(parse_due(fields[name], now))
            except (ValueError, OverflowError) as error:
                reason = error if isinstance(error, ValueError) else "is out of range"
                raise JorelError(f"--{name.replace('_', '-')} {fields[name]!r} {reason}") from None
        return fields

    def in_words(self) -> str:
        said = {"where": self.where, "due after": self.due_after, "due before": self.due_before}
        return "".join(f"{name} {text!r} " for name, text in said.items() if text) + scope_of(self.pipeline, self.route)


def with_database[T](work: Callable[[Database], Awaitable[T]]) -> T:
    import asyncio
    from contextlib import aclosing

    from jorel.config.settings import Settings
    from jorel.store.db.connections import Database
    from jorel.store.db.startup import require_current

    async def run() -> T:
        async with aclosing(Database(Settings().require_postgres_url())) as database:
            await require_current(database)
            return await work(database)

    with refusing_bad_input():
        return asyncio.run(run())


@contextmanager
def refusing_bad_input() -> Iterator[None]:
    from pydantic import ValidationError

    from jorel.operations.inputs import first_problem

    try:
        yield
    except ValidationError as error:
        raise JorelError(first_problem(error.errors())) from None


def scope_of(pipeline: str | None, route: str | None) -> str:
    """The words with which a question says how far an action reaches."""
    on_route = "on every route" if route is None else f"on route {route!r}"
    return f"{on_route} of {'every pipeline' if pipeline is None else f'pipeline {pipeline!r}'}"


def confirm(question: str, yes: bool) -> None:
    if yes:
        return
    if not sys.stdin.isatty():
        raise JorelError(f"{question} There is no terminal to ask: pass --yes to go ahead.")
    typer.confirm(question, abort=True)


async def with_progress[T](label: str, steps: AsyncGenerator[T], done: Callable[[T], int], total: int | None) -> T:
    """Takes running totals to their end, and returns the last."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal, redirect_stdout=False) as progress:
        task = progress.add_task(label, total=total)
        async for step in steps:
            progress.update(task, completed=done(step))
    return step


def tell_more(cursor: str | None) -> None:
    if cursor:
        typer.echo(f"There are more: go on with --cursor {cursor}", err=True)


def tell_unevaluated(count: int | None) -> None:
    if count:
        typer.echo(f"Left out {counted(count, 'message')} that --where could not be evaluated on.", err=True)
