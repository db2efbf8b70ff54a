"""A stepped store whose claims obey `rate-limit`, with messages that name their merchant."""

from jorel.operations.status import status
from tests.support.timeline import START, TICK, pipeline, published, route


def limited(rate="10/s", by="attributes.merchant", mode="no", **keys):
    return pipeline(route(mode, rate_limit=rate, rate_limit_by=by, **keys))


def of(merchant, numbers, at=0, delay=0, key=None, **named):
    """Their bodies are the merchant and a number. `key` may have a place for that number."""
    return [published(f"{merchant}{n}", at, delay, key and key.format(n), merchant=merchant, **named) for n in numbers]


def cancel(key, at):
    return published(f"cancel-{key}", at, None, key, jorel_control="cancel")


async def start(store, *pipelines):
    store.obeys_limits = True
    await store.start(*pipelines)


async def run_to(store, tick):
    await store.run_until(START + tick * TICK)
    await store.move(START + tick * TICK)


def timeline(store, merchant=""):
    return [(output.at, output.content) for output in store.outputs if output.content.startswith(merchant)]


async def route_status(store):
    return next(each for each in (await status(store.database)).routes if each.route == "default")
