"""The load tool's publisher, which keeps to a run's rate."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable

import msgspec

from jorel.core.message import Message
from jorel.dev.load.plan import Plan, Probe
from jorel.dev.traffic import wait_for

_BATCH_MESSAGES = 500
_BATCH_BYTES = 4_000_000


class Sender:
    """Publishes one request at a time, so that what was sent is always messages 0 to `sent`."""

    def __init__(self, plan: Plan, publish: Callable[[list[Message]], Awaitable[object]]) -> None:
        self.plan = plan
        self.sent = 0
        self.seconds = 0.0
        self._publish = publish
        self._random = random.Random(plan.run)
        bare = Probe(plan.run, plan.count, plan.types, time.time(), n=plan.count, due=time.time(), padding="x")
        self._padding = "x" * (plan.size - len(msgspec.json.encode(bare)))

    async def run(self, stop: asyncio.Event) -> None:
        plan, start = self.plan, time.monotonic()
        batch = max(1, min(_BATCH_MESSAGES, _BATCH_BYTES // plan.size))
        while self.sent < plan.count and not stop.is_set():
            owed = int((time.monotonic() - start) * plan.rate) + 1 if plan.rate else plan.count
            end = min(owed, plan.count, self.sent + batch)
            if end > self.sent:
                await self._publish(self._messages(range(self.sent, end)))
                self.sent, self.seconds = end, time.monotonic() - start
            else:
                await wait_for(stop, max(0.001, start + self.sent / plan.rate - time.monotonic()))

    def summary(self) -> Probe:
        """What the run holds if it ends now."""
        plan = self.plan
        return Probe(plan.run, self.sent, plan.types, time.time() + max(plan.delays), keyed=plan.keys > 0)

    async def announce_early_end(self) -> None:
        body = msgspec.json.encode(self.summary())
        await self._publish([Message(body, {"delay": "0", **_typed(name)}, "") for name in set(self.plan.types)])

    def _messages(self, numbers: range) -> list[Message]:
        plan, now = self.plan, time.time()
        last_due = now + max(plan.delays) + ((plan.count - numbers.start) / plan.rate if plan.rate else 0)
        probe = Probe(plan.run, plan.count, plan.types, last_due, keyed=plan.keys > 0, padding=self._padding)
        messages = []
        for n, delay in zip(numbers, self._random.choices(plan.delays, k=len(numbers)), strict=True):
            turn, type_index = divmod(n, len(plan.types))
            probe.n, probe.due = n, now + delay
            attributes = _typed(plan.types[type_index])
            if plan.deliver_at:
                attributes["deliver-at"] = f"{probe.due:.6f}"
            else:
                attributes["delay"] = f"{delay:.6f}"
            if plan.keys:
                attributes["aggregation-id"] = f"{plan.run}-{turn % plan.keys}"
            messages.append(Message(msgspec.json.encode(probe), attributes, ""))
        return messages


def _typed(name: str) -> dict[str, str]:
    return {"message-type": name} if name else {}
