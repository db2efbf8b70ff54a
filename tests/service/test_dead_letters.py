import asyncio
import base64

from tests.support.world import bodies, message

CONFIG = "default: {topic-name: out}"


async def test_a_bad_message_is_a_dead_letter_that_names_its_cause_and_delays_no_other(any_world):
    world = any_world
    replica = await world.start(CONFIG)
    causes = {
        "no delay": {},
        "did you mean 'delay'": {"Delay": "5"},
        "is not a duration": {"delay": "so\0on\x1b[2J"},
        "has no offset": {"deliver-at": "2030-01-01T09:00:00"},
        "milliseconds": {"deliver-at": "1900000000000"},
        "over 10 years": {"delay": "1e999"},
        "unknown jorel-control": {"jorel-control": "undo", "aggregation-id": "\0", "delay": "0"},
    }
    await world.send(*(message("secret body", each, cause=cause) for cause, each in causes.items()))
    await world.send(message("good", delay=0))
    await world.stored("dead_letters", len(causes))
    await world.outputs("out", 1)

    letters, table = await asyncio.gather(world.json("dead-letters", "list"), world.jorel("dead-letters", "list"))
    for letter in letters:
        cause = letter["attributes"].pop("cause")
        assert cause in letter["reason"]
        assert letter["attributes"] == causes.pop(cause)
    assert not causes
    assert "has no offset" in table.out and "\x1b" not in table.out
    assert bodies((await world.settled())["out"]) == ["good"]
    assert "secret body" not in replica.output


async def test_dead_letters_are_shown_whole_mended_replayed_and_purged(world):
    await world.start(CONFIG)
    body = b"\xff\0\x1b[2J"
    await world.send(message(body, Delay=3600, jorel_dedup_id=1), message("typed", message_type="new"))
    await world.send(message("hopeless", delay="never"), message("same id", delay=0, jorel_dedup_id=1))
    await world.settled()
    slip, _, hopeless = (letter["id"] for letter in await world.json("dead-letters", "list"))

    shown, text, absent, unconfirmed = await asyncio.gather(
        world.json("dead-letters", "show", slip),
        world.jorel("dead-letters", "show", slip),
        world.jorel("dead-letters", "show", 999),
        world.jorel("dead-letters", "purge", "--all"),
    )
    assert base64.b64decode(shown["data_base64"]) == body
    assert "Delay=3600" in text.out and "\x1b" not in text.out
    assert (absent.code, absent.err) == (1, "there is no dead letter 999\n")
    assert unconfirmed.code == 1 and "--yes" in unconfirmed.err
    assert world.count("dead_letters") == 3

    mended = await world.jorel("dead-letters", "replay", slip, "--set", "delay=1", "--unset", "Delay")
    assert mended.out == "Replayed 1.\n"
    [_, output] = await world.outputs("out", 2)  # a replay skips the duplicate check
    assert (output.data, output.attributes) == (body, {})

    await world.configure(CONFIG + "\nrouting: [{message-type: new, topic-name: new, delay: 0s}]")
    again = await world.jorel("dead-letters", "replay", "--all", "--yes")
    assert (again.code, again.out) == (1, "Replayed 1.\n") and "1 failed again" in again.err
    assert bodies(await world.outputs("new", 1)) == ["typed"]
    assert world.count(f"dead_letters WHERE id > {hopeless}") == 1

    assert (await world.jorel("dead-letters", "purge", "--reason", "never", "--yes")).out == "Purged 1.\n"
    assert world.count("dead_letters") == 0
