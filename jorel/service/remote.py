"""A lease on a remote step's lane: call the step outside any transaction, then commit the rest of the route."""

from functools import partial

import structlog

from jorel.connectors.contracts import Pace
from jorel.connectors.remote import transform
from jorel.core.destination import PublishFailed, RemoteStep
from jorel.core.effects import DeadLetter, Effects
from jorel.core.envelope import Envelope
from jorel.core.steps.base import StepContext
from jorel.core.steps.remote import Answer, Remote
from jorel.service.delivery import Delivery, Slots
from jorel.service.settler import Settler
from jorel.service.storage import Storage
from jorel.store.db.connections import Transaction
from jorel.store.db.failures import BrokenQuery, first_line
from jorel.store.outbox.leases import Lease
from jorel.store.outbox.settle import Ended, Failure, Resumption, settle
from jorel.store.pipelines.route_versions import RouteVersions
from jorel.threads import in_thread

log = structlog.get_logger()

CALLS_AT_ONCE = 8


class RemoteCall(Delivery):
    def __init__(
        self,
        storage: Storage,
        routes: RouteVersions,
        lease: Lease,
        slots: Slots,
        max_attempts: int | None,
        asked_at: float,
    ) -> None:
        super().__init__(lease, slots, max_attempts, asked_at)
        assert isinstance(lease.lane.destination, RemoteStep)
        self._storage, self._routes, self._version = storage, routes, lease.lane.destination.version
        self._answers: dict[int, Answer] = {}
        self._effects = Effects()
        self._ids = [each.hex() for each in lease.ids]

    async def publish(self) -> None:
        try:
            if self._version not in self._routes.remotes:
                await self._storage.run(self._routes.load, {self._version})
            self._endpoint = self._routes.pipeline.endpoint_of(self._step)
        except BrokenQuery:
            raise
        except Exception as error:
            self.result.error = f"its route's earlier config cannot be loaded here: {first_line(error)}"
        else:
            await self._send_all(Pace(self._endpoint.batch_size, CALLS_AT_ONCE, mixes_ordering_keys=True))

    async def settle(self, settler: Settler) -> int:
        storage = self._storage
        try:
            if self.result.sent:
                # Before the transaction, so that steps which block hold no connection.
                self._effects = await in_thread(partial(self._resume, sorted(self.result.sent), storage.now()))
                resumption = Resumption(self._rest_of_route, self._routes.windows)
                committed, backoffs = await storage.run(settle, [Ended(self.lease, self.result)], resumption)
                settler.on_committed(committed)
                return backoffs.get(self.lease.term, 0)
        except BrokenQuery:
            raise
        except Exception as error:  # one message's fault must not end the replica
            log.exception("a remote step's outputs could not be stored", route=self.lease.lane.route)
            reason = f"its outputs could not be stored: {type(error).__name__}: {first_line(error)}"
            self.result.failed |= dict.fromkeys(self.result.sent, Failure(reason))
        finally:
            self.result.sent = []  # they were answered, and have not gone out
        return await super().settle(settler)

    @property
    def _step(self) -> Remote:
        return self._routes.remotes[self._version]

    async def _rest_of_route(self, tx: Transaction, indexes: list[int]) -> Effects:
        if len(indexes) == len(self.result.sent):
            return self._effects.copy()
        return await tx.meanwhile(partial(self._resume, indexes, tx.now))  # some were cancelled during the call

    def _resume(self, indexes: list[int], now: int) -> Effects:
        context = StepContext(now)
        self._step.resume([(self.lease.messages[each], self._answers[each]) for each in indexes], context)
        return context.effects

    async def _call(self, indexes: list[int]) -> None:
        call = partial(transform, self._endpoint, self.outputs(indexes), [self._ids[index] for index in indexes])
        try:
            self._answers.update(zip(indexes, await in_thread(call), strict=True))
        except PublishFailed as failure:
            raise PublishFailed(f"{self._step.label}: {failure}") from None

    def _dead_letter(self, message: Envelope, reason: str) -> DeadLetter:
        return self._step.given_up(message, reason)
