"""Running the service, and preparing its database."""

import signal
import sys
from functools import partial
from typing import Annotated

import typer

from jorel.cli.options import DEFAULT_CONFIG, ConfigPath

commands = typer.Typer()


@commands.command()
def run(config: ConfigPath = DEFAULT_CONFIG) -> None:
    """Run one replica."""
    # Nothing is in hand while the imports load, so a stop then is a clean one too.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    from jorel.config import load_config
    from jorel.config.settings import Settings

    loaded, settings = load_config(config), Settings()
    url = settings.require_postgres_url()

    from jorel.cli.live import run_until_stopped
    from jorel.service.replica import run_replica
    from jorel.web.beside import admin_side, listen

    listener = None if settings.http_port is None else listen(settings.http_host, settings.http_port)
    beside = partial(admin_side, listener, settings.admin_token)
    run_until_stopped(lambda stop: run_replica(loaded, url, stop, beside=beside))


@commands.command()
def migrate(
    sql: Annotated[bool, typer.Option("--sql", help="Print the SQL that creates the tables instead.")] = False,
) -> None:
    """Create or upgrade the tables."""
    import asyncio
    from contextlib import aclosing

    from jorel.config.settings import Settings
    from jorel.store.db.connections import Database
    from jorel.store.db.migrate import create_tables_sql
    from jorel.store.db.revision import REVISION
    from jorel.store.db.startup import upgrade

    def show(what: str, done: int, total: int) -> None:
        print(f"Upgrading the tables, {what}: {done:,} of {total:,}", file=sys.stderr, flush=True)

    async def apply() -> bool:
        async with aclosing(Database(Settings().require_postgres_url())) as database:
            return await upgrade(database, show)

    if sql:
        print(create_tables_sql(), end="")
    else:
        print(f"The tables are {'now' if asyncio.run(apply()) else 'already'} at version {REVISION}.")
