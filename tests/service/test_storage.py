import asyncio
from contextlib import aclosing

from jorel.service.storage import Storage
from jorel.store.db.connections import Database
from tests.support.postgres_proxy import PostgresProxy


async def test_a_cancelled_task_neither_waits_for_a_frozen_server_nor_tries_again(database_url):
    asked = asyncio.Event()

    async def ask_a_frozen_server(tx):
        proxy.freeze()
        asked.set()
        await tx.value("SELECT 1")

    async with PostgresProxy(database_url) as proxy, aclosing(Database(proxy.url)) as database:
        task = asyncio.create_task(Storage(database).run(ask_a_frozen_server))
        await asked.wait()
        task.cancel()
        await asyncio.wait([task], timeout=4)  # psycopg on its own takes 5 s or more
        assert task.cancelled()
