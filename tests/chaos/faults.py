"""The faults. Each is a coroutine that does its harm, waits, and undoes it."""

import asyncio
import contextlib
import glob

from jorel.connectors.pubsub.stream import ACK_DEADLINE
from tests.chaos.broker import LAG
from tests.chaos.workload import Input
from tests.support.waiting import until

_IN_TRANSACTION = b"Z\0\0\0\x05T"  # how Postgres ends an answer while a transaction is open
_SILENCE_NOTICED = 22
FAKETIME = next(iter(glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")), None)


async def kill(campaign):
    async with campaign.some_seat() as seat, campaign.disrupting():
        seat.replica.kill()
        await campaign.pause(1)
        await campaign.launch(seat)


async def kill_while_postgres_is_silent(campaign):
    async with campaign.some_seat() as seat, campaign.disrupting():
        seat.proxy.freeze()
        await asyncio.sleep(1)
        seat.replica.kill()
        seat.proxy.thaw()
        await campaign.launch(seat)


async def freeze_in_transaction(campaign):
    async with campaign.some_seat() as seat, campaign.disrupting():
        seat.proxy.freeze_at(_IN_TRANSACTION)
        await until(lambda: seat.proxy.frozen, 60)
        seat.proxy.thaw()
        await asyncio.sleep(campaign.chance.uniform(0, 0.01))  # or it would always stop at the first statement
        seat.proxy.freeze_at(_IN_TRANSACTION)
        await until(lambda: seat.proxy.frozen, 60)
        seat.replica.freeze()
        seat.proxy.thaw()
        await campaign.pause(9)
        seat.replica.thaw()


async def restart_with_new_config(campaign):
    campaign.generation += 1
    for seat in campaign.seats:
        async with seat.lock:
            await campaign.stop(seat)
            await campaign.launch(seat)


async def wrong_clock(campaign):
    """It stays wrong until the replica's next restart."""
    async with campaign.some_seat() as seat:
        await campaign.stop(seat)
        offset = campaign.chance.choice(["+7m", "-7m"])
        await campaign.launch(seat, LD_PRELOAD=FAKETIME, FAKETIME=offset, FAKETIME_DONT_FAKE_MONOTONIC="1")


async def crash_postgres(campaign):
    async with campaign.postgres_lock, campaign.disrupting():
        await asyncio.to_thread(campaign.cluster.crash)
        await campaign.pause(1)
        await asyncio.to_thread(campaign.cluster.start)


async def make_postgres_read_only(campaign):
    """As after a switchover: the connections that are made meanwhile stay read-only."""
    async with campaign.postgres_lock, campaign.disrupting():
        await campaign.sql("ALTER ROLE CURRENT_USER SET default_transaction_read_only = on")
        await campaign.sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'jorel'")
        await campaign.pause(2)
        await campaign.sql("ALTER ROLE CURRENT_USER RESET default_transaction_read_only")


async def freeze_connections(campaign):
    async with campaign.some_seat() as seat, campaign.disrupting():
        seat.proxy.freeze()
        await campaign.pause(9)
        seat.proxy.thaw()


async def end_streams(campaign):
    async with campaign.delaying(ACK_DEADLINE):
        campaign.broker.end_streams()


async def silence_streams(campaign):
    async with campaign.delaying(_SILENCE_NOTICED + ACK_DEADLINE):
        campaign.broker.silence_streams()


async def poison_the_webhook(campaign):
    numbers = campaign.add([Input("hooked", "", 0, harmed=True) for _ in range(8)])
    campaign.broker.poisoned.update(numbers)
    await asyncio.sleep(7)
    campaign.broker.poisoned.difference_update(numbers)


async def hang_a_topic(campaign):
    campaign.broker.hung += 1
    campaign.add([Input("stuck", f"stuck-{number}", 0, harmed=True) for number in range(400)])
    await asyncio.sleep(7)
    campaign.broker.hung -= 1


async def damage_a_row(campaign):
    [number] = campaign.add([Input("damaged", "", 3600)])
    await until(lambda: campaign.workload.inputs[number].acked, 120)
    async with campaign.postgres_lock:
        await campaign.sql(
            """
            UPDATE outbox SET message = 'junk', sort_key = int8send(due - 3600000000) || substr(sort_key, 9)
            WHERE due > (extract(epoch FROM now()) + 1800) * 1e6
            """
        )


def _for_a_while(switch, delay=None):
    async def fault(campaign):
        async with campaign.delaying(delay) if delay else contextlib.nullcontext():
            setattr(campaign.broker, switch, getattr(campaign.broker, switch) + 1)
            await campaign.pause(4)
            setattr(campaign.broker, switch, getattr(campaign.broker, switch) - 1)

    fault.__name__ = switch
    return fault


lose_acks, reorder = _for_a_while("losing_acks"), _for_a_while("reordering", delay=2)
lose_answers, lag = _for_a_while("losing_answers", delay=4), _for_a_while("lagging", delay=LAG)

# These must make nothing late but what they are aimed at.
HARMLESS = [poison_the_webhook, hang_a_topic, damage_a_row, lose_acks]
ALL = [
    *HARMLESS,
    kill,
    kill_while_postgres_is_silent,
    freeze_in_transaction,
    restart_with_new_config,
    crash_postgres,
    make_postgres_read_only,
    freeze_connections,
    end_streams,
    silence_streams,
    lose_answers,
    reorder,
    lag,
    *([wrong_clock] if FAKETIME else []),
]
