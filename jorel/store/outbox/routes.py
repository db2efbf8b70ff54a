"""The routes' table, as operators use it: which routes there are, and which are paused."""

from typing import NamedTuple

from jorel.store.db.connections import Transaction


class RouteRow(NamedTuple):
    pipeline: str
    name: str
    paused: bool
    held_until: int  # until when a limit on the whole route last kept a message back


async def routes_of(tx: Transaction, pipelines: list[str]) -> list[RouteRow]:
    query = "SELECT pipeline, name, paused, held_until FROM routes WHERE pipeline = ANY (%s)"
    return await tx.rows_of(RouteRow, query, pipelines)


def set_paused(tx: Transaction, route: RouteRow, paused: bool) -> None:
    tx.write("UPDATE routes SET paused = %s WHERE pipeline = %s AND name = %s", paused, route.pipeline, route.name)
