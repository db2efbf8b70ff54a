"""Every case by name. Each is a coroutine from a system's name and parameters to figures."""

from functools import partial

from benchmarks import orders, races, scale, shapes, soak

RACES = {
    "orders": orders.orders,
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
GROUPS = {"races": RACES, "variants": VARIANTS, "steady": STEADY, "alone": ALONE, "long": LONG}
CASES = RACES | VARIANTS | STEADY | ALONE | LONG
WITH_PEERS = {*RACES, *VARIANTS, "ceiling"}
DEFAULT_RATES = {"orders": [50, 500, 3_000]}
