"""Looking up the pipeline and the route that an operator named, so that a slip never reads as "nothing there"."""

from difflib import get_close_matches

from jorel.admin.inputs import Ambiguous, NotFound, RouteName, RouteScope
from jorel.store.database import Row, Transaction


async def pipelines_in(tx: Transaction, pipeline: str | None) -> list[str]:
    """The one that was asked for, or else all."""
    names = [name for (name,) in await tx.rows("SELECT name FROM pipelines ORDER BY name")]
    if pipeline is not None and pipeline not in names:
        raise NotFound(f"there is no pipeline {pipeline!r}")
    return names if pipeline is None else [pipeline]


async def pipelines_of(tx: Transaction, scope: RouteScope) -> list[str]:
    """The same, once the scope's route is found in one of them."""
    pipelines = await pipelines_in(tx, scope.pipeline)
    if scope.route:
        await _routes_named(tx, pipelines, scope.route)
    return pipelines


async def find_route(tx: Transaction, name: RouteName) -> tuple[str, bool]:
    """The route's pipeline, and whether it is paused."""
    found = await _routes_named(tx, await pipelines_in(tx, name.pipeline), name.route)
    if len(found) > 1:
        raise Ambiguous(f"the pipelines {', '.join(each[0] for each in found)} have a route {name.route!r}: say which")
    return found[0][0], found[0][1]


def nearest(name: str, names: list[str]) -> str:
    return "".join(f": did you mean {match!r}?" for match in get_close_matches(name, names, 1))


async def _routes_named(tx: Transaction, pipelines: list[str], route: str) -> list[Row]:
    rows = await tx.rows("SELECT name, pipeline, paused FROM routes WHERE pipeline = ANY (%s)", pipelines)
    if not (found := [row[1:] for row in rows if row[0] == route]):
        raise NotFound(f"there is no route {route!r}{nearest(route, [row[0] for row in rows])}")
    return found
