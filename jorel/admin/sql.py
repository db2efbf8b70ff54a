"""Running SQLAlchemy Core queries, which suit filters that vary, on the store's transactions."""

from typing import Any

from sqlalchemy import ClauseElement
from sqlalchemy.dialects.postgresql.psycopg import PGDialect_psycopg

from jorel.store.database import Row, Transaction

_DIALECT = PGDialect_psycopg()  # type: ignore[no-untyped-call]


async def fetch(tx: Transaction, query: ClauseElement) -> list[Row]:
    compiled: Any = query.compile(dialect=_DIALECT, compile_kwargs={"render_postcompile": True})
    return await tx.rows(str(compiled), **compiled.params)
