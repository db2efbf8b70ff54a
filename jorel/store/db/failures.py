"""Telling an outage, which is retried, from a lost race and from a statement that can never work."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import psycopg

from jorel.errors import JorelError

_REFUSED_LOGIN = re.compile(
    r"authentication failed|no password supplied|(role|database) \".*\" does not exist|pg_hba\.conf"
    r"|permission denied for database|not permitted to log in|invalid .* value|invalid port|no such (user|database)"
)


class Unavailable(JorelError):
    """The database did not do the work, or did not say that it had. Nothing is wrong with the work itself."""


class LoginRefused(Unavailable):
    """At start this is a mistake in the settings. Later it is an outage like any other."""


class Contended(Unavailable):
    """Lost a deadlock or a race, or gave up on a lock."""


class DiskFull(Unavailable):
    """Work that needs no more room can still succeed."""


class BrokenQuery(JorelError):
    """Postgres cannot run a statement at all. Trying again would not help, and no message is at fault."""


@contextmanager
def translated_errors() -> Iterator[None]:
    """Tells the database's faults from the work's, which are raised as they are."""
    try:
        yield
    except (psycopg.errors.DeadlockDetected, psycopg.errors.LockNotAvailable) as error:
        raise Contended(f"Postgres: {first_line(error)}") from None
    except psycopg.errors.DiskFull as error:
        raise DiskFull(f"Postgres: {first_line(error)}") from None
    except psycopg.errors.InsufficientPrivilege as error:
        raise Unavailable(f"Postgres: {first_line(error)}") from None  # it works again once the right is granted
    except (psycopg.ProgrammingError, psycopg.NotSupportedError) as error:
        if isinstance(error, psycopg.errors.InvalidCatalogName):
            raise LoginRefused(f"Postgres: {first_line(error)}") from None
        raise BrokenQuery(
            f"Postgres cannot run one of Jor-El's statements ({first_line(error)}): "
            "unless a later release has changed the tables, this is a bug"
        ) from error
    except psycopg.Error as error:
        if isinstance(error, psycopg.IntegrityError) and error.diag.table_name == "keys":
            raise Contended("another transaction got to the same key first") from None
        if isinstance(error, psycopg.errors.NotNullViolation) and error.diag.table_name == "receipts":
            raise Contended("another batch stored the same message") from None
        # Classes 22, 23 and 54 are bad data, a broken constraint and a value past a limit.
        if isinstance(error, psycopg.DataError) or (error.sqlstate or "").startswith(("23", "54")):
            raise
        kind = LoginRefused if _REFUSED_LOGIN.search(str(error)) else Unavailable
        raise kind(f"Postgres: {first_line(error)}") from None


def first_line(error: BaseException) -> str:
    """The lines after the first can quote a row."""
    return " ".join(str(error).partition("\n")[0].split())
