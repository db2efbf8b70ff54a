"""The pipelines that a database knows, as operators see them."""

from typing import NamedTuple

from jorel.core.key_state import KeyState
from jorel.store.db.arrays import byteas, texts
from jorel.store.db.codec import decode_state, encode, intact
from jorel.store.db.connections import Transaction

_KEYS_SEARCHED, _KEYS_READ = 1_000, 20


class PipelineState(NamedTuple):
    name: str
    trace_window: int
    wake: int | None  # the earliest of its keys


class NextWindow(NamedTuple):
    at: int | None = None
    or_later: bool = False  # only a bound, since other routes' windows fill what was searched


async def pipeline_names(tx: Transaction) -> list[str]:
    return [name for (name,) in await tx.rows("SELECT name FROM pipelines ORDER BY name")]


async def pipeline_states(tx: Transaction) -> list[PipelineState]:
    return await tx.rows_of(
        PipelineState,
        """
        SELECT name, trace_window,
            (SELECT wake FROM keys WHERE pipeline = pipelines.name AND wake IS NOT NULL ORDER BY wake LIMIT 1)
        FROM pipelines ORDER BY name
        """,
    )


async def next_windows(tx: Transaction, routes: list[tuple[str, str]]) -> dict[tuple[str, str], NextWindow]:
    """When a window is next due, for each pipeline and route.

    There is no index by route, since every message would pay for it. So this searches the keys that wake first.
    """
    if not routes:
        return {}
    rows = await tx.rows(
        """
        SELECT given.pipeline, route, ARRAY(
            SELECT state FROM (
                SELECT state FROM keys WHERE pipeline = given.pipeline AND wake IS NOT NULL
                ORDER BY wake LIMIT %(searched)s
            ) soonest WHERE position(sought IN state) > 0 LIMIT %(read)s
        ), (
            SELECT wake FROM keys WHERE pipeline = given.pipeline AND wake IS NOT NULL
            ORDER BY wake OFFSET %(searched)s LIMIT 1
        )
        FROM unnest(%(pipelines)s, %(routes)s, %(sought)s) AS given (pipeline, route, sought)
        """,
        pipelines=texts([pipeline for pipeline, _ in routes]),
        routes=texts([route for _, route in routes]),
        sought=byteas([encode(route) for _, route in routes]),
        searched=_KEYS_SEARCHED,
        read=_KEYS_READ,
    )
    found = {}
    for pipeline, route, states, beyond in rows:
        queues = [queue for state in states for queue in intact(decode_state(state), KeyState()).queues]
        wakes = [queue.wake for queue in queues if queue.route == route and queue.wake is not None]
        found[pipeline, route] = NextWindow(min(wakes)) if wakes else NextWindow(beyond, beyond is not None)
    return found
