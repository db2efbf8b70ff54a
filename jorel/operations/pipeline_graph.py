"""Pipelines, and what they read and send to, as Mermaid."""

from collections.abc import Mapping

from jorel.config.outline import Outline
from jorel.store.db.connections import Database
from jorel.store.pipelines import registry

_SHAPES = {
    "pipeline": '["{}"]',
    "subscription": '(["{}"])',
    "source": '(["{}"])',
    "topic": '[/"{}"/]',
    "sink": '[("{}")]',
}


async def graph(database: Database) -> str:
    return mermaid(await database.run(registry.outlines))


def mermaid(outlines: Mapping[str, Outline]) -> str:
    """The schema allows no quote or bracket in any of these names."""
    ids: dict[tuple[str, str], str] = {}

    def node(kind: str, name: str) -> str:
        return ids.setdefault((kind, name), f"n{len(ids)}")

    edges = []
    for name, outline in outlines.items():
        own = node("pipeline", name)
        edges += [(node("subscription", each), own) for each in outline.subscriptions]
        if outline.source:
            edges.append((node("source", f"{name}/{outline.source}"), own))
        for kind, targets in (("pipeline", outline.feeds), ("topic", outline.topics), ("sink", outline.sinks)):
            edges += [(own, node(kind, target)) for target in targets]
    nodes = [each + _SHAPES[kind].format(name.rpartition("/")[2]) for (kind, name), each in ids.items()]
    return "\n  ".join(["flowchart LR", *nodes, *(f"{start} --> {end}" for start, end in edges)])
