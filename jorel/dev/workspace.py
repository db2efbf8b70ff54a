"""The `.jorel` folder: `jorel dev` keeps its data there, and tells commands in other terminals how to reach it."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path

from jorel.dev.locks import try_lock, write_private
from jorel.errors import JorelError

FOLDER = Path(".jorel")
_VARIABLES = FOLDER / "variables.json"
_SERVERS = ("PUBSUB_EMULATOR_HOST", "JOR_EL_POSTGRES_URL")


@contextlib.contextmanager
def claimed() -> Iterator[None]:
    try:
        FOLDER.mkdir(0o700, exist_ok=True)
        (FOLDER / ".gitignore").write_text("*\n")
    except OSError as error:
        raise JorelError(f"cannot keep data in {FOLDER.absolute()}: {error.strerror}") from None
    if (claim := try_lock(FOLDER)) is None:
        raise JorelError("`jorel dev` is already running in this folder; for a second replica, use `jorel run`")
    try:
        _VARIABLES.unlink(missing_ok=True)
        yield
    finally:
        _VARIABLES.unlink(missing_ok=True)
        os.close(claim)


def share(variables: dict[str, str]) -> None:
    write_private(_VARIABLES, json.dumps(variables))


def join() -> bool:
    """Take the variables of a `jorel dev` that runs in this folder, unless those already set point elsewhere."""
    try:
        variables: dict[str, str] = json.loads(_VARIABLES.read_text())
    except OSError, ValueError:
        return False
    if (claim := try_lock(FOLDER)) is not None:
        os.close(claim)  # left behind by one that was killed
        return False
    if any(os.environ.get(name) not in (None, "", variables[name]) for name in _SERVERS):
        return False
    missing = {name: value for name, value in variables.items() if not os.environ.get(name)}
    os.environ.update(missing)
    return any(name in missing for name in _SERVERS)
