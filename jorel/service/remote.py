"""A lease on a remote step's lane: call the step outside any transaction, then commit the rest of the route."""

from functools import partial

import structlog

from jorel.connectors.contracts import Pace
from jorel.connectors.remote import transform
from jorel.core.destination import PublishFailed, RemoteStep
from jorel.core.steps.remote import Answer, Remote
from jorel.service.delivery import Delivery
from jorel.service.storage import Storage
from jorel.store.commit import Committed
from jorel.store.db.connections import BrokenQuery, first_line
from jorel.store.outbox import remote
from jorel.store.outbox.claim import Lease
from jorel.store.outbox.lanes import LaneKind
from jorel.store.pipelines.route_versions import RouteVersions
from jorel.threads import in_thread

log = structlog.get_logger()

_CALLS_AT_ONCE = 2


class RemoteCall(Delivery):
    def __init__(
        self, storage: Storage, routes: RouteVersions, step: RemoteStep, lease: Lease, asked_at: float
    ) -> None:
        super().__init__(lease, asked_at)
        self._storage, self._routes, self._version = storage, routes, step.version
        self._answers: dict[int, Answer] = {}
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
            return
        size, indexes = self._endpoint.batch_size, list(range(len(self.lease.messages)))
        if self.lease.lane.kind is LaneKind.ORDERED:
            await self._send_all([indexes], Pace(size, 1))  # unlike a publish, a call may mix ordering keys
        else:
            await self._send_all(list(self._in_batches(size)), Pace(size, _CALLS_AT_ONCE))

    async def settle(self, storage: Storage) -> tuple[Committed, int]:
        try:
            if self.result.sent:
                return await storage.run(
                    remote.resume, self._routes, self._step, self.lease, self.result, self._answers
                )
        except BrokenQuery:
            raise
        except Exception as error:  # one route's fault must not end the replica
            log.exception("a remote step's outputs could not be stored", route=self.lease.lane.route)
            self.result.error = f"its outputs could not be stored: {type(error).__name__}: {first_line(error)}"
        finally:
            self.result.sent = []  # they were answered, and have not gone out
        return await super().settle(storage)

    @property
    def _step(self) -> Remote:
        return self._routes.remotes[self._version]

    async def _hand_over(self, indexes: list[int]) -> None:
        call = partial(transform, self._endpoint, self.outputs(indexes), [self._ids[index] for index in indexes])
        try:
            self._answers.update(zip(indexes, await in_thread(call), strict=True))
        except PublishFailed as failure:
            raise PublishFailed(f"{self._step.label}: {failure}") from None
