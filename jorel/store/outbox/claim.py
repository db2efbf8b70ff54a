"""Choosing which due rows to lease, for any number of lanes in one transaction. `leases.py` has the rules of a lease.

A claim waits for no lock, so no lane holds up another. Nor does it wait for the disk: if a crash loses a lease, its
rows go out again, as they do when one expires.
"""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, takewhile
from typing import NamedTuple

from jorel.core import dead_letters, retries
from jorel.core.destination import RemoteStep
from jorel.core.gathering import YIELDS_FOR, InputFirst, never
from jorel.core.pipeline import Route
from jorel.core.rate import Rate
from jorel.core.times import MILLISECOND
from jorel.core.watermark import Watermark
from jorel.store.db.arrays import bigints
from jorel.store.db.connections import Transaction
from jorel.store.db.wire import Row
from jorel.store.ingest import watermarks
from jorel.store.outbox import due, leases
from jorel.store.outbox.crowd import Crowd, crowd_after
from jorel.store.outbox.due import DueRow, Search
from jorel.store.outbox.gate import Gate, Gated
from jorel.store.outbox.lanes import Lane, LaneKind
from jorel.store.outbox.leases import Lease
from jorel.store.outbox.sort_keys import FIRST_PARKED, TIME_BYTES, time_in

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
        ARRAY(SELECT ARRAY[first, last] FROM leases WHERE lane = lanes.id AND expires > %s AND kind <> 'ordered'),
        (SELECT wake FROM rate_queues WHERE lane = lanes.id ORDER BY wake LIMIT 1),
        (SELECT true FROM outbox WHERE lane = lanes.id AND sort_key >= %s ORDER BY sort_key DESC LIMIT 1)
    FROM lanes WHERE id = ANY (%s)
"""
_DELETED: Row = 0, 0, True, [], None, None  # a lane that has no row counts as paused
_NEXT_SEND = "SELECT next_send, held_until FROM routes WHERE pipeline = %s AND name = %s FOR UPDATE SKIP LOCKED"
_SET_NEXT_SEND = "UPDATE routes SET next_send = %s, held_until = %s WHERE pipeline = %s AND name = %s"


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
    rate_is_per_group: bool = False
    crowd: Crowd | None = None  # from the lane's last claim

    def obey(self, route: Route) -> None:
        """What waits for a remote step is no output yet, so the route's limits do not apply to it."""
        if not isinstance(self.lane.destination, RemoteStep):
            self.rate, self.rate_is_per_group = route.rate, route.rate_is_per_group
            self.expires_after = route.expires_after

    @property
    def route(self) -> tuple[str, str]:
        return self.lane.pipeline, self.lane.route


@dataclass(slots=True)
class Claim:
    lease: Lease | None = None
    next_due: int | None = None
    wait: int = 0  # how long it is not worth claiming again for
    backs_off: bool = False
    is_behind: bool = False  # more is due than the lease could hold
    crowd: Crowd | None = None  # if there is one, more is due
    sweep: bytes | None = None
    lag: int = 0  # how far the watermark is behind

    @property
    def rows(self) -> list[DueRow]:
        return self.lease.rows if self.lease else []


class _Open(NamedTuple):
    """A lane that may be claimed from."""

    request: Request
    search: Search
    watermark: Watermark
    failures: int
    gated: Gated | None


# When the rate limit of a pipeline's route next allows a message, and until when it last kept one back.
_NextSends = dict[tuple[str, str], tuple[int, int]]


async def claim(tx: Transaction, requests: Sequence[Request], room: int, leases_after: int = 0) -> dict[Lane, Claim]:
    """Earlier requests come first for the `room` in bytes, and for their route's rate.

    Leases that ran out before `leases_after` are known to be gone, which spares a scan of dead rows.
    """
    claims: dict[Lane, Claim] = {}
    lanes, next_sends = await _lock(tx, requests, leases_after, claims)
    gates = _gates(tx, lanes)
    for gate in gates:
        await gate.wake()
    if lanes:
        await due.finish(tx, [each.search for each in lanes])
    for gate in gates:
        await gate.choose()
    for each in lanes:
        claimed = claims[each.request.lane] = _choose(tx, each, room, next_sends)
        room -= sum([row.size for row in claimed.rows])
    for gate in gates:
        await gate.finish({each.lane: claims[each.lane].rows for each in gate.lanes})
    for each in lanes:
        _look_ahead(each, claims[each.request.lane], tx.now)
    if granted := [each.lease for each in claims.values() if each.lease]:
        await leases.grant(tx, granted)
    return claims


async def _lock(
    tx: Transaction, requests: Sequence[Request], leases_after: int, claims: dict[Lane, Claim]
) -> tuple[list[_Open], _NextSends]:
    """Answers in `claims` for the lanes that can give nothing now."""
    ids = bigints([each.lane.id for each in requests])
    locked, found = tx.ask(_LOCK, ids), tx.ask(_STATES, leases_after, FIRST_PARKED, ids)
    limited = {each.route for each in requests if each.rate}
    asked = {route: tx.ask(_NEXT_SEND, *route) for route in limited}
    searches = []
    for each in requests:
        until = tx.now + each.ahead
        searches.append(Search(each.lane, each.since, each.rows, until, until - each.lag, leases_after, each.sweep))
        if each.crowd and each.rate_is_per_group:
            each.crowd.direct(searches[-1])
        due.begin(tx, searches[-1])
        if each.lane.kind is not LaneKind.PLAIN:
            watermarks.ask(tx, each.lane.pipeline)
    held = set((await tx.answer(locked))[0][0])
    states = {number: state for number, *state in await tx.answer(found)}
    next_sends = {route: answer.rows[0] for route, answer in asked.items() if answer.rows}
    lanes = []
    for request, search in zip(requests, searches, strict=True):
        lane = request.lane
        failures, retry_at, paused, search.leased, first_wake, has_parked = states.get(lane.id, _DELETED)
        if paused:
            claims[lane] = Claim()
        elif lane.id not in held or (request.rate and request.route not in next_sends):
            claims[lane] = Claim(None, request.since, sweep=request.sweep, lag=request.lag, crowd=request.crowd)
        elif tx.now < retry_at <= tx.now + retries.LONGEST_WAIT:  # any later was set by a clock that has gone back
            claims[lane] = Claim(None, request.since, retry_at - tx.now, backs_off=True)
        else:
            plain = lane.kind is LaneKind.PLAIN
            watermark = Watermark(tx.now) if plain else await watermarks.watermark(tx, lane.pipeline)
            search.is_gated = request.rate_is_per_group or bool(has_parked) or first_wake is not None
            search.until = tx.now if search.is_gated else search.until  # nothing is parked before its time
            reach = watermark.reach(0 if search.is_gated else request.ahead)
            search.watermark = min(search.watermark, reach) if search.head else reach
            rows = min(request.rows, retries.CALLS_TO_BLAME_ALL) if failures else request.rows
            search.rows = search.rows if search.is_gated else rows
            has_expired = partial(_has_expired, request, watermark, tx.now)
            gated = Gated(search, rows, first_wake, request.expires_after, has_expired) if search.is_gated else None
            lanes.append(_Open(request, search, watermark, failures, gated))
    return lanes, next_sends


def _gates(tx: Transaction, lanes: list[_Open]) -> list[Gate]:
    gates: dict[tuple[str, str], Gate] = {}
    for request, *_, gated in lanes:
        if gated:
            rate = request.rate if request.rate_is_per_group else None
            gates.setdefault(request.route, Gate(tx, rate)).lanes.append(gated)
    return list(gates.values())


def _choose(tx: Transaction, lane: _Open, room: int, next_sends: _NextSends) -> Claim:
    request, search, watermark, failures, gated = lane
    found = gated.passing if gated else search.found
    # One row that is larger than a lease may go alone, while there is room.
    sizes = list(accumulate([row.size for row in found]))
    taken = found[: bisect_right(sizes, LEASE_BYTES if room > 0 else _SQUEEZED_BYTES) or room > 0]
    fitting = len(taken)
    if taken and tx.now - taken[-1].due < YIELDS_FOR:
        taken = list(takewhile(lambda row: not (row.key and request.input_first(row.key, row.due)), taken))
    if request.ahead and not gated:  # one with an ordering key would get in front of a row that is stored meanwhile
        taken = list(takewhile(lambda row: not row.has_ordering_key or time_in(row.sort_key) <= tx.now, taken))
    # A row that the watermark holds is past due, and yet it is not worth asking for at once.
    held = search.next_due is not None and watermark.at < search.next_due <= tx.now
    waits = held if search.more is None else not search.found
    claimed = Claim(wait=_WHILE_WAITING * waits, sweep=search.sweep, lag=tx.now - watermark.at)
    lease = Lease(request.lane, failures, tx.now, tx.now_by, taken, is_gated=bool(gated))
    expired = [row for row in taken if _has_expired(request, watermark, tx.now, row)] if request.expires_after else []
    lease.expired = {row.sort_key[TIME_BYTES:] for row in expired}
    if not request.rate_is_per_group:  # there the expired share a lease, or one value's could shut out the others
        if expired:
            lease.rows = expired
        elif request.rate and taken:
            claimed.wait = _keep_to_rate(tx, lease, request, next_sends) or claimed.wait
    if lease.rows:
        claimed.lease = lease
        claimed.is_behind = len(lease.rows) == fitting and (search.more is not None or fitting < len(found))
    return claimed


def _look_ahead(lane: _Open, claimed: Claim, now: int) -> None:
    """Says when the lane is next worth a claim."""
    request, search, *_, gated = lane
    leaves_rows = gated.leaves_rows if gated else len(claimed.rows) < len(search.found)
    later = [search.more, search.next_due, request.since if leaves_rows else None]
    if gated:
        claimed.crowd = crowd_after(gated, request.crowd) if request.rate_is_per_group else None
        later += [gated.first_wake, request.since if search.skipped else None]
        has_woken = gated.first_wake is not None and gated.first_wake <= now
        claimed.is_behind |= has_woken and len(claimed.rows) == len(gated.passing) > 0
        if gated.is_stuck and not claimed.rows and not gated.parked:
            claimed.wait = claimed.wait or _WHILE_WAITING
    claimed.next_due = min([each for each in later if each is not None], default=None)


def _has_expired(request: Request, watermark: Watermark, now: int, row: DueRow) -> bool:
    if not (limit := request.expires_after):
        return False
    return dead_letters.has_expired(row.due + watermark.time_held(row.due), request.lane.destination, limit, now)


def _keep_to_rate(tx: Transaction, lease: Lease, request: Request, next_sends: _NextSends) -> int:
    """Cuts the lease to what the route's rate limit allows now. Returns how long the rest must wait."""
    assert request.rate
    wanted, before = len(lease.rows), next_sends[request.route]
    allowed, next_send = request.rate.take(wanted, before[0], tx.now, request.allowance)
    lease.rows, lease.rate, lease.held_until = lease.rows[:allowed], request.rate, before[1]
    lease.first_send = next_send - request.rate.time_for(allowed)
    # While its destination fails, it is not the limit that keeps a message back.
    after = next_send, next_send if allowed < wanted and not lease.failures else lease.held_until
    if after != before:
        next_sends[request.route] = after
        tx.write(_SET_NEXT_SEND, *after, *request.route)
    return max(next_send - request.allowance - tx.now, 1) if allowed < wanted else 0
