"""What the commands that show live traffic share. They import it when they run."""

import asyncio
from collections.abc import Awaitable, Callable

import uvloop

from jorel.cli.terminal import printable
from jorel.core.message import Message
from jorel.core.times import to_datetime
from jorel.service.logs import configure_logs
from jorel.service.replica import stop_on_signals

_SHOWN_BYTES = 200


def message_line(at: int, source: str, message: Message, *, whole: bool = False) -> str:
    data = message.data
    body = printable(data if whole else data[:_SHOWN_BYTES])
    if not whole and len(data) > _SHOWN_BYTES:
        body += f"... ({len(data):,} bytes)"
    labels = [f"{name}={value}" for name, value in sorted(message.attributes.items())]
    if message.ordering_key:
        labels.append(f"(ordering key {message.ordering_key})")
    clock = to_datetime(at).astimezone().time().isoformat("milliseconds")
    return f"{clock}  {source.rpartition('/')[2]}  {body}  {printable(' '.join(labels))}"


def run_until_stopped[T](job: Callable[[asyncio.Event], Awaitable[T]]) -> T:
    """Run a job, giving it the event that Ctrl-C and SIGTERM set."""

    async def run() -> T:
        return await job(stop_on_signals())

    configure_logs()
    return uvloop.run(run())
