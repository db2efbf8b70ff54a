"""Runs the publisher, the receiver or both."""

import asyncio
import functools
import time
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from jorel.config import Config
from jorel.connectors.pubsub.wire import Channel
from jorel.dev.load.accounts import Accounts
from jorel.dev.load.destinations import fitted, topics_of
from jorel.dev.load.plan import Plan
from jorel.dev.load.report import figures
from jorel.dev.load.sender import Sender
from jorel.dev.resources import subscription_on
from jorel.dev.traffic import alongside, read, send, wait_for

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
        accounts = self._ledger(only_run)
        with self._progress:
            async with alongside(*self._readers(accounts), self._show(accounts)):
                await self._await_outputs(accounts, patience)
        return figures(accounts)

    async def publish_and_receive(self, patience: float) -> dict[str, Any]:
        accounts = self._ledger(self._plan.run)
        with self._progress:
            async with alongside(*self._readers(accounts), self._show(accounts)):
                await self._send()
                accounts.expect(self._sender.summary())
                await self._await_outputs(accounts, patience)
        return figures(accounts) | self._pace()

    def _pace(self) -> dict[str, int]:
        return {"published_per_second": round(self._sender.sent / self._sender.seconds)} if self._sender.sent else {}

    def _ledger(self, only_run: str | None) -> Accounts:
        destinations = functools.cache(functools.partial(topics_of, self._config))
        return Accounts({topic for name in self._plan.types for topic in destinations(name)}, destinations, only_run)

    def _readers(self, accounts: Accounts) -> list[Any]:
        return [
            read(self._channel, subscription_on(self._config, topic), functools.partial(accounts.record, topic))
            for topic in accounts.topics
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

    async def _show(self, accounts: Accounts) -> None:
        bar = self._progress.add_task("received", total=None)
        while True:
            self._progress.update(bar, completed=accounts.received, total=accounts.sent or None)
            await asyncio.sleep(_TICK_SECONDS)

    async def _await_outputs(self, accounts: Accounts, patience: float) -> None:
        """Until nothing is missing, or all is overdue and nothing new has come for `patience` seconds."""
        received, last_news = 0, time.time()
        while not await wait_for(self._stop, _TICK_SECONDS):
            if accounts.received > received:
                received, last_news = accounts.received, time.time()
            elif (last_due := accounts.last_due) is not None and (
                not accounts.missing or time.time() > max(last_due, last_news) + patience
            ):
                return
