"""The routes' table, as operators use it: which routes there are, and which are paused."""

from typing import NamedTuple

from jorel.store.db.connections import Transaction


class RouteRow(NamedTuple):
    pipeline: str
    name: str
    paused: bool


async def routes_of(tx: Transaction, pipelines: list[str]) -> list[RouteRow]:
    return await tx.rows_of(RouteRow, "SELECT pipeline, name, paused FROM routes WHERE pipeline = ANY (%s)", pipelines)


def set_paused(tx: Transaction, route: RouteRow, paused: bool) -> None:
    tx.write("UPDATE routes SET paused = %s WHERE pipeline = %s AND name = %s", paused, route.pipeline, route.name)
