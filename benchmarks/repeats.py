"""Messages with `jorel-repeat`."""

import asyncio
import time

from benchmarks.races import backlog, hold_for
from benchmarks.shapes import idle_costs
from benchmarks.stage import Shortfall, body, check_exactly, spread, staged
from benchmarks.steady import PUBSUB_SECONDS
from jorel.core.times import SECOND, parse_instant

_PERIOD = 5


def _repeat(number, timing):
    return body(number, 256), {"aggregation-id": f"customer-{number}", "jorel-repeat": timing}


async def steady(system, rate=500, seconds=15, replicas=1):
    """Enough repeats for `rate` ticks a second. The costs are for each tick, once all the repeats are stored."""
    count, rounds, starts = rate * _PERIOD, max(1, seconds // _PERIOD), []
    async with staged() as stage:
        stage.broker.latency = PUBSUB_SECONDS
        await stage.start(system, replicas=replicas)
        first = time.time()
        for number in range(count):
            await asyncio.sleep(first + number / rate - time.time())
            stage.ingress.offer([message := stage.message(*_repeat(number, f"{_PERIOD}s"))])
            starts.append(message.publish_time.ToMicroseconds())
        wal, cpu = stage.wal_bytes(), stage.cpu_seconds()
        await stage.until(lambda: stage.broker.published >= count * rounds, seconds + 60, "last tick")
        costs = stage.cpu_a_message(cpu, stage.broker.published) | stage.wal_a_message(wal, stage.broker.published)
        await asyncio.sleep(1)  # for any that were overtaken by the next round
        sent = [
            (int(m.data[:9]), parse_instant(m.attributes["jorel-tick"]), at) for at, m in stage.broker.take_outputs()
        ]
    owed = [(n, start + each * _PERIOD * SECOND) for n, start in enumerate(starts) for each in range(1, rounds + 1)]
    check_exactly([(n, tick) for n, tick, _ in sent if tick <= starts[n] + rounds * _PERIOD * SECOND], owed)
    lateness = spread([(at - tick / SECOND) * 1e3 for _, tick, at in sent])
    if lateness["min ms"] < 0:
        raise Shortfall("a tick was early")
    return costs | lateness | {"peak MB": stage.peak_mb}


async def first_ticks(system, count=50_000, hold=None):
    """A backlog of repeats, which all tick at once."""
    hold = hold or hold_for(3_000, count, keyed=True)
    repeats = (_repeat(number, f"{hold}s") for number in range(count))
    async with staged() as stage:
        await stage.start(system)
        figures, sent = await backlog(stage, hold, [(data, each | {"delay": "0"}) for data, each in repeats], count)
        check_exactly([int(message.data[:9]) for _, message in sent], range(count))
        return figures


async def weekly(system, count=1_000_000, seconds=15):
    """What repeats cost between their ticks, which are days away. A flush then shows that they are there."""
    day = (time.gmtime().tm_wday + 4) % 7
    async with staged() as stage:
        await stage.start(system)
        started = time.time()
        await stage.store(_repeat(number, f"{number % 60} {number % 24} * * {day}") for number in range(count))
        stored = count / (time.time() - started)
        with stage.connect(autocommit=True) as connection:
            for statement in ("VACUUM ANALYZE", "CHECKPOINT"):  # or Postgres would do these while it is measured
                await asyncio.to_thread(connection.execute, statement)
            await asyncio.sleep(seconds)  # for the work that storing leaves behind
            costs = await idle_costs(stage, seconds)
            [(size, keys)] = connection.execute("SELECT pg_database_size(current_database()), count(*) FROM keys")
        if keys != count or stage.broker.published:
            raise Shortfall(f"{keys:,} are stored, and {stage.broker.published:,} have ticked")
        sample = range(0, count, -(-count // 100))
        await stage.store((b"", {"aggregation-id": f"customer-{n}", "jorel-control": "flush"}) for n in sample)
        await stage.until(lambda: stage.broker.published >= len(sample), 60, "tick for a flush")
        check_exactly([int(message.data[:9]) for _, message in stage.broker.take_outputs()], sample)
        return costs | {"database MB": size / 1e6, "B/repeat": size / count, "store/s": stored}
