"""The built-in Pub/Sub, with faults that a test switches on and off."""

import asyncio
import contextlib
import math
from dataclasses import dataclass, field

from jorel.dev.broker import Broker, Refusal, Roughness


@dataclass
class Fault:
    """What a `with` block of the broker yields: the requests that it has caught so far."""

    requests: list = field(default_factory=list)
    over: asyncio.Event = field(default_factory=asyncio.Event)


class FaultyBroker(Broker):
    """A call is named by its method (`publish`, `acknowledge`), and a resource by its short name.

    It scatters its ids and takes a few milliseconds over each call, as production does.
    """

    def __init__(self, tls=None):
        super().__init__(roughness=Roughness(scattered_ids=True, latency=0.005), tls=tls)
        self._streaming, self._silenced = set(), set()

    @contextlib.contextmanager
    def intercepting(self, call, resource, handle, when=lambda request: True):
        """`await handle(request, proceed)` answers in place of the broker, whose own answer is `proceed(request)`."""
        fault, proceed = Fault(), getattr(self, call)

        async def intercept(request):
            path = request.topic if call == "publish" else request.subscription
            if fault.over.is_set() or not path.endswith(f"/{resource}") or not when(request):
                return await proceed(request)
            fault.requests.append(request)
            return await handle(request, proceed)

        setattr(self, call, intercept)
        try:
            yield fault
        finally:
            fault.over.set()

    def watching(self, call, resource):
        return self.intercepting(call, resource, lambda request, proceed: proceed(request))

    def refusing(self, call, resource, code, when=lambda request: True):
        async def refuse(request, proceed):
            raise Refusal(code, "refused by the test")

        return self.intercepting(call, resource, refuse, when)

    @contextlib.contextmanager
    def holding(self, call, resource, *, lands=False):
        """Calls get no answer until the block ends. With `lands` they take effect at once, and otherwise then."""

        async def hold(request, proceed):
            response = await proceed(request) if lands else None
            await fault.over.wait()
            return response if lands else await proceed(request)

        with self.intercepting(call, resource, hold) as fault:
            yield fault

    def subscription(self, name):
        [found] = [each for path, each in self.subscriptions.items() if path.endswith(f"/{name}")]
        return found

    def pass_ack_deadlines(self, name):
        """Saves waiting for them."""
        self.subscription(name).expire(math.inf)

    def end_streams(self):
        for stream in self.streams:
            stream.end()

    def silence_streams(self):
        """The streams that are open now stay open, and never say anything again."""
        self._silenced |= self._streaming

    async def streaming_pull(self, requests):
        task = asyncio.current_task()
        self._streaming.add(task)
        try:
            async with contextlib.aclosing(super().streaming_pull(requests)) as responses:
                async for response in responses:
                    if task in self._silenced:
                        break
                    yield response
        finally:
            self._streaming.discard(task)
        if task in self._silenced:
            await asyncio.Event().wait()
