import asyncio
import json
import time
from contextlib import asynccontextmanager, closing

import aiohttp
import pytest
from structlog.testing import capture_logs

from jorel import JorelError
from jorel.config.schema.connectors import HttpSourceSpec
from jorel.connectors import http_source, jsonl
from jorel.core.bookmark import Bookmark
from tests.support.connectors import free_port
from tests.support.waiting import until
from tests.support.world import bodies, numbers

TOKEN = {"Authorization": "Bearer hush"}
LINES = {"Content-Type": "application/x-ndjson"}


def lines(some):
    return "".join(f'{{"data": "{number}"}}\r\n' for number in some).encode()


def now():
    return time.time_ns() // 1000


async def test_a_file_is_read_once_over_replicas_and_restarts(world):
    file = world.folder / "in.jsonl"
    file.write_bytes(
        b"\xef\xbb\xbf" + lines(range(2_500)) + b"\n{oops\n" + lines(range(2_500, 5_000)) + b'{"data": "50'
    )
    config = "project-id: p\nsource: {jsonl: {path: in.jsonl}}\ndefault: {delay: 0, topic-name: out}"
    replicas = await world.start(config, replicas=2)
    await world.outputs("out", 5_000)
    await asyncio.gather(*(replica.stop() for replica in replicas))
    world.sql("DELETE FROM receipts")  # as after the dedup window
    with file.open("ab") as growing:
        growing.write(b'00"}\n{"data": "5001"}')
    await world.start()
    await world.outputs("out", 5_002)
    assert sorted(numbers((await world.settled())["out"])) == list(range(5_002))
    [(reason,)] = world.sql("SELECT reason FROM dead_letters")
    assert reason.startswith(f"in.jsonl, the line at byte {len(lines(range(2_500))) + 4}: it is not JSON")


class Files:
    """Bookmarks in memory, on a clock that a test can move."""

    def __init__(self, path):
        self.path, self.marks, self.ahead = path, {}, 0

    async def update(self, name, change):
        self.marks[name] = change(self.marks.get(name, Bookmark()), now() + self.ahead)
        return self.marks[name]

    @asynccontextmanager
    async def reader(self):
        source = jsonl.JsonLines(str(self.path), now, self.update)
        source.running = asyncio.create_task(source.run())
        yield source
        source.running.cancel()
        await asyncio.gather(source.running, return_exceptions=True)


async def acked(source):
    source.ack(batch := await asyncio.wait_for(source.take(), 10))
    return batch.messages


async def test_a_stretch_that_a_crash_left_comes_again_as_the_same_messages(tmp_path):
    files = Files(tmp_path / "in.jsonl")
    files.path.write_bytes(lines([1, 2]))
    async with files.reader() as source:
        first = (await source.take()).messages
    files.path.write_bytes(lines([1, 2, 3]))
    files.ahead = 60_000_000
    async with files.reader() as source:
        assert await acked(source) == first
        [third] = await acked(source)
    assert (third.data, third.position > first[-1].position) == (b"3", True)


async def test_a_rotated_file_is_read_from_its_start_and_an_edited_one_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(jsonl, "MAX_LINE", 100)
    files = Files(tmp_path / "in.jsonl")
    files.path.write_bytes(lines([1, "x" * 350, 2]))
    async with files.reader() as source:
        one, long, two = await acked(source)
        assert (one.data, two.data) == (b"1", b"2")
        assert "it is over 100 bytes" in long.attributes["jorel-unreadable"]
        files.path.rename(tmp_path / "old")
        files.path.write_bytes(lines([7, 8]))
        assert bodies(await acked(source)) == ["7", "8"]
        await until(lambda: all(mark.done == mark.end for mark in files.marks.values()))
        files.path.write_bytes(lines([7, 99, 9]))
        with pytest.raises(JorelError, match="was changed, not appended to"):
            await asyncio.wait_for(source.running, 10)


async def test_an_answered_request_outlives_a_kill_and_its_key_makes_a_retry_harmless(world):
    port = free_port()
    config = f"project-id: p\nsource: {{http: {{port: {port}, token-env: TOKEN}}}}\ndefault: {{topic-name: out}}"
    await world.configure(config, missing=["out"])
    body = "\n".join(json.dumps({"data": "same", "attributes": {"delay": 0}}) for _ in range(2))
    for _ in range(2):
        replica = await world.start(TOKEN="hush")
        await replica.logged("listening")
        async with aiohttp.request(
            "POST", f"http://127.0.0.1:{port}/messages", data=body, headers=TOKEN | LINES | {"Idempotency-Key": "k"}
        ) as answer:
            replica.kill()
            assert answer.status == 200
        assert world.count("outbox") == 2


@pytest.fixture
async def served(monkeypatch):
    monkeypatch.setenv("TOKEN", "hush")
    spec = HttpSourceSpec.model_validate({"port": free_port(), "token-env": "TOKEN", "max-bytes": "1kB"})
    source = http_source.HttpSource(spec, now)
    running = asyncio.create_task(source.run())
    await until(lambda: source.is_open)

    async def post(body, headers=TOKEN):
        async with aiohttp.request("POST", f"http://127.0.0.1:{spec.port}/messages", data=body, headers=headers) as got:
            return got.status, await got.json()

    source.port = spec.port
    yield source, post
    source.close()
    await asyncio.wait_for(running, 10)


async def test_bad_requests_are_refused_whole(served):
    source, post = served

    async def unsized():
        yield b" " * 2_000

    assert (await post(b"{}", {}))[0] == 401
    assert (await post(b"{}", {"Authorization": "Bearer hus"}))[0] == 401
    assert (await post(b" " * 1_001))[0] == 413
    assert (await post(unsized()))[0] == 413
    assert (await post(b""))[0] == 400
    assert (await post(b'{"attributes": {"goog": "x"}}'))[0] == 400
    status, answer = await post(b'{"data": 1}\n\xff', TOKEN | LINES)
    assert (status, answer["error"][:22]) == (400, "line 2: it is not JSON")
    source.close()
    assert await source.take() is None


async def test_a_request_is_answered_only_after_its_ack_and_the_excess_is_turned_away(served, monkeypatch):
    source, post = served
    monkeypatch.setattr(http_source, "_MAX_IN_HAND", 100)
    waiting = asyncio.create_task(post(b'{"n": 1}'))
    batch = await source.take()
    assert (await post(b'{"n": 2}'))[0] == 429
    assert not waiting.done()
    source.ack(batch)
    assert await waiting == (200, {"accepted": 1})
    assert bodies(batch.messages) == ['{"n": 1}']


@asynccontextmanager
async def half_uploaded(source):
    """A request that has sent the first of its two lines."""
    reader, writer = await asyncio.open_connection("127.0.0.1", source.port)
    headers = TOKEN | LINES | {"Host": "here", "Content-Length": len(lines([1, 2]))}
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    writer.write(f"POST /messages HTTP/1.1\r\n{head}\r\n".encode() + lines([1]))
    with closing(writer):
        yield reader, writer


async def test_an_upload_that_stalls_or_breaks_off_stores_nothing(served, monkeypatch):
    source, _ = served
    with capture_logs() as logs:
        async with half_uploaded(source):
            await until(lambda: source._in_hand)
        await until(lambda: not source._in_hand)
        monkeypatch.setattr(http_source, "_UPLOAD_SECONDS", 0.05)
        async with half_uploaded(source) as (reader, _):
            assert (await asyncio.wait_for(reader.read(), 10)).startswith(b"HTTP/1.1 408")
    assert logs == []
    source.close()
    assert await source.take() is None


async def test_a_stopping_source_answers_what_it_took_and_refuses_the_rest(served):
    source, post = served
    taken = asyncio.create_task(post(b'{"n": 1}'))
    batch = await source.take()
    async with half_uploaded(source) as (reader, writer):
        source.close()
        writer.write(lines([2]))
        assert b" 503 " in await reader.readline()
    source.ack(batch)
    assert await taken == (200, {"accepted": 1})
    assert await source.take() is None
