"""Jor-El alone, under conditions that break queues."""

import asyncio
import itertools
import json
import os
import sys
import time
import urllib.request

from benchmarks.races import backlog
from benchmarks.stage import CONFIG, PROJECT, Shortfall, body, check_exactly, staged
from benchmarks.steady import timer_lateness
from jorel.dev.cluster import free_port
from tests.support.google_emulator import google_emulator

_DAY = {"delay": "86400"}


async def _store(stage, count, attributes):
    """Stores messages in runs that the broker can hold, and returns their rate."""
    took = 0.0
    for first in range(0, count, 50_000):
        stage.ingress.offer([stage.message(body(n, 256), attributes) for n in range(first, min(first + 50_000, count))])
        started = time.time()
        await stage.until(lambda: not stage.ingress.unacked, 120, "end of storing")
        took += stage.broker.last_ack - started
    return count / took


async def _multiply(stage, times):
    """Copies the stored rows in SQL, with due times spread over a month, since that is quicker than sending them."""

    def copy():
        with stage.connect(autocommit=True) as connection:
            connection.execute("CREATE TEMPORARY TABLE seed AS SELECT * FROM outbox")
            for number in range(1, times):
                connection.execute(
                    """
                    INSERT INTO outbox (lane, due, sort_key, position, message)
                    SELECT lane, due + %(later)s, int8send(due + %(later)s) || substr(sort_key, 9), position, message
                    FROM seed
                    """,
                    {"later": number * 30 * 86_400_000_000 // times},
                )
            connection.execute("VACUUM ANALYZE outbox")
            connection.execute("CHECKPOINT")

    await asyncio.to_thread(copy)


async def blocked_vacuum(system, seconds=60):
    """1,000 a second beside 1,000,000 that wait, while a long transaction keeps every dead row and someone watches."""
    port, answers = free_port(), []

    def fetch(path):
        started = time.perf_counter()
        request = urllib.request.Request(f"http://127.0.0.1:{port}{path}", headers={"Authorization": "Bearer bench"})
        with urllib.request.urlopen(request, timeout=10) as response:
            response.read()
        answers.append((time.perf_counter() - started) * 1e3)

    async def watch():
        for path in itertools.islice(itertools.cycle(["/metrics", "/api/v1/status", "/api/v1/waiting"]), seconds):
            await asyncio.gather(asyncio.to_thread(fetch, path), asyncio.sleep(1))

    async with staged() as stage:
        await stage.start(system, JOR_EL_HTTP_PORT=str(port), JOR_EL_ADMIN_TOKEN="bench")
        await _store(stage, 100_000, _DAY)
        await _multiply(stage, 10)
        with stage.connect() as long:
            long.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            long.execute("SELECT pg_current_xact_id()")
            lateness, _ = await asyncio.gather(timer_lateness(stage, seconds, 1_000), watch())
        return lateness | {"peak MB": stage.peak_mb, "slowest answer ms": max(answers)}


async def ten_million(system):
    async with staged() as stage:
        await stage.start(system)
        empty, before = await _store(stage, 200_000, _DAY), stage.memory_mb()
        await _multiply(stage, 50)
        full = await _store(stage, 200_000, {"delay": "1000000"})
        return {
            "store/s empty": empty,
            "store/s full": full,
            "%": 100 * full / empty,
            "MB empty": before,
            "MB full": stage.memory_mb(),
        }


async def one_instant(system, count=1_000_000):
    async with staged() as stage:
        await stage.start(system)
        due = time.time() + 5 + count / 30_000
        await _store(stage, count, {"deliver-at": f"{due:.3f}"})
        if time.time() > due:
            raise Shortfall("storing took longer than was allowed for it")
        marks, memory = [due], []
        for tenth in range(1, 11):
            await stage.until(lambda share=tenth * count // 10: stage.broker.published >= share, 300, "drain")
            marks.append(time.time())
            memory.append(stage.memory_mb())
        check_exactly([int(message.data[:9]) for _, message in stage.broker.take_outputs()], range(count))
        halves = {"first half/s": count / 2 / (marks[5] - due), "second half/s": count / 2 / (marks[10] - marks[5])}
        return halves | {"MB after 10%": memory[0], "MB at the end": memory[-1]}


async def catch_up(system, count=1_000_000, hours=6):
    """A backlog from an outage, summed by the minute on one key. No window fires until all of it is read."""
    route = "  - {message-type: sum, topic-name: sums, steps: [window: {type: fixed, size: 1m, reducer: {sum: data}}]}"
    async with staged() as stage:
        await stage.start(system, CONFIG + route)
        first, attributes = time.time() - 600 - hours * 3600, {"message-type": "sum", "aggregation-id": "tenant"}
        backlog = [stage.message(b"1", attributes, at=first + n * hours * 3600 / count) for n in range(count)]
        windows, started = len({message.publish_time.seconds // 60 for message in backlog}), time.time()
        stage.ingress.offer(backlog)
        await stage.until(lambda: stage.broker.published >= windows, 300, "end of releasing")
        outputs = stage.broker.take_outputs()
        if (total := sum(int(message.data) for _, message in outputs)) != count:
            raise Shortfall(f"the sums add up to {total}")
        return {"msg/s": count / (outputs[-1][0] - started), "windows": windows, "peak MB": stage.peak_mb}


async def crowded_key(system, count=1_000_000):
    """One cancel for all that waits."""
    async with staged() as stage:
        await stage.start(system)
        await _store(stage, count, _DAY | {"aggregation-id": "all"})
        started = time.time()
        stage.ingress.offer([stage.message(b"", {"jorel-control": "cancel", "aggregation-id": "all"})])
        await stage.until(lambda: not stage.ingress.unacked, 120, "ack of the cancel")
        with stage.connect() as connection:
            if connection.execute("SELECT FROM outbox LIMIT 1").fetchall():
                raise Shortfall("some were not cancelled")
        return {"cancelled/s": count / (stage.broker.last_ack - started), "peak MB": stage.peak_mb}


async def stuck_topic(system):
    """Another topic's lateness, with 60,000 messages behind one that is missing."""
    async with staged() as stage:
        await stage.start(system)
        stage.broker.missing = f"{PROJECT}/topics/cancel-topic"
        await _store(stage, 60_000, {"delay": "0", "message-type": "cancel"})
        return await timer_lateness(stage, 5, 1_000, (1,))


async def _checked_backlog(stage, hold, messages):
    figures, sent = await backlog(stage, hold, messages, len(messages))
    check_exactly([int(message.data[:9]) for _, message in sent], range(len(messages)))
    return figures


async def many_routes(system, routes=1_000, count=50_000):
    async with staged() as stage:
        await stage.start(
            system, CONFIG + "".join(f"  - {{message-type: t{n}, topic-name: topic-{n}}}\n" for n in range(routes))
        )
        return await _checked_backlog(
            stage, 9, [(body(n, 256), {"message-type": f"t{n % routes}"}) for n in range(count)]
        )


async def ordering_keys(system, keys=10_000, count=30_000):
    async with staged() as stage:
        await stage.start(system)
        return await _checked_backlog(stage, 4, [(body(n, 256), {}, f"key-{n % keys}") for n in range(count)])


async def slow_network(system, count=50_000):
    """20 ms added to each publish and ack, and 1 ms each way to Postgres."""
    async with staged() as stage:
        stage.distance_postgres()
        stage.broker.latency = 0.02
        await stage.start(system)
        figures = await _checked_backlog(stage, 6, [(body(n, 256), {}) for n in range(count)])
        return figures | await timer_lateness(stage, 5, 1_000, (1,))


async def beside_a_flood(system, count=200_000):
    """One pipeline's lateness while another stores a flood."""
    async with staged() as stage:
        await stage.start(system, CONFIG + await stage.add_pipelines(1))
        stage.ingress.offer([stage.message(body(n, 256), _DAY) for n in range(count)])
        return await timer_lateness(stage, 3, 200, (0.2,), subscription="team1", topic="team1")


async def original(system, scale=1.0):
    """The original Jor-El's published test, on five replicas and Google's emulator."""
    async with staged() as stage:
        with google_emulator(stage.folder) as address:

            async def jorel(*arguments):
                environment = os.environ | {
                    "PUBSUB_EMULATOR_HOST": address,
                    "NO_GCE_CHECK": "true",
                    "JOR_EL_CONFIG": "config.yaml",
                }
                process = await asyncio.create_subprocess_exec(
                    sys.executable,
                    "-m",
                    "jorel",
                    *arguments,
                    cwd=stage.folder,
                    env=environment,
                    stdout=asyncio.subprocess.PIPE,
                )
                return (await process.communicate())[0]

            (stage.folder / "config.yaml").write_text(CONFIG)
            await jorel("setup")
            await stage.start(system, replicas=5, PUBSUB_EMULATOR_HOST=address)
            await asyncio.sleep(8)
            report = json.loads(await jorel("load", "--original", "--scale", str(scale), "--json"))
        counts = {name: report[name] for name in ("sent", "received", "repeated", "early")}
        return counts | {f"{name} ms": value for name, value in report["lateness_ms"].items()}
