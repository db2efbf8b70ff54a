"""Runs the publisher, the receiver or both."""

import asyncio
import functools
import time
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from jorel.config import Config
from jorel.dev.load.destinations import fitted, topics_of
from jorel.dev.load.ledger import Ledger
from jorel.dev.load.plan import Plan
from jorel.dev.load.report import figures
from jorel.dev.load.sender import Sender
from jorel.dev.resources import subscription_on
from jorel.dev.traffic import alongside, read, send, wait_for
from jorel.pubsub.wire import Channel

_TICK_SECONDS = 0.1


class Load:
    def __init__(self, channel: Channel, config: Config, plan: Plan, stop: asyncio.Event) -> None:
        plan = fitted(plan, config)
        self._channel, self._config, self._plan, self._stop = channel, config, plan, stop
        self._sender = Sender(plan, functools.partial(send, channel, config))
        console = Console(stderr=True)
        columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
        self._progress = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)

    async def publish(self) -> dict[str, Any]:
        with self._progress:
            await self._send()
        if 0 < self._sender.sent < self._plan.count:
            await self._sender.announce_early_end()
        return {"run": self._plan.run, "sent": self._sender.sent, **self._pace()}

    async def receive(self, only_run: str | None, patience: float) -> dict[str, Any]:
        ledger = self._ledger(only_run)
        with self._progress:
            async with alongside(*self._readers(ledger), self._show(ledger)):
                await self._await_outputs(ledger, patience)
        return figures(ledger)

    async def publish_and_receive(self, patience: float) -> dict[str, Any]:
        ledger = self._ledger(self._plan.run)
        with self._progress:
            async with alongside(*self._readers(ledger), self._show(ledger)):
                await self._send()
                ledger.expect(self._sender.summary())
                await self._await_outputs(ledger, patience)
        return figures(ledger) | self._pace()

    def _pace(self) -> dict[str, int]:
        return {"published_per_second": round(self._sender.sent / self._sender.seconds)} if self._sender.sent else {}

    def _ledger(self, only_run: str | None) -> Ledger:
        destinations = functools.cache(functools.partial(topics_of, self._config))
        return Ledger({topic for name in self._plan.types for topic in destinations(name)}, destinations, only_run)

    def _readers(self, ledger: Ledger) -> list[Any]:
        return [
            read(self._channel, subscription_on(self._config, topic), functools.partial(ledger.record, topic))
            for topic in ledger.topics
        ]

    async def _send(self) -> None:
        bar = self._progress.add_task("sent", total=self._plan.count)

        async def show() -> None:
            while True:
                self._progress.update(bar, completed=self._sender.sent)
                await asyncio.sleep(_TICK_SECONDS)

        async with alongside(show()):
            await self._sender.run(self._stop)
        self._progress.update(bar, completed=self._sender.sent)

    async def _show(self, ledger: Ledger) -> None:
        bar = self._progress.add_task("received", total=None)
        while True:
            self._progress.update(bar, completed=ledger.received, total=ledger.sent or None)
            await asyncio.sleep(_TICK_SECONDS)

    async def _await_outputs(self, ledger: Ledger, patience: float) -> None:
        """Until nothing is missing, or all is overdue and nothing new has come for `patience` seconds."""
        received, last_news = 0, time.time()
        while not await wait_for(self._stop, _TICK_SECONDS):
            if ledger.received > received:
                received, last_news = ledger.received, time.time()
            elif (last_due := ledger.last_due) is not None and (
                not ledger.missing or time.time() > max(last_due, last_news) + patience
            ):
                return
