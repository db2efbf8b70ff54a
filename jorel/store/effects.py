"""Writing down a plan's outputs and dead letters."""

from dataclasses import dataclass, field

from jorel.core.plan import Outcome, Plan
from jorel.store import dead_letters, outbox
from jorel.store.database import Transaction
from jorel.store.outbox import NewWork


@dataclass(slots=True)
class Applied:
    """What a transaction did, and what it leaves for the dispatcher and the timers."""

    pipeline: str
    plan: Plan
    work: NewWork = field(default_factory=dict)
    wake: int | None = None


async def record(tx: Transaction, pipeline: str, plan: Plan) -> Applied:
    work = await outbox.add(tx, pipeline, plan.sends)
    await dead_letters.add(tx, pipeline, plan.dead)
    for letter in plan.dead:
        plan.outcomes[Outcome.DEAD, letter.route].append(letter.message)
    return Applied(pipeline, plan, work)
