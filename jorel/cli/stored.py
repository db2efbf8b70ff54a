"""What the commands that touch stored state share."""

import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer

from jorel.errors import JorelError

if TYPE_CHECKING:
    from jorel.store.db.connections import Database


PAGE = 1000  # the most that an operation lists at once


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
