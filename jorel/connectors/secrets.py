"""Secrets, which a config names by their environment variables."""

import os

from jorel.errors import JorelError


def secret(variable: str, needed_by: str) -> str:
    """A mounted secret often ends in a newline, which no header can hold."""
    value = os.environ.get(variable, "").strip()
    if not value:
        raise JorelError(f"{needed_by} needs the environment variable {variable}, which is not set")
    if not (value.isascii() and value.isprintable()):
        raise JorelError(f"{needed_by} needs the environment variable {variable} to be one line of ASCII")
    return value
