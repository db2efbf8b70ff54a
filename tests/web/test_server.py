"""Probes and metrics tell the truth, to anyone, whatever state the replica is in."""

import asyncio
import re
import socket
from pathlib import Path

import yaml

from tests.support.postgres_proxy import PostgresProxy
from tests.support.world import message, numbered
from tests.web.served import TOKEN, address_of, answered, get, samples, value

CONFIG = """
default: {topic-name: out}
routing:
  - {message-type: typo, topic-name: nowhere}
  - {message-type: edit, topic-name: out, aggregation: last}
"""


async def test_metrics_count_what_happened_and_name_all_that_the_alerts_use(world):
    await world.configure(CONFIG, missing=["nowhere"])
    replica = await world.start(JOR_EL_HTTP_PORT="0")
    address = await address_of(replica)
    assert value(await get(f"{address}/metrics"), "jorel_messages_total", route="default", outcome="dead") == 0

    private = {"message_type": "private-type", "aggregation_id": "private-key"}
    await world.send(
        *numbered(range(5)),
        *[message("private-body", delay=3600, **private)] * 3,
        message("no delay", **private),
        message("stuck", delay=0, message_type="typo"),
        message("draft", delay=3600, message_type="edit", aggregation_id="a"),
    )
    scraped = await answered(
        f"{address}/metrics",
        lambda scraped: (
            value(scraped, "jorel_messages_total", outcome="sent") == 5
            and value(scraped, "jorel_lane_failures", route="typo")
            and value(scraped, "jorel_waiting_messages", route="default") == 3
        ),
    )
    assert value(scraped, "jorel_messages_total", outcome="dead") == value(scraped, "jorel_dead_letters") == 1
    assert value(scraped, "jorel_open_windows", route="edit") == 1
    assert value(scraped, "jorel_lateness_seconds_bucket", le="60.0") == 5
    assert 0 < value(scraped, "jorel_lateness_seconds_sum") < 5 * 60
    assert 0 < value(scraped, "jorel_ingest_lag_seconds") < 60
    assert value(scraped, "jorel_oldest_overdue_seconds", route="typo") > 0
    assert value(scraped, "jorel_oldest_overdue_seconds", route="default") == 0
    assert "private" not in scraped.text

    [group] = yaml.safe_load((Path(__file__).parents[2] / "deploy/alerts.yaml").read_text())["groups"]
    named = {name for rule in group["rules"] for name in re.findall(r"jorel_\w+", rule["expr"])}
    assert named and named <= {sample.name for sample in samples(scraped)}

    for path in ["/", "/static/main.js", "/api/v1/status"]:
        refused = await get(address + path)
        assert (refused.status_code, "JOR_EL_ADMIN_TOKEN" in refused.text) == (404, True)


async def test_a_replica_without_postgres_is_alive_and_scraped_but_not_ready_and_still_stops(world):
    await world.configure(CONFIG)
    async with PostgresProxy(world.database_url) as proxy:
        proxy.freeze()
        replica = world.launch(JOR_EL_HTTP_PORT="0", JOR_EL_ADMIN_TOKEN=TOKEN, JOR_EL_POSTGRES_URL=proxy.url)
        address = await address_of(replica)
        assert (await get(f"{address}/healthz")).status_code == 200
        assert (await get(f"{address}/readyz")).status_code == 503
        scraped = await get(f"{address}/metrics")
        assert (value(scraped, "jorel_database_up"), value(scraped, "jorel_ready")) == (0, 0)
        assert value(scraped, "jorel_waiting_messages") is None

        proxy.thaw()
        await answered(f"{address}/readyz", lambda response: response.status_code == 200)
        await answered(f"{address}/metrics", lambda scraped: value(scraped, "jorel_database_up") == 1)

        port = int(address.rpartition(":")[2])
        reader, malformed = await asyncio.open_connection("127.0.0.1", port)
        malformed.write(b"not HTTP\r\n\r\n")
        assert b" 400 " in await reader.readline()
        malformed.close()

        with socket.create_connection(("127.0.0.1", port)) as unfinished:
            head = f"POST /api/v1/cancel HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: 9"
            unfinished.sendall(f"{head}\r\n\r\n{{".encode())
            await get(f"{address}/healthz")
            await replica.stop()
    assert TOKEN not in replica.output


async def test_a_taken_port_is_one_clear_line(world):
    await world.configure(CONFIG)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = await world.jorel("run", JOR_EL_HTTP_PORT=str(taken.getsockname()[1]))
    assert (result.code, result.err.count("\n")) == (1, 1)
    assert "already in use; change JOR_EL_HTTP_PORT" in result.err
