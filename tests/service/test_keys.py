"""Windows and controls, on real replicas."""

import asyncio
import json
import time

import grpc

from jorel.dev.broker import Refusal
from tests.support.timeline import members
from tests.support.waiting import until
from tests.support.world import INGRESS, bodies, message, numbered

ALL = "default: {topic-name: out, aggregation: all}"
LAST = "default: {topic-name: out, aggregation: last}"


def control(action, key, **attributes):
    return message(jorel_control=action, aggregation_id=key, **attributes)


def windows(outputs):
    """Each output's members, once for each jorel-id. A repeat must have the same bytes."""
    distinct = {output.id: output.data for output in outputs}
    assert all(output.data == distinct[output.id] for output in outputs)
    return [list(map(int, members(body))) for body in distinct.values()]


async def test_each_mode_gives_its_output_on_two_replicas(any_world):
    world, modes = any_world, ["last", "first", "leading", "all"]
    routes = ", ".join(f"{{message-type: {mode}, topic-name: {mode}, aggregation: {mode}}}" for mode in modes)
    await world.start(f"default: {{topic-name: out}}\nrouting: [{routes}]", replicas=2)
    sent = await world.send(
        *(each for mode in modes for each in numbered(range(6), delay=3, message_type=mode, aggregation_id="k"))
    )
    for mode in modes:
        await world.outputs(mode, 1)
    received = await world.settled()
    assert [bodies(received[mode]) for mode in modes[:3]] == [["5"], ["0"], ["0"]]
    assert windows(received["all"]) == [list(range(6))]
    for mode in modes:
        [output] = received[mode]
        assert output.arrived >= sent + 3
        assert (output.attributes["jorel-count"], output.attributes["jorel-trigger"]) == ("6", "due")


async def test_a_message_that_arrives_during_its_keys_publish_is_in_the_next_output(world):
    await world.start(ALL)
    with world.broker.holding("publish", "out") as fault:
        await world.send(*numbered([1], aggregation_id="k"))
        await until(lambda: fault.requests)
        await world.send(*numbered([2], aggregation_id="k"))
        await until(lambda: not world.broker.subscription(INGRESS).unacked)
    await world.outputs("out", 2)
    assert sorted(windows((await world.settled())["out"])) == [[1], [2]]


async def test_every_number_is_in_one_window_with_three_replicas_lost_acks_and_a_kill(world):
    config = "default: {topic-name: out, aggregation: all, max-wait: 300ms, max-count: 700}"
    replicas = await world.start(config, replicas=3)

    async def send(numbers):
        for start in numbers[::100]:
            await world.send(*(message(n, delay=60, aggregation_id=n % 5) for n in range(start, start + 100)))
            await asyncio.sleep(0.01)  # spreads the batches over replicas and windows

    passed = 0

    def all_came():
        nonlocal passed
        if time.monotonic() > passed + 2:  # any sooner, and no ack would get there before its deadline
            passed = time.monotonic()
            world.broker.pass_ack_deadlines(INGRESS)
        return len({n for window in windows(world.received["out"]) for n in window}) == 10_000

    with world.broker.refusing("acknowledge", INGRESS, grpc.StatusCode.INVALID_ARGUMENT) as lost:
        await send(range(4_000))
        await until(lambda: lost.requests)
    world.broker.pass_ack_deadlines(INGRESS)
    await send(range(4_000, 7_000))
    replicas[0].kill()
    await send(range(7_000, 10_000))
    await until(all_came, 60)
    await until(lambda: all_came() and not world.broker.subscription(INGRESS).unacked)
    await world.stored("keys WHERE wake IS NOT NULL", 0)

    found = windows((await world.settled())["out"])
    assert sorted(n for window in found for n in window) == list(range(10_000))
    assert all(window == sorted(window) and len({n % 5 for n in window}) == 1 for window in found)
    assert max(map(len, found)) <= 700


async def test_a_cancel_and_its_message_on_two_replicas_never_let_it_out(world):
    await world.start(
        """
        default: {topic-name: out}
        routing: [{message-type: last, topic-name: out, aggregation: last}]
        """,
        replicas=2,
    )
    await until(lambda: len(world.broker.streams) >= 2)
    kinds = [{}, {"message_type": "last"}]
    for start in range(0, 1000, 10):
        keys = range(start, start + 10)
        await world.send(*(message(n, delay="1h", aggregation_id=n, **kinds[n % 2]) for n in keys))
        await world.send(*(control("cancel", n, **kinds[n % 2]) for n in keys))
    await world.send(message("kept", delay="1h", aggregation_id="k"), control("cancel", "k", message_type="last"))
    await until(lambda: not world.broker.subscription(INGRESS).unacked)
    # Whatever a cancel missed would now come out.
    await world.send(*(control("flush", n, **kinds[n % 2]) for n in range(1000)), control("flush", "k"))
    await until(lambda: not world.broker.subscription(INGRESS).unacked)
    await world.stored("keys WHERE wake IS NOT NULL", 0)
    assert bodies((await world.settled())["out"]) == ["kept"]


async def test_an_order_that_was_paid_during_a_stop_does_not_expire_after_it(world):
    replica = await world.start(
        """
        default: {topic-name: out}
        routing: [{message-type: last, topic-name: out, aggregation: last}]
        """
    )
    kinds = [{}, {"message_type": "last"}]
    orders = [message(name, delay=5, aggregation_id=name, **kind) for name in ("paid", "unpaid") for kind in kinds]
    await world.send(*orders, message("keyless", delay=5))
    await world.stored("outbox", 3)
    await replica.stop()
    stopped = time.time()
    await world.send(*numbered(range(5_000), delay="1h"), *(control("cancel", "paid", **kind) for kind in kinds))
    await until(lambda: time.time() > stopped + 5.5)
    await world.start()
    await world.outputs("out", 3)
    await until(lambda: not world.broker.subscription(INGRESS).unacked)
    await world.stored("keys WHERE wake IS NOT NULL", 0)
    await world.stored("outbox", 5_000)
    assert bodies(world.received["out"]) == ["keyless", "unpaid", "unpaid"]


async def test_two_configs_side_by_side_finish_each_others_windows(world):
    old = await world.start("default: {topic-name: old, aggregation: all}")
    await world.send(*numbered([0], delay="1h", aggregation_id="early"))
    await world.stored("keys", 1)
    await world.start("default: {topic-name: new, aggregation: all, max-count: 2}")
    for n in range(1, 20):
        await world.send(*numbered([n], delay="1h", aggregation_id="early"))
    await until(lambda: not world.broker.subscription(INGRESS).unacked)
    await old.stop()
    await world.send(*numbered([20], delay="1h", aggregation_id="early"), control("flush", "early"))
    assert windows(await world.outputs("old", 1)) == [list(range(21))]
    await world.send(*numbered([21, 22], delay="1h", aggregation_id="early"))
    assert windows(await world.outputs("new", 1)) == [[21, 22]]


async def test_a_replica_prunes_keys_marks_and_receipts_but_not_what_waits(world):
    await world.start(f"{LAST}\ndedup-window: 500ms")
    await world.send(message("patient", delay="1h", aggregation_id="patient"))
    await world.send(*(message(n, delay=0, aggregation_id=n, jorel_dedup_id=n) for n in range(200)))
    await world.send(*(control("cancel", f"nobody-{n}") for n in range(200)))
    await world.outputs("out", 200)
    await until(lambda: not world.broker.subscription(INGRESS).unacked)
    await world.stored("keys", 1)
    await world.stored("receipts", 0)
    await world.stored("dedup_ids", 0)
    await world.send(control("flush", "patient"))
    assert bodies(await world.outputs("out", 201))[-1] == "patient"


async def test_with_last_an_output_that_waits_for_a_retry_is_superseded(world):
    await world.start(LAST)
    with world.broker.refusing("publish", "out", grpc.StatusCode.PERMISSION_DENIED) as fault:
        await world.send(message("stale", delay=0, aggregation_id="k"), message("other", delay=0, aggregation_id="j"))
        await until(lambda: fault.requests)
        await world.send(message("fresh", delay=0, aggregation_id="k"))
        await until(lambda: any(each.data == b"fresh" for request in fault.requests for each in request.messages))
    assert sorted(bodies((await world.settled())["out"])) == ["fresh", "other"]


async def test_a_cancelled_publish_in_flight_is_not_retried(world):
    await world.start("default: {topic-name: out}")
    answer = asyncio.Event()

    async def fail_later(request, proceed):
        await answer.wait()
        raise Refusal(grpc.StatusCode.PERMISSION_DENIED, "refused by the test")

    with world.broker.intercepting("publish", "out", fail_later) as fault:
        await world.send(message("cancelled", delay=0, aggregation_id="k"))
        await until(lambda: fault.requests)
        await world.send(control("cancel", "k"))
        await world.stored("outbox", 0)
        answer.set()
    await world.send(message("later", delay=0, aggregation_id="k"))
    await world.outputs("out", 1)
    assert bodies((await world.settled())["out"]) == ["later"]


async def test_a_cancel_marks_the_keys_dead_letters_and_a_replay_leaves_them(world):
    await world.start("default: {topic-name: out}")
    await world.send(message("paid", aggregation_id="paid"), message("unpaid", aggregation_id="unpaid"))
    await world.stored("dead_letters", 2)
    await world.send(control("cancel", "paid"))
    await world.stored("dead_letters WHERE cancelled", 1)
    letters = await world.json("dead-letters", "list")
    await world.jorel("dead-letters", "replay", *(letter["id"] for letter in letters), "--set", "delay=0")
    await world.outputs("out", 1)
    assert bodies((await world.settled())["out"]) == ["unpaid"]
    assert [letter["cancelled"] for letter in await world.json("dead-letters", "list")] == [True]


async def test_the_keyed_load_finds_each_member_in_one_window(world):
    await world.configure(
        "default: {topic-name: out, aggregation: all, max-wait: 300ms}",
        missing=["out"],  # the load reads it, so the test must not
    )
    assert (await world.jorel("setup")).code == 0
    await world.start(replicas=2)
    result = await world.jorel("load", "--keys", 5, "--count", 2000, "--rate", 2000, "--delay", 0.2, "--json")
    report = json.loads(result.out)
    assert [result.code, *map(report.get, ["received", "lost", "in_two_windows", "early"])] == [0, 2000, 0, 0, 0]
    assert report["windows"] >= 5
