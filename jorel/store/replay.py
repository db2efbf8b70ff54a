"""Turning dead letters back into work, in the transaction that deletes them."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial

from jorel.core.pipeline import Pipeline
from jorel.core.plan import DeadLetter
from jorel.core.replay import plan_replay
from jorel.store import dead_letters
from jorel.store.database import Transaction
from jorel.store.effects import record


async def replay(
    tx: Transaction, letters: Mapping[int, tuple[str, DeadLetter]], pipeline_named: Callable[[str], Pipeline]
) -> tuple[int, int]:
    """Takes each letter with its pipeline's name, by id. Returns how many it took, and how many are dead again."""
    by_pipeline = defaultdict(list)
    for letter_id in await dead_letters.remove(tx, list(letters)):
        name, letter = letters[letter_id]
        by_pipeline[name].append(letter)
    dead_again = 0
    for name, taken in by_pipeline.items():
        plan = plan_replay(taken, partial(pipeline_named, name), tx.now)
        dead_again += len((await record(tx, name, plan)).plan.dead)
    return sum(map(len, by_pipeline.values())), dead_again
