"""The plan of a config change: what differs, and what it leaves behind on the old routes."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, Literal

from jorel.config import Config
from jorel.config.outline import Outline, conflicts, outline_of
from jorel.operations.pipelines import graph_faults, is_the_files, live_outlines
from jorel.operations.views import View
from jorel.store import stats
from jorel.store.db.connections import Database, Transaction
from jorel.store.pipelines import registry
from jorel.store.pipelines.registry import Owner
from jorel.store.stats import TOTAL, Gauge

Change = Literal["added", "changed", "removed", "unchanged"]

_NOTHING = Outline("", "", [], [], [], {}, {})


class RouteChange(View):
    route: str
    change: Change
    differences: list[str]
    waiting: int
    """Outputs that go out as the old route planned them."""
    windows: int
    """Open windows, which finish under the old route."""
    dead_letters: int


class PipelineChange(View):
    name: str
    change: Change
    differences: list[str]
    routes: list[RouteChange]
    """Those that differ."""
    problems: list[str]
    """What stands in the way of this change."""


async def plan_managed(database: Database, file: Config, proposed: Config) -> list[PipelineChange]:
    async def plan(tx: Transaction) -> list[PipelineChange]:
        name, outline, others = proposed.name, outline_of(proposed), await live_outlines(tx, file)
        problems = graph_faults(name, outline, others)
        if is_the_files(name, (await registry.entries(tx)).get(name), file):
            problems.append("it belongs to the config file, so applying it needs --take-over")
        before = others.get(name) or (await registry.outlines(tx)).get(name)
        return [_change(name, before, outline, await holdings(tx), problems)]

    return await database.run(plan)


async def plan_file(database: Database, proposed: Config) -> list[PipelineChange]:
    """Against the file of the replica that started last."""

    async def plan(tx: Transaction) -> list[PipelineChange]:
        before, managed = await registry.outlines(tx, Owner.FILE), await registry.outlines(tx, Owner.API)
        after, held = {name: outline_of(each) for name, each in proposed.all.items()}, await holdings(tx)
        changes = []
        for name in after | before:
            if name in managed:
                problems = ["the API owns it, so the file's is ignored until `jorel pipelines release`"]
            elif name in after:
                problems = list(conflicts(name, after[name], after | managed))
            else:
                problems = [f"pipeline {other!r} feeds it" for other, each in managed.items() if name in each.feeds]
            changes.append(_change(name, (before | managed).get(name), after.get(name), held, problems))
        return changes

    return await database.run(plan)


async def holdings(tx: Transaction) -> dict[tuple[str, str], Counter[str]]:
    """The tallies' totals, by pipeline and route."""
    held: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for tally, count in (await stats.read(tx, TOTAL, TOTAL)).items():
        held[tally.pipeline, tally.route][tally.name] += count
    return held


def _change(
    name: str,
    before: Outline | None,
    after: Outline | None,
    held: Mapping[tuple[str, str], Counter[str]],
    problems: list[str],
) -> PipelineChange:
    old, new = before or _NOTHING, after or _NOTHING
    differences = list(_differences(old.settings, new.settings)) if before and after else []
    if [each for each in old.routes if each in new.routes] != [each for each in new.routes if each in old.routes]:
        differences.append(f"the order of routes: {', '.join(old.routes)} -> {', '.join(new.routes)}")
    routes = [
        RouteChange(
            route=route,
            change=_kind(was, will, True),
            differences=list(_differences(was, will)) if was and will else [],
            waiting=held[name, route][Gauge.WAITING],
            windows=held[name, route][Gauge.WINDOWS],
            dead_letters=held[name, route][Gauge.DEAD_LETTERS],
        )
        for route in old.routes | new.routes
        if (was := old.routes.get(route)) != (will := new.routes.get(route))
    ]
    change = _kind(before, after, bool(differences or routes))
    return PipelineChange(name=name, change=change, differences=differences, routes=routes, problems=problems)


def _kind(before: object, after: object, differs: bool) -> Change:
    return "added" if not before else "removed" if not after else "changed" if differs else "unchanged"


def _differences(before: Mapping[str, Any], after: Mapping[str, Any]) -> Iterator[str]:
    def shown(value: Any) -> str:
        return "(none)" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

    for key in {**before, **after}:
        if before.get(key) != after.get(key):
            yield f"{key}: {shown(before.get(key))} -> {shown(after.get(key))}"
