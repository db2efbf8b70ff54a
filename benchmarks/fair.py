"""Routes with `rate-limit-by`."""

import asyncio
import time

from benchmarks import shapes
from benchmarks.races import backlog
from benchmarks.stage import CONFIG, body, check_exactly, spread, staged

_ROUTE = "  - {{message-type: fair, topic-name: fair-topic, rate-limit: {}, rate-limit-by: attributes.merchant}}\n"


def _of(merchant):
    return {"message-type": "fair", "merchant": f"m{merchant}"}


def shape(values, limit="1000/s"):
    return shapes.Shape(lambda n: shapes.timer(n, _of(n % values), "fair-topic"), _ROUTE.format(limit))


async def values_backlog(system, values=100_000, count=100_000, hold=25, limit="1000000/s"):
    """The limit keeps nothing back, so this is the cost of keeping it."""
    async with staged() as stage:
        await stage.start(system, CONFIG + _ROUTE.format(limit))
        figures, sent = await backlog(stage, hold, [(body(n, 256), _of(n % values)) for n in range(count)], count)
        check_exactly([int(message.data[:9]) for _, message in sent], range(count))
        return figures


async def beside_a_crowd(system, count=30_000, hold=10, seconds=4, rate=200):
    """The lateness of other merchants, whose messages fall due from the instant at which all of one's do."""
    async with staged() as stage:
        await stage.start(system, CONFIG + _ROUTE.format("10/s"))
        instant, others = time.time() + hold, seconds * rate
        dues = [instant + n / rate for n in range(others)] + [instant] * count
        stage.ingress.offer(
            [
                stage.message(body(n, 256), _of(n if n < others else "crowd") | {"deliver-at": f"{due:.6f}"})
                for n, due in enumerate(dues)
            ]
        )
        await asyncio.sleep(hold + seconds + 2)
        arrived = [(int(message.data[:9]), at) for at, message in stage.broker.take_outputs()]
        check_exactly([n for n, _ in arrived if n < others], range(others))
        late = {n: (at - dues[n]) * 1000 for n, at in arrived if n < others}
        afterwards = spread([ms for n, ms in late.items() if n >= others // 2])
        return spread(late.values()) | {"later p99 ms": afterwards["p99 ms"], "crowd sent": len(arrived) - others}
