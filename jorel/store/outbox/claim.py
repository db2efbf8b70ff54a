"""Choosing which due rows to lease, for any number of lanes in one transaction. `leases.py` has the rules of a lease.

A claim waits for no lock, so no lane holds up another. Nor does it wait for the disk: if a crash loses a lease, its
rows go out again, as they do when one expires.
"""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, takewhile
from typing import NamedTuple

from jorel.core import dead_letters, retries
from jorel.core.gathering import YIELDS_FOR, InputFirst, never
from jorel.core.rate import Rate
from jorel.core.times import MILLISECOND
from jorel.core.watermark import Watermark
from jorel.store.db.arrays import bigints
from jorel.store.db.connections import Transaction
from jorel.store.ingest import watermarks
from jorel.store.outbox import due, leases
from jorel.store.outbox.due import DueRow, Search
from jorel.store.outbox.lanes import Lane, LaneKind
from jorel.store.outbox.leases import Lease
from jorel.store.outbox.rows import time_in

LEASE_BYTES = 3_000_000  # with protobuf's framing, always within one request
_SQUEEZED_BYTES = 100_000  # what a lane may still take once the room is used up
_WHILE_WAITING = 50 * MILLISECOND  # between claims that find nothing but held rows, or other leases' rows

# The timeout is the longest that a frozen replica keeps a lane locked.
_LOCK = """
    SELECT ARRAY(SELECT id FROM (SELECT unnest(%s)) AS wanted (id) WHERE pg_try_advisory_xact_lock(id)),
        set_config('idle_in_transaction_session_timeout', '500ms', true), set_config('synchronous_commit', 'off', true)
"""
_STATES = """
    SELECT id, failures, retry_at, (SELECT paused FROM routes WHERE pipeline = lanes.pipeline AND name = lanes.route),
        ARRAY(SELECT ARRAY[first, last] FROM leases WHERE lane = lanes.id AND expires > %s AND kind <> 'ordered')
    FROM lanes WHERE id = ANY (%s)
"""
_NEXT_SEND = "SELECT next_send FROM routes WHERE pipeline = %s AND name = %s FOR UPDATE SKIP LOCKED"


@dataclass(slots=True)
class Request:
    lane: Lane
    since: int  # rows that fell due before this are known to be taken
    rows: int
    rate: Rate | None = None
    ahead: int = 0  # how long before their time rows may be leased
    allowance: int = 0  # how much of the rate's coming time to take, which would lapse during a slow claim
    expires_after: int | None = None
    sweep: bytes | None = None  # these two are from the lane's last claim
    lag: int = 0
    input_first: InputFirst = never


@dataclass(slots=True)
class Claim:
    lease: Lease | None = None
    next_due: int | None = None
    wait: int = 0  # how long it is not worth claiming again for
    backs_off: bool = False
    is_behind: bool = False  # more is due than the lease could hold
    sweep: bytes | None = None
    lag: int = 0  # how far the watermark is behind


class _Open(NamedTuple):
    """A lane that may be claimed from."""

    request: Request
    search: Search
    watermark: Watermark
    failures: int


_NextSends = dict[tuple[str, str], int]  # when the rate limit of a pipeline's route next allows a message


async def claim(tx: Transaction, requests: Sequence[Request], room: int, leases_after: int = 0) -> dict[Lane, Claim]:
    """Earlier requests come first for the `room` in bytes, and for their route's rate.

    Leases that ran out before `leases_after` are known to be gone, which spares a scan of dead rows.
    """
    claims: dict[Lane, Claim] = {}
    lanes, next_sends = await _lock(tx, requests, leases_after, claims)
    if lanes:
        await due.finish(tx, [each.search for each in lanes])
    for each in lanes:
        claimed = claims[each.request.lane] = _choose(tx, each, room, next_sends)
        room -= sum([row.size for row in claimed.lease.rows]) if claimed.lease else 0
    if granted := [each.lease for each in claims.values() if each.lease]:
        await leases.grant(tx, granted)
    return claims


async def _lock(
    tx: Transaction, requests: Sequence[Request], leases_after: int, claims: dict[Lane, Claim]
) -> tuple[list[_Open], _NextSends]:
    """Answers in `claims` for the lanes that can give nothing now."""
    ids = bigints([each.lane.id for each in requests])
    locked, found = tx.ask(_LOCK, ids), tx.ask(_STATES, leases_after, ids)
    limited = {(each.lane.pipeline, each.lane.route) for each in requests if each.rate}
    asked = {route: tx.ask(_NEXT_SEND, *route) for route in limited}
    searches = []
    for each in requests:
        until = tx.now + each.ahead
        searches.append(Search(each.lane, each.since, each.rows, until, until - each.lag, leases_after, each.sweep))
        due.begin(tx, searches[-1])
        if each.lane.kind is not LaneKind.PLAIN:
            watermarks.ask(tx, each.lane.pipeline)
    held = set((await tx.answer(locked))[0][0])
    states = {number: state for number, *state in await tx.answer(found)}
    next_sends = {route: answer.rows[0][0] for route, answer in asked.items() if answer.rows}
    lanes = []
    for request, search in zip(requests, searches, strict=True):
        lane = request.lane
        failures, retry_at, paused, search.leased = states.get(lane.id, (0, 0, True, []))  # or it has been deleted
        if paused:
            claims[lane] = Claim()
        elif lane.id not in held or (request.rate and (lane.pipeline, lane.route) not in next_sends):
            claims[lane] = Claim(None, request.since, sweep=request.sweep, lag=request.lag)
        elif tx.now < retry_at <= tx.now + retries.LONGEST_WAIT:  # any later was set by a clock that has gone back
            claims[lane] = Claim(None, request.since, retry_at - tx.now, backs_off=True)
        else:
            plain = lane.kind is LaneKind.PLAIN
            watermark = Watermark(tx.now) if plain else await watermarks.watermark(tx, lane.pipeline)
            reach = watermark.reach(request.ahead)
            search.watermark = min(search.watermark, reach) if search.head else reach
            search.rows = min(search.rows, retries.CALLS_TO_BLAME_ALL) if failures else search.rows
            lanes.append(_Open(request, search, watermark, failures))
    return lanes, next_sends


def _choose(tx: Transaction, lane: _Open, room: int, next_sends: _NextSends) -> Claim:
    request, search, watermark, failures = lane
    # One row that is larger than a lease may go alone, while there is room.
    sizes = list(accumulate([row.size for row in search.found]))
    taken = search.found[: bisect_right(sizes, LEASE_BYTES if room > 0 else _SQUEEZED_BYTES) or room > 0]
    fitting = len(taken)
    if taken and tx.now - taken[-1].due < YIELDS_FOR:
        taken = list(takewhile(lambda row: not (row.key and request.input_first(row.key, row.due)), taken))
    if request.ahead:  # one with an ordering key would get in front of a row that is stored meanwhile
        taken = list(takewhile(lambda row: not row.has_ordering_key or time_in(row.sort_key) <= tx.now, taken))
    # A row that the watermark holds is past due, and yet it is not worth asking for at once.
    held = search.next_due is not None and watermark.at < search.next_due <= tx.now
    waits = held if search.more is None else not search.found
    claimed = Claim(wait=_WHILE_WAITING * waits, sweep=search.sweep, lag=tx.now - watermark.at)
    lease = Lease(request.lane, failures, tx.now, taken)
    if expired := _expired(taken, request, watermark, tx.now):
        lease.rows, lease.is_expired = expired, True
    elif request.rate and taken:
        claimed.wait = _keep_to_rate(tx, lease, request, next_sends) or claimed.wait
    later = [search.more, search.next_due, request.since if len(lease.rows) < len(search.found) else None]
    claimed.next_due = min([each for each in later if each is not None], default=None)
    if lease.rows:
        claimed.lease = lease
        claimed.is_behind = len(lease.rows) == fitting and (search.more is not None or fitting < len(search.found))
    return claimed


def _expired(rows: list[DueRow], request: Request, watermark: Watermark, now: int) -> list[DueRow]:
    if not (limit := request.expires_after):
        return []
    destination = request.lane.destination
    return [
        row for row in rows if dead_letters.has_expired(row.due + watermark.time_held(row.due), destination, limit, now)
    ]


def _keep_to_rate(tx: Transaction, lease: Lease, request: Request, next_sends: _NextSends) -> int:
    """Cuts the lease to what the route's rate limit allows now. Returns how long the rest must wait."""
    assert request.rate
    route, wanted = (lease.lane.pipeline, lease.lane.route), len(lease.rows)
    allowed, next_send = request.rate.take(wanted, next_sends[route], tx.now, request.allowance)
    lease.rows, lease.rate = lease.rows[:allowed], request.rate
    lease.first_send = next_send - request.rate.time_for(allowed)
    if allowed:
        next_sends[route] = next_send
        tx.write("UPDATE routes SET next_send = %s WHERE pipeline = %s AND name = %s", next_send, *route)
    return max(next_send - request.allowance - tx.now, 1) if allowed < wanted else 0
