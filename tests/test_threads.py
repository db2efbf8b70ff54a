import asyncio
import threading
import weakref
from types import SimpleNamespace

import pytest

from jorel.threads import in_thread, with_rests
from tests.support.waiting import until


async def test_work_that_hangs_holds_up_no_other():
    release = threading.Event()
    hung = [in_thread(release.wait) for _ in range(20)]
    assert await in_thread(lambda: "done") == "done"
    release.set()
    assert await asyncio.gather(*hung) == [True] * 20


async def test_threads_are_used_again_even_after_an_error():
    with pytest.raises(ZeroDivisionError):
        await in_thread(lambda: 1 / 0)
    assert len({await in_thread(threading.current_thread) for _ in range(200)}) < 50


async def test_an_idle_thread_does_not_keep_its_last_result():
    result = weakref.ref(await in_thread(set))
    await until(lambda: result() is None)
    assert result() is None


def test_work_rests_between_its_items_only_once_it_has_run_for_a_while(monkeypatch):
    done, rested_after = [], []
    clock = SimpleNamespace(monotonic=lambda: 0.0004 * len(done), sleep=lambda _: rested_after.append(done[-1]))
    monkeypatch.setattr("jorel.threads.time", clock)
    for item in with_rests(range(7)):
        done.append(item)
    assert (done, rested_after) == ([0, 1, 2, 3, 4, 5, 6], [2, 5])
