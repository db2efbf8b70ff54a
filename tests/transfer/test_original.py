import time
from contextlib import aclosing
from datetime import UTC, datetime

import psycopg
import pytest

from jorel.config.load import parse_config
from jorel.core.times import DAY, HOUR
from jorel.errors import JorelError
from jorel.operations import original
from jorel.store.db.codec import decode_message
from jorel.store.db.migrate import migrate
from jorel.store.ingest import watermarks
from jorel.store.original import URL_VARIABLE, connected
from tests.support.commands import started
from tests.support.stepped_store import SteppedStore
from tests.support.timeline import START
from tests.support.waiting import until
from tests.support.world import bodies

CONFIG = """
project-id: some-project
ingress-subscription: ingress-subs
default: {topic-name: out}
routing: [{message-type: edit, topic-name: latest, aggregation: last}]
"""
PIPELINE = parse_config(CONFIG).pipeline


def fill(url, rows):
    with psycopg.connect(url) as connection:
        connection.execute(
            """
            CREATE TABLE public.messages (id serial PRIMARY KEY, scheduled_time timestamp, msg_type text,
                aggregation_id text, data bytea, attributes bytea)
            """
        )
        connection.cursor().executemany("INSERT INTO public.messages VALUES (DEFAULT, %s, %s, %s, %s, %s)", rows)
        connection.execute(f"ALTER DATABASE {connection.info.dbname} SET timezone = 'Asia/Tokyo'")


def row(seconds, data, attributes=b"{}", message_type="", aggregation_id=""):
    when = datetime.fromtimestamp(seconds, UTC).replace(tzinfo=None) if isinstance(seconds, int | float) else seconds
    return when, message_type, aggregation_id, data, attributes


async def move(url, store, stopped_at=None):
    async with connected(url) as connection:
        totals = [total async for total in original.move(connection, store.database, PIPELINE, stopped_at)]
        assert await connection.count() == 0
    return totals


@pytest.fixture
async def store(database_url):
    store = SteppedStore(database_url)
    async with aclosing(store.database):
        await store.start(PIPELINE)
        yield store


async def test_rows_go_out_at_their_time_by_todays_routes_with_type_and_id(world):
    await world.start(CONFIG)
    due = time.time() + 3
    stored = b'{"delay": "600", "jorel-control": "cancel", "colour": "a\\u0000b"}'
    edits = [row(due - 60, b"edit %d" % number, b"{}", "edit", "k") for number in range(11)]
    fill(world.database_url, [row(due, b"\0\xff", stored, "order", "7"), *edits])

    result = await world.jorel("import-original", "--yes")
    assert result.out == "Moved 12 messages. The original's table is empty.\n", result.err
    [output] = await world.outputs("out", 1)
    assert output.data == b"\0\xff" and output.arrived >= due
    assert output.attributes == {"colour": "a\0b", "message-type": "order", "aggregation-id": "7"}
    assert bodies((await world.settled())["latest"]) == ["edit 10"]


async def test_a_run_killed_between_storing_and_deleting_doubles_nothing_however_late_the_next(world, other_url):
    await world.configure(CONFIG)
    migrate(world.database_url)
    fill(other_url, [row(time.time() + 3600, b"%d" % number) for number in range(1500)] + [row(0, b"odd", b"{")])
    variables = world._variables() | {URL_VARIABLE: other_url}
    with psycopg.connect(other_url) as blocker:
        blocker.execute("LOCK messages IN SHARE MODE")  # rows can be locked, and not deleted
        async with started("import-original", "--yes", cwd=world.folder, **variables) as process:
            await until(lambda: world.count("outbox") == 1000)
            process.kill()

    store = SteppedStore(world.database_url)
    async with aclosing(store.database):
        store.now = time.time_ns() // 1000
        await store.start(PIPELINE)
        world.sql("UPDATE pipelines SET dedup_clock = dedup_clock + %s", 30 * DAY)
        await store.prune()
        assert (await move(other_url, store))[-1] == original.Imported(moved=501, dead=1, stored_before=1000)
        assert await move(other_url, store) == []
        assert (world.count("outbox"), world.count("dead_letters")) == (1500, 1)
        world.sql("UPDATE pipelines SET dedup_clock = dedup_clock + %s", 30 * DAY)
        await store.prune()
        assert world.count("dedup_ids") == 0


async def test_odd_rows_become_dead_letters_and_hold_up_no_other(store, other_url):
    due = START // 1_000_000
    unreadable = [None, b"null", b"", b"{", b'{"a": "\0"}', b'{"a": 1}', b'{"a": "\xff"}', b'{"a": "\\ud800"}']
    odd = [row(due, b"x", attributes) for attributes in unreadable]
    odd += [row(when, b"x") for when in (None, "infinity", "0001-01-01", "9000-01-01")]
    odd += [row(due, b"x", b'{"": "a"}'), row(due, b"x", b"{}", "t" * 5000, "id")]
    fill(other_url, [*odd, row(due, None, b'{"a": "b"}', None, None)])

    assert (await move(other_url, store))[-1] == original.Imported(moved=len(odd) + 1, dead=len(odd))
    assert await store.rows("SELECT count(*) FROM outbox") == [(1,)]
    [(kept,)] = await store.rows("SELECT message FROM dead_letters WHERE starts_with(reason, 'row 4 ')")
    assert decode_message(kept).attributes[original.RAW_ATTRIBUTES] == "{"


async def test_large_rows_go_in_small_batches_and_an_old_stop_sets_off_no_hold(store, other_url):
    fill(other_url, [row(START // 1_000_000, bytes(4_100_000))] * 3)
    assert len(await move(other_url, store, stopped_at=START - HOUR)) == 2
    assert (await store.run(watermarks.watermark, PIPELINE.name)).cause is None


async def test_a_wrong_source_is_named_without_its_password(store, other_url):
    for url, error in [(other_url, "no `messages` table"), ("postgresql://u:p@ss@127.0.0.1/d", URL_VARIABLE)]:
        with pytest.raises(JorelError, match=error) as raised:
            await move(url, store)
        assert "p@ss" not in str(raised.value)
