"""Routes of steps, written as config text, on the virtual clock of `timeline`. A second is 100 ticks."""

import json
from textwrap import dedent, indent

from jorel.config import parse_config
from jorel.core.replay import replay_effects
from jorel.simulator.simulator import Simulator
from tests.support.timeline import START, Output, Run, on_time, published, simulate

HEAD = "project-id: p\ningress-subscription: ingress-subs\n"


def default_route(steps):
    """Whatever passes the steps goes to the topic `out`."""
    return "default:\n  topic-name: out\n  delay: 0s\n  steps:\n" + indent(dedent(steps).strip("\n"), "  ") + "\n"


def chain(steps):
    return parse_config(HEAD + default_route(steps)).pipeline


def event(body, at=0, key="k", name=None, **attributes):
    """A body that is not bytes is sent as JSON."""
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    return published(at if name is None else name, at, None, key, data=data, **attributes)


def through(steps, *bodies, **attributes):
    """The bodies as one batch."""
    batch = [event(body, name=name, **attributes) for name, body in enumerate(bodies)]
    return simulate(chain(steps), [(0, batch)])


def played(steps, *messages):
    return simulate(chain(steps), on_time(*messages))


def values(run, topic="out"):
    return [json.loads(output.data) for output in run.outputs if output.topic == topic]


def firings(run):
    return [(output.at, json.loads(output.data), output.attributes["jorel-trigger"]) for output in run.outputs]


def reasons(run):
    return [letter.reason for letter in run.dead]


def replayed(steps, letters, *then):
    """Replays the letters an hour later, under these steps, and `then` receives more."""
    pipeline = chain(steps)
    simulator = Simulator(pipeline, START + 3_600_000_000)
    simulator.commit(replay_effects(letters, lambda: pipeline, simulator.now))
    simulator.receive(then)
    outputs = [Output.of(each.at, each.topic, each.message) for each in simulator.run_until()]
    return Run(outputs, simulator.dead, simulator.outcomes)
