"""Turning dead letters back into work, in the transaction that deletes them."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial

from jorel.core.edges import REMOTE
from jorel.core.pipeline import Pipeline
from jorel.core.plan import DeadLetter
from jorel.core.replay import plan_replay
from jorel.store import dead_letters, health, keys, versions
from jorel.store.database import Contended, Transaction


async def replay(
    tx: Transaction, letters: Mapping[int, tuple[str, DeadLetter]], pipeline_named: Callable[[str], Pipeline]
) -> int:
    """Takes each letter with its pipeline's name, by id. Returns how many are dead again."""
    by_pipeline = defaultdict(list)
    for letter_id, (name, _) in letters.items():
        by_pipeline[name].append(letter_id)
    dead_again = 0
    for name, ids in by_pipeline.items():
        own = [letters[letter_id][1] for letter_id in ids]
        plan = await tx.meanwhile(partial(plan_replay, own, partial(pipeline_named, name), tx.now))
        windows = {}
        if plan.arrivals or any(destination.topic.startswith(REMOTE) for destination in plan.sends):
            await versions.register(tx, pipeline_named(name))
            windows = pipeline_named(name).windows
        applied = await keys.apply(tx, name, windows, plan, (await health.read(tx, name)).clock_at(tx.now))
        dead_again += len(applied.plan.dead)
    # Last, by the lock order. Another replay, a purge or a cancel may have got to one meanwhile.
    if await dead_letters.remove(tx, list(letters)) < len(letters):
        raise Contended("some of these dead letters changed during the replay")
    return dead_again
