"""Writing down a plan's outputs, dead letters and outcomes."""

from collections import defaultdict
from dataclasses import dataclass, field

from jorel.core import dead_copy
from jorel.core.message import CONTROL
from jorel.core.plan import Destination, Outcome, Plan
from jorel.store import dead_letters, outbox
from jorel.store.codec import clean
from jorel.store.database import Transaction
from jorel.store.ledger import Gauge, Ledger
from jorel.store.outbox import NewWork


@dataclass(slots=True)
class Applied:
    """What a transaction did, and what it leaves for the dispatcher and the timers."""

    pipeline: str
    plan: Plan
    work: NewWork = field(default_factory=dict)
    wake: int | None = None


async def record(tx: Transaction, pipeline: str, plan: Plan, topic: str = "") -> Applied:
    """`topic` is where the messages that the plan counts as sent went."""
    ledger = Ledger.of(tx, pipeline)
    for (outcome, route), messages in plan.outcomes.items():
        if outcome is not Outcome.CONTROL:
            ledger.note(outcome, route, messages, topic if outcome is Outcome.SENT else "")
            continue
        for control in {message.attributes[CONTROL] for message in messages}:
            ledger.note(outcome, route, [each for each in messages if each.attributes[CONTROL] == control], control)
    for route, change in plan.windows_added.items():
        ledger.count(route, Gauge.WINDOWS, change)
    for route, change in plan.members_added.items():
        ledger.count(route, Gauge.MEMBERS, change)
    if plan.dead:
        await _bury(tx, pipeline, plan, ledger)
    return Applied(pipeline, plan, await outbox.add(tx, pipeline, plan.sends))


async def _bury(tx: Transaction, pipeline: str, plan: Plan, ledger: Ledger) -> None:
    await dead_letters.add(tx, pipeline, plan.dead)
    alike = defaultdict(list)
    for letter in plan.dead:
        alike[Outcome.EXPIRED if letter.expired else Outcome.DEAD, letter.route, letter.reason].append(letter.message)
    for (outcome, route, reason), messages in alike.items():
        ledger.note(outcome, route, messages, clean(reason))
        plan.outcomes[outcome, route] += messages
    if topic := await tx.value("SELECT dead_letter_topic FROM pipelines WHERE name = %s", pipeline):
        copies = [dead_copy.copy_of(letter, tx.now) for letter in plan.dead if letter.route != dead_copy.ROUTE]
        plan.sends[Destination(dead_copy.ROUTE, topic)] += copies
