"""PgQueuer on asyncpg and uvloop, with batch enqueues and large dequeues."""

import asyncio
import os
from datetime import UTC, datetime, timedelta
from typing import Any

import asyncpg
import bridge
import uvloop
from pgqueuer import AsyncpgDriver, Job, Queries, QueueManager


async def connect() -> Queries:
    return Queries(AsyncpgDriver(await asyncpg.connect(os.environ["JOR_EL_POSTGRES_URL"])))


async def ingest(queries: Queries) -> None:
    loop, waiting = asyncio.get_running_loop(), asyncio.Queue[Any]()
    bridge.consume(lambda message: loop.call_soon_threadsafe(waiting.put_nowait, message))
    while True:
        batch = [await waiting.get()]
        batch += [waiting.get_nowait() for _ in range(min(waiting.qsize(), 2000))]
        payloads, dues = zip(*map(bridge.to_job, batch), strict=True)
        now = datetime.now(UTC)
        await queries.enqueue(["publish"] * len(batch), list(payloads), [0] * len(batch), [due - now for due in dues])
        for message in batch:
            message.ack()


async def main() -> None:
    queries = await connect()
    await queries.install()
    manager = QueueManager(await connect())

    @manager.entrypoint("publish")
    async def publish(job: Job) -> None:
        await asyncio.wrap_future(bridge.publish(job.payload))

    await asyncio.gather(ingest(queries), manager.run(timedelta(milliseconds=50), batch_size=1000))


uvloop.run(main())
