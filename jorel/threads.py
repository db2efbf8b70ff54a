import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from threading import Thread


def in_thread[T](work: Callable[[], T]) -> asyncio.Future[T]:
    """Like `asyncio.to_thread`, but a plugin that hangs in it cannot keep the process from exiting."""
    future: Future[T] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)

    Thread(target=run, daemon=True).start()
    return asyncio.wrap_future(future)
