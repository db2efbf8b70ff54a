"""Turning dead letters back into work, in the transaction that deletes them."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial

from jorel.core.destination import RemoteStep
from jorel.core.effects import DeadLetter
from jorel.core.pipeline import Pipeline
from jorel.core.replay import replay_effects
from jorel.store import dead_letters
from jorel.store.commit import commit
from jorel.store.db.connections import Transaction
from jorel.store.db.failures import Contended
from jorel.store.pipelines import route_versions


async def replay(
    tx: Transaction, letters: Mapping[int, tuple[str, DeadLetter]], pipeline_named: Callable[[str], Pipeline]
) -> int:
    """Takes each letter with its pipeline's name, by id. Returns how many are dead again."""
    by_pipeline = defaultdict(list)
    for name, letter in letters.values():
        by_pipeline[name].append(letter)
    dead_again = 0
    for name, own in by_pipeline.items():
        effects = await tx.meanwhile(partial(replay_effects, own, partial(pipeline_named, name), tx.now))
        windows = None
        if effects.arrivals or any(isinstance(destination, RemoteStep) for _, destination in effects.sends):
            await route_versions.register(tx, pipeline_named(name))
            windows = pipeline_named(name).windows
        dead_again += len((await commit(tx, name, effects, windows)).effects.dead)
    # Last, by the lock order. Another replay, a purge or a cancel may have got to one meanwhile.
    if await dead_letters.remove(tx, list(letters)) < len(letters):
        raise Contended("some of these dead letters changed during the replay")
    return dead_again
