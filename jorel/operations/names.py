"""Looking up the pipeline and the route that an operator named, so that a slip never reads as "nothing there"."""

from difflib import get_close_matches

from jorel.operations.inputs import Ambiguous, NotFound, RouteName, RouteScope
from jorel.store.db.connections import Transaction
from jorel.store.outbox.routes import RouteRow, routes_of
from jorel.store.pipelines.listing import pipeline_names


async def pipelines_in(tx: Transaction, pipeline: str | None) -> list[str]:
    """The one that was asked for, or else all."""
    names = await pipeline_names(tx)
    if pipeline is not None and pipeline not in names:
        raise NotFound(f"there is no pipeline {pipeline!r}")
    return names if pipeline is None else [pipeline]


async def pipelines_of(tx: Transaction, scope: RouteScope) -> list[str]:
    """The same, once the scope's route is found in one of them."""
    pipelines = await pipelines_in(tx, scope.pipeline)
    if scope.route:
        await _routes_named(tx, pipelines, scope.route)
    return pipelines


async def find_route(tx: Transaction, name: RouteName) -> RouteRow:
    found = await _routes_named(tx, await pipelines_in(tx, name.pipeline), name.route)
    if len(found) > 1:
        pipelines = ", ".join(each.pipeline for each in found)
        raise Ambiguous(f"the pipelines {pipelines} have a route {name.route!r}: say which")
    return found[0]


def nearest(name: str, names: list[str]) -> str:
    return "".join(f": did you mean {match!r}?" for match in get_close_matches(name, names, 1))


async def _routes_named(tx: Transaction, pipelines: list[str], route: str) -> list[RouteRow]:
    rows = await routes_of(tx, pipelines)
    if not (found := [row for row in rows if row.name == route]):
        raise NotFound(f"there is no route {route!r}{nearest(route, [row.name for row in rows])}")
    return found
