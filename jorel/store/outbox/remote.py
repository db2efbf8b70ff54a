"""Settling a remote step's lease: its inputs leave the outbox in the transaction that stores what comes of them."""

from collections.abc import Mapping
from functools import partial

from jorel.core.effects import Effects
from jorel.core.steps.base import StepContext
from jorel.core.steps.remote import Answer, Remote
from jorel.store.commit import Committed, commit
from jorel.store.db.connections import Transaction
from jorel.store.keys.rows import lock_keys
from jorel.store.outbox.claim import Lease
from jorel.store.outbox.settle import Result, end_lease, reopen
from jorel.store.pipelines.route_versions import RouteVersions


async def resume(
    tx: Transaction, routes: RouteVersions, step: Remote, lease: Lease, result: Result, answers: Mapping[int, Answer]
) -> tuple[Committed, int]:
    """Like `settle`, where the rows that count as sent have these answers."""

    async def rest_of_route(indexes: list[int]) -> Effects:
        context = StepContext(tx.now)
        await tx.meanwhile(partial(step.resume, [(lease.messages[each], answers[each]) for each in indexes], context))
        return context.effects

    pipeline, answered = routes.pipeline.name, sorted(result.sent)
    effects = await rest_of_route(answered)
    # Keys before outbox rows, as a cancel locks them.
    held = await lock_keys(tx, pipeline, effects.keys_named() | {each.key for each in lease.messages if each.key})
    if not (ended := await end_lease(tx, lease, answered)):
        return Committed(pipeline, tx.now), 0
    if len(ended.removed) < len(answered):
        effects = await rest_of_route(ended.removed)
    committed = await commit(tx, pipeline, effects, routes.windows, held)
    return committed, reopen(tx, lease, result, ended.next_due, committed)
