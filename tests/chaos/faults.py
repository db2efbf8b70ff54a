"""The faults. Each is a coroutine that does its harm, waits, and undoes it."""

import asyncio
import glob

from tests.support.waiting import until

_IN_TRANSACTION = b"Z\0\0\0\x05T"  # how Postgres ends an answer while a transaction is open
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


async def freeze_connections(campaign):
    async with campaign.some_seat() as seat, campaign.disrupting():
        seat.proxy.freeze()
        await campaign.pause(9)
        seat.proxy.thaw()


async def end_streams(campaign):
    campaign.broker.end_streams()


async def silence_streams(campaign):
    campaign.broker.silence_streams()


def _for_a_while(switch):
    async def fault(campaign):
        setattr(campaign.broker, switch, getattr(campaign.broker, switch) + 1)
        await campaign.pause(4)
        setattr(campaign.broker, switch, getattr(campaign.broker, switch) - 1)

    fault.__name__ = switch
    return fault


lose_acks, lose_answers, reorder = map(_for_a_while, ["losing_acks", "losing_answers", "reordering"])

ALL = [
    kill,
    kill_while_postgres_is_silent,
    freeze_in_transaction,
    restart_with_new_config,
    crash_postgres,
    freeze_connections,
    end_streams,
    silence_streams,
    lose_acks,
    lose_answers,
    reorder,
    *([wrong_clock] if FAKETIME else []),
]
