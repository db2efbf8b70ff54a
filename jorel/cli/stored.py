"""What the commands that touch stored state share."""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

import typer

from jorel.errors import JorelError

if TYPE_CHECKING:
    from jorel.store.database import Database

T = TypeVar("T")


def with_database(work: Callable[[Database], Awaitable[T]]) -> T:
    import asyncio
    from contextlib import aclosing

    from jorel.config.settings import Settings
    from jorel.store.database import Database
    from jorel.store.startup import require_current

    async def run() -> T:
        async with aclosing(Database(Settings().require_postgres_url())) as database:
            await require_current(database)
            return await work(database)

    return asyncio.run(run())


def confirm(question: str, yes: bool) -> None:
    if yes:
        return
    if not sys.stdin.isatty():
        raise JorelError(f"{question} There is no terminal to ask: pass --yes to go ahead.")
    typer.confirm(question, abort=True)
