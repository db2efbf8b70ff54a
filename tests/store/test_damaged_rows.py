"""A stored row that cannot be decoded is set aside with its bytes, and stops nothing else."""

import psycopg
import pytest

from jorel.core.bookmark import Bookmark
from jorel.core.effects import Stage
from jorel.operations import controls, dead_letters, status, waiting
from jorel.operations.inputs import KeyName
from jorel.store import tallies
from jorel.store.dead_letters import Conditions, rows_after
from jorel.store.ingest import bookmarks
from tests.support.steps import chain, event
from tests.support.timeline import on_time, pipeline, published, route

BAD = b"\xc1 damaged"


async def damage(store, table, column, stored=BAD):
    first = f"(SELECT ctid FROM {table} LIMIT 1)"
    assert await store.run(lambda tx: tx.execute(f"UPDATE {table} SET {column} = %s WHERE ctid = {first}", stored))


async def set_aside(store):
    """The bodies of the dead letters."""
    page = await dead_letters.page(store.database, dead_letters.PageQuery())
    assert {each.stage for each in page.items} <= {Stage.DAMAGED}
    rows = await store.run(rows_after, Conditions(), 0)
    return [row.decoded().envelope.data for row in rows]


async def look_at_everything(store):
    await status.status(store.database)
    return (await waiting.waiting(store.database, waiting.WaitingQuery())).items


@pytest.mark.parametrize("stored", [BAD, b"", b"\x91\x01", b"\x91" * 5000], ids=["junk", "empty", "shape", "deep"])
async def test_the_timer_sets_a_damaged_key_aside_and_fires_the_others(store, stored):
    await store.start(pipeline(route("last")))
    await store.receive([published(key, 0, key=key) for key in "abc"])
    await damage(store, "keys", "state", stored)
    assert len(await look_at_everything(store)) == 2
    assert len(await store.play([])) == 2
    assert await set_aside(store) == [stored]


async def test_a_key_starts_afresh_when_a_message_meets_its_damaged_state(store):
    await store.start(pipeline(route("all")))
    await store.receive([published(number, 0) for number in range(6)])  # too many for the key's row
    await damage(store, "keys", "state")
    outputs = await store.play(on_time(*(published(f"new-{n}", 1) for n in range(6)), published("other", 1, key="j")))
    assert len(outputs) == 2
    assert await store.rows("SELECT FROM members") == []
    assert len(kept := await set_aside(store)) == 7
    assert BAD in kept


@pytest.mark.parametrize("control", [controls.cancel, controls.flush])
async def test_an_operator_can_act_on_a_damaged_key(store, control):
    await store.start(pipeline(route("last")))
    await store.receive([published("a", 0)])
    await damage(store, "keys", "state")
    await damage(store, "events", "entries")
    await control(store.database, KeyName(id="k"))
    assert await store.play([]) == []
    assert await set_aside(store) == [BAD]


@pytest.mark.parametrize("damaged", [1, 6])
async def test_a_window_fires_without_its_damaged_members(store, damaged):
    await store.start(chain("- window: {type: session, size: 1s, reducer: {sum: data}}"))
    await store.receive([event(1, 0, "k", name=number) for number in range(6)])
    for _ in range(damaged):
        await damage(store, "members", "member")
    await look_at_everything(store)
    outputs = await store.play([])
    assert [output.data for output in outputs] == [b"5"] * (damaged == 1)
    assert len(await set_aside(store)) == damaged
    assert {(each.in_windows, each.windows) for each in (await status.status(store.database)).routes} == {(0, 0)}


async def test_handovers_go_on_past_a_damaged_one(store):
    await store.start(pipeline(route("last")))
    insert = "INSERT INTO handovers (pipeline, effects) VALUES (%s, %s)"
    await store.run(lambda tx: tx.execute(insert, store.pipeline.name, BAD))
    assert len(await store.play(on_time(published("a", 0)))) == 1
    assert await set_aside(store) == [BAD]


async def test_postgres_refuses_receipts_that_could_not_be_read(store):
    await store.start(pipeline(route("no")))
    await store.receive([published("id-01", 500)])
    with pytest.raises(psycopg.errors.CheckViolation):
        await damage(store, "receipts", "details")


async def test_tallies_are_added_up_past_a_damaged_change(store):
    await store.start(pipeline(route("no")))
    for name in "ab":
        await store.receive([published(name, 0)])
    await damage(store, "tally_changes", "changes")
    await look_at_everything(store)
    await store.run(tallies.fold, 0)
    assert await store.rows("SELECT count FROM tallies WHERE name = 'received'") == [(1,)]
    assert await set_aside(store) == [BAD]


async def test_a_damaged_bookmark_starts_again(store):
    await store.start(pipeline(route("no")))
    await store.run(bookmarks.update, store.pipeline.name, "file", lambda *_: Bookmark(5))
    await damage(store, "bookmarks", "state")
    assert await store.run(bookmarks.update, store.pipeline.name, "file", lambda mark, _: mark) == Bookmark()
    assert await set_aside(store) == [BAD]


async def test_a_damaged_output_and_a_damaged_dead_letter_can_be_listed_and_replayed(store):
    await store.start(pipeline(route("no")))
    await store.receive([published("a", 0), published("no delay", 0, None)])
    await damage(store, "outbox", "message")
    await damage(store, "dead_letters", "message")
    assert [each.message_id for each in await look_at_everything(store)] == ["damaged"]
    everything = dead_letters.Selection(all=True)
    replay = dead_letters.replay(store.database, everything, dead_letters.Mend(), lambda _: store.pipeline)
    totals = [each async for each in replay]
    assert totals[-1].dead_again == 1
    assert await set_aside(store) == [BAD]
