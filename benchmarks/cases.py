"""Every case by name. Each is a coroutine from a system's name and parameters to figures."""

from functools import partial

from benchmarks import events, fair, orders, races, repeats, scale, shapes, soak

RACES = {
    "orders": partial(orders.orders, orders.BY_ATTRIBUTES),
    "burst": races.burst,
    "shuffled": partial(races.burst, over=600),
    "debounce": races.debounce,
    "own-keys": partial(races.debounce, count=50_000, keys=50_000),
    "cancellable": races.cancellable,
    "punctual": races.punctual,
}
VARIANTS = {
    "20B": partial(races.burst, size=20),
    "6kB": partial(races.burst, count=20_000, size=6_000),
    "1MB": partial(races.burst, count=100, size=1_000_000),
    "two-replicas": partial(races.burst, replicas=2),
}
STEADY = {name: partial(shapes.steady, shape) for name, shape in shapes.SHAPES.items()} | {"idle": shapes.idle}
ALONE = {
    "one-key": partial(races.debounce, keys=1),
    "three-replicas": partial(races.debounce, replicas=3),
    "all-1000": partial(races.aggregate, members=1_000),
    "all-10000": partial(races.aggregate, members=10_000),
    "steps": races.with_steps,
    "stuck-topic": scale.stuck_topic,
    "routes": scale.many_routes,
    "ordering-keys": scale.ordering_keys,
    "slow-network": scale.slow_network,
    "idle-pipelines": partial(shapes.idle, pipelines=20),
    "flood": scale.beside_a_flood,
}
EVENTS = {
    "orders-by-key": partial(orders.orders, orders.BY_KEY),
    **{f"{name}-steady": partial(shapes.steady, shape) for name, shape in events.SHAPES.items()},
    **{f"{name}-backlog": partial(events.held_backlog, shape) for name, shape in events.SHAPES.items()},
    "until-backlog": events.until_backlog,
    "repeats-steady": repeats.steady,
    "repeats-backlog": repeats.first_ticks,
    "weekly-repeats": repeats.weekly,
    "fair-steady": partial(shapes.steady, fair.shape(100_000)),
    "fair-steady-10": partial(shapes.steady, fair.shape(10)),
    "fair-backlog": fair.values_backlog,
    "fair-backlog-10": partial(fair.values_backlog, values=10),
    "fair-crowd": fair.beside_a_crowd,
}
LONG = {
    "ceiling": orders.ceiling,
    "blocked-vacuum": scale.blocked_vacuum,
    "one-instant": scale.one_instant,
    "ten-million": scale.ten_million,
    "catch-up": scale.catch_up,
    "crowded-key": scale.crowded_key,
    "soak": soak.soak,
    "original": scale.original,
}
GROUPS = {"races": RACES, "variants": VARIANTS, "steady": STEADY, "alone": ALONE, "events": EVENTS, "long": LONG}
CASES = RACES | VARIANTS | STEADY | ALONE | EVENTS | LONG
WITH_PEERS = {*RACES, *VARIANTS, "ceiling"}
DEFAULT_RATES = {"orders": [50, 500, 3_000], "orders-by-key": [50, 500, 3_000]}
