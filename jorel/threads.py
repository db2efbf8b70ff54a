import asyncio
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from queue import SimpleQueue
from threading import Thread

type _Inbox = SimpleQueue[Callable[[], None]]

_KEPT = 8  # idle threads, since starting one costs as much as routing a small batch
_WORKS_FOR, _RESTS_FOR = 0.001, 0.003
_idle: list[_Inbox] = []


def in_thread[T](work: Callable[[], T]) -> asyncio.Future[T]:
    """Like `asyncio.to_thread`, but a plugin that hangs in it holds up no other work, nor the process's exit."""
    future: Future[T] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)

    _idle_thread().put(run)
    return asyncio.wrap_future(future)


def with_rests[T](items: Iterable[T]) -> Iterator[T]:
    """For a thread's work that can wait. While it runs, the event loop waits for it after every system call."""
    rested = time.monotonic()
    for item in items:
        yield item
        if time.monotonic() - rested > _WORKS_FOR:
            time.sleep(_RESTS_FOR)
            rested = time.monotonic()


def _idle_thread() -> _Inbox:
    try:
        return _idle.pop()
    except IndexError:
        inbox: _Inbox = SimpleQueue()
        Thread(target=_serve, args=(inbox,), daemon=True).start()
        return inbox


def _serve(inbox: _Inbox) -> None:
    while True:
        inbox.get()()
        if len(_idle) >= _KEPT:
            return
        _idle.append(inbox)
