"""The commands, and the limits of a route, on real replicas."""

import asyncio
import time

from tests.support.world import bodies, message, numbered, numbers

NASTY = "\x1b[2J[bold]\n1042"


async def test_an_operator_sees_and_acts_on_a_running_replica(world):
    await world.configure(
        "default: {topic-name: typo}\nrouting: [{message-type: order, topic-name: out, aggregation: all}]",
        missing=["typo"],
    )
    replica = await world.start()
    orders = [message(name, delay="1h", message_type="order", aggregation_id=name) for name in (NASTY, "a", "b")]
    await world.send(message("misrouted", delay=0), *orders)
    await replica.logged("publishing")

    status, routes, waiting, cancel, flush, unconfirmed, unreadable = await asyncio.gather(
        world.jorel("status"),
        world.json("status"),
        world.jorel("waiting"),
        world.jorel("cancel", NASTY),
        world.json("flush", "a"),
        world.jorel("reroute", "typo", "out"),
        world.jorel("trace", "\udcff"),
    )
    assert "failing" in status.out and "cannot publish to projects/" in status.out
    assert [(each["overdue"], each["running"]) for each in routes if each["route"] == "default"] == [(1, True)]
    assert "typo" in waiting.out and "in-window (1)" in waiting.out
    assert cancel.out.startswith("Cancelled 1 message (1 in windows) of") and flush["in_windows"] == 1
    assert unconfirmed.code == 1 and "--yes" in unconfirmed.err
    assert (unreadable.code, unreadable.err.count("\n")) == (1, 1)
    await world.outputs("out", 1)

    assert "is paused" in (await world.jorel("pause", "order")).out
    moved, fired, trace = await asyncio.gather(
        world.jorel("reroute", "typo", "out", "--yes"),
        world.jorel("flush", "--route", "order"),
        world.jorel("trace", NASTY),
    )
    assert moved.out == "Moved 1 message.\n" and "Flushed 1 window" in fired.out
    assert [line.split()[1] for line in trace.out.splitlines()[1:4]] == ["received", "control", "cancelled"]
    assert "\x1b" not in waiting.out + cancel.out + trace.out
    assert bodies(await world.outputs("out", 2))[1:] == ["misrouted"]
    await world.jorel("resume", "order")
    assert (await world.outputs("out", 3))[2].attributes["aggregation-id"] == "b"


async def test_a_rate_limit_holds_across_replicas_and_lanes_while_a_backlog_drains(world):
    first = await world.start("default: {topic-name: out, rate-limit: 200/s}")
    await world.jorel("pause", "default")
    await world.send(*numbered(range(300)), *(message(n, delay=0, aggregation_id=n) for n in range(300, 500)))
    await world.send(*(message(n, delay=0, ordering_key="in-order") for n in range(500, 600)))
    await world.start()
    await world.stored("outbox", 600)

    assert first.running and world.received["out"] == []
    with world.broker.watching("publish", "out") as publishes:
        resumed = time.time()
        world.sql("UPDATE routes SET paused = false")
        outputs = await world.outputs("out", 600)
    # By any moment, no more have come than the limit allows, with the 50 ms that it may save up.
    assert [n for n, output in enumerate(outputs) if n > 200 * (output.arrived - resumed + 0.05)] == []
    assert max(len(request.messages) for request in publishes.requests) <= 11
    assert sorted(numbers(outputs)) == list(range(600))


async def test_a_stale_message_expires_is_copied_to_the_dead_letter_topic_and_can_be_replayed(world):
    await world.start("dead-letter-topic: dead\ndefault: {topic-name: out, expires-after: 1m}")
    stale = message("stale", deliver_at=int(time.time()) - 3600, aggregation_id="k")
    await world.send(stale, message("fresh", delay=0), message("timeless"))

    copies = {copy.data: copy.attributes for copy in await world.outputs("dead", 2)}
    assert "expired" in copies[b"stale"]["jorel-reason"] and copies[b"timeless"]["jorel-stage"] == "input"
    assert bodies((await world.settled())["out"]) == ["fresh"]
    story, replay = (
        await world.json("trace", "k"),
        await world.jorel("dead-letters", "replay", "--reason=expired", "-y"),
    )
    assert [each.get("outcome", each["kind"]) for each in story] == ["received", "expired", "dead-letter"]
    assert replay.out == "Replayed 1.\n"
    assert bodies(await world.outputs("out", 2)) == ["fresh", "stale"]


async def test_a_mistyped_route_is_not_reported_as_empty(world):
    await world.start("default: {topic-name: out}")
    empty, mistyped = await asyncio.gather(*(world.jorel("waiting", "--route", name) for name in ("default", "defalt")))
    assert (empty.code, empty.out) == (0, "Nothing is waiting.\n")
    assert (mistyped.code, mistyped.err) == (1, "there is no route 'defalt': did you mean 'default'?\n")
