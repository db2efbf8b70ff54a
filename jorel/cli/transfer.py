"""Moving stored state: to a backup, back from one, and in from the original Jor-El."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated

import typer

from jorel.cli.options import DEFAULT_CONFIG, ConfigPath, Yes
from jorel.cli.stored import confirm, with_database
from jorel.cli.terminal import counted
from jorel.errors import JorelError

if TYPE_CHECKING:
    from jorel.operations.original import Imported
    from jorel.store.backup import Snapshot
    from jorel.store.db.connections import Database

commands = typer.Typer()

_STREAM = Path("-")


@commands.command()
def backup(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Where to write it; - is standard output.")],
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
) -> None:
    """Save all stored state, from one snapshot, while the service runs."""
    from jorel.store import backup as backups

    async def checked_url(database: Database) -> str:
        return database.url

    if file == _STREAM and sys.stdout.isatty():
        raise JorelError("a backup is binary: name a file, or redirect standard output")
    url = with_database(checked_url)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))  # so that the partial file is removed
    try:
        with nullcontext(sys.stdout.buffer) if file == _STREAM else _whole_or_absent(file, force) as output:
            snapshot = backups.backup(url, output)
            output.flush()
    except OSError as error:
        raise JorelError(f"cannot write {file}: {error.strerror}") from None
    typer.echo(f"Saved {_summary(snapshot)}.", err=file == _STREAM)


@commands.command()
def restore(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", readable=False, help="What `jorel backup` wrote; - is standard input.")
    ],
) -> None:
    """Load a backup into an empty database, all or nothing."""
    from jorel.config.settings import Settings
    from jorel.store import backup as backups

    url = Settings().require_postgres_url()
    try:
        with nullcontext(sys.stdin.buffer) if file == _STREAM else file.open("rb") as source:
            snapshot = backups.restore(url, source)
    except OSError as error:
        raise JorelError(f"cannot read {file}: {error.strerror}") from None
    print(f"Restored {_summary(snapshot)}.")


@commands.command("import-original")
def import_original(
    source: Annotated[
        str | None,
        typer.Option(
            "--from",
            metavar="URL",
            envvar="JOR_EL_ORIGINAL_POSTGRES_URL",
            help="The original's database, if it is not JOR_EL_POSTGRES_URL. The variable keeps it out of `ps`.",
        ),
    ] = None,
    stopped_at: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="When the original stopped. Its rows count as published then, or else now."),
    ] = None,
    yes: Yes = False,
    config: ConfigPath = DEFAULT_CONFIG,
) -> None:
    """Move the waiting rows out of the original Jor-El's table, through today's routes. Safe to run again."""
    from rich.console import Console
    from rich.progress import Progress

    from jorel.config import load_config
    from jorel.core.times import parse_instant
    from jorel.operations import original
    from jorel.store.original import connected

    pipeline = load_config(config).pipeline
    try:
        published = None if stopped_at is None else parse_instant(stopped_at)
    except ValueError as error:
        raise JorelError(f"--stopped-at {error}") from None

    async def work(database: Database) -> tuple[Imported, int]:
        done, console = original.Imported(), Console(stderr=True)
        async with connected((source or database.url).strip()) as connection:
            as_of = None if yes else await connection.snapshot()
            if total := await connection.count():
                confirm(f"Move {total:,} rows out of the original's table? The original must be stopped.", yes)
            with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
                task = progress.add_task("Moving", total=total)
                async for done in original.move(connection, database, pipeline, published, as_of):
                    progress.update(task, completed=done.moved + done.stored_before)
            return done, await connection.count()

    done, left = with_database(work)
    table = f"has gained {counted(left, 'row')}: stop the original, and run this again" if left else "is empty"
    print(f"Moved {done.moved:,} messages. The original's table {table}.")
    if done.stored_before:
        print(f"An earlier run had already stored {done.stored_before:,} more.")
    if done.dead:
        print(f"{done.dead:,} became dead letters: see `jorel dead-letters list`.")


@contextmanager
def _whole_or_absent(path: Path, force: bool) -> Iterator[IO[bytes]]:
    """A file that only its owner can read, and that gets its name once it is complete and on disk."""
    import tempfile

    if os.path.lexists(path) and not (force and path.is_file() and not path.is_symlink()):
        raise JorelError(f"{path} exists: give another name, or pass --force to replace a regular file")
    descriptor, partial = tempfile.mkstemp(".partial", ".jorel-backup-", path.parent)
    try:
        with open(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        os.replace(partial, path)
    finally:
        Path(partial).unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    os.fsync(folder)
    os.close(folder)


def _summary(snapshot: Snapshot) -> str:
    from jorel.core.times import SECOND, format_instant

    rows = snapshot.rows
    return (
        f"{sum(rows.values()):,} rows as of {format_instant(snapshot.taken // SECOND * SECOND)}: "
        f"{counted(rows['outbox'], 'waiting message')}, {counted(rows['keys'], 'key')} "
        f"and {counted(rows['dead_letters'], 'dead letter')}"
    )
