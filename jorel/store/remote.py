"""Settling a remote step's lease: its inputs leave the outbox in the transaction that stores what comes of them."""

from collections.abc import Mapping
from functools import partial

from jorel.core.keys import keys_named
from jorel.core.pipeline import Pipeline
from jorel.core.plan import Plan
from jorel.core.steps.remote import Answer, Remote
from jorel.store import health, keys, settle, versions
from jorel.store.claim import Lease
from jorel.store.database import Transaction
from jorel.store.effects import Applied


async def load_step(tx: Transaction, pipeline: Pipeline, version: bytes) -> None:
    versions.load(pipeline, await versions.missing(tx, pipeline, {version}))


async def resume(
    tx: Transaction,
    pipeline: Pipeline,
    step: Remote,
    lease: Lease,
    result: settle.Result,
    answers: Mapping[int, Answer],
) -> tuple[Applied, int]:
    """Like `settle`, where the rows that count as sent have these answers."""

    async def planned(indexes: list[int]) -> Plan:
        plan = Plan(tx.now)
        await tx.meanwhile(partial(step.resume, [(lease.messages[index], answers[index]) for index in indexes], plan))
        return plan

    answered = sorted(result.sent)
    plan = await planned(answered)
    clock = (await health.read(tx, pipeline.name)).clock_at(tx.now)
    # Keys before outbox rows, as a cancel locks them.
    if named := keys_named(plan) | {message.key for message in lease.messages if message.key}:
        await keys.lock(tx, named, clock)
    held, removed, left = await settle.remove(tx, lease, answered)
    if not held:
        return Applied(pipeline.name, Plan(tx.now)), 0
    if len(removed) < len(answered):
        plan = await planned(removed)
    applied = await keys.apply(tx, pipeline.name, pipeline.windows, plan, clock)
    return applied, await settle.reopen(tx, lease, result, left, applied)
