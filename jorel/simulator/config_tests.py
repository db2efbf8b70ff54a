"""Running a config's `tests` on the simulator."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import groupby
from operator import attrgetter

from jorel.config import Config
from jorel.config.schema.tests import ConfigTest, Data, Expectation
from jorel.config.schema.values import resource_path
from jorel.core.dead_letters import COPIES_ROUTE
from jorel.core.destination import Destination, Feed, Sink, Topic
from jorel.core.envelope import published
from jorel.core.message import Message
from jorel.core.times import format_duration, parse_instant
from jorel.simulator.network import Network

START = parse_instant("2030-01-01T00:00:00Z")
_MAX_SHOWN = 2_000  # characters of a value


@dataclass(frozen=True)
class _Result:
    """An output, or with a reason a dead letter."""

    message: Message
    at: int | None = None
    destination: Destination | None = None
    reason: str | None = None
    optional: bool = False  # a test may expect it, and need not


def run_test(config: Config, index: int) -> list[str]:
    """The lines of a diff from what the test expects to what happened. A test that passes has none."""
    test = config.file.tests[index]
    results = _results(config, test)
    differences = [[list(_differences(config, each, result)) for result in results] for each in test.expect]
    needed_first = sorted(range(len(results)), key=lambda number: results[number].optional)
    paired = _pair([[number for number in needed_first if not row[number]] for row in differences])
    spare = [number for number in range(len(results)) if number not in paired]
    lines = []
    for place in sorted(set(range(len(test.expect))) - set(paired.values())):
        expected, where = test.expect[place], f"line {config.line_of(('tests', index, 'expect', place))}"
        alike = [number for number in spare if (results[number].reason is None) == (expected.dead_letter is None)]
        if alike:
            spare.remove(nearest := min(alike, key=lambda number: len(differences[place][number])))
            lines.append(f"{where}: the nearest is {_describe(config, results[nearest])}")
            for name, wanted, got in differences[place][nearest]:
                lines += [f"  - {name}: {wanted}", f"  + {name}: {got}"]
        else:
            lines.append(f"{where}: this {'output' if expected.dead_letter is None else 'dead letter'} never came")
            lines += [f"  - {name}: {wanted}" for name, wanted, _ in _differences(config, expected, None)]
    return lines + [
        f"not expected: {_describe(config, results[number])}" for number in spare if not results[number].optional
    ]


def _results(config: Config, test: ConfigTest) -> list[_Result]:
    # What ticks leave waiting must not keep the test going, so a run without them says when they stop.
    end = test.least_length + START
    network = _play(config, test, max(end, _play(config, test).now))
    # A test that expects what one pipeline hands to another need not follow it further.
    expected = {_destination(config, each) for each in test.expect}
    handed_to = (name for to in expected if to for each in config.all for name, _ in network.readers(each, to))
    beyond = network.downstream(handed_to) - {config.name}
    results = []
    for name, each in network.sent:
        is_read = any(network.readers(name, each.destination)) and each.destination not in expected
        optional = is_read or name in beyond or each.route == COPIES_ROUTE
        results.append(_Result(each.message, each.at - START, each.destination, optional=optional))
    for name, simulator in network.simulators.items():
        results += [_Result(each.message, reason=each.reason, optional=name in beyond) for each in simulator.dead]
    return results


def _play(config: Config, test: ConfigTest, last_tick: int | None = None) -> Network:
    network, inputs = Network(config, START, ticks=last_tick is not None), []
    for number, each in enumerate(sorted(test.send, key=attrgetter("at")), 1):
        reader, subscription = config.reader_of(each.subscription)
        message = Message(each.data.body, each.attributes, each.ordering_key)
        inputs.append((reader.name, published(message, START + each.at, str(number), subscription)))
    for (name, _), batch in groupby(inputs, lambda each: (each[0], each[1].publish_time)):
        network.receive(name, [message for _, message in batch])
    network.run_until(last_tick or network.now)
    network.finish()
    return network


def _destination(config: Config, expected: Expectation) -> Destination | None:
    if expected.topic:
        return Topic(resource_path(config.project_id, "topic", expected.topic))
    return Feed(expected.pipeline) if expected.pipeline else None


def _differences(config: Config, expected: Expectation, result: _Result | None) -> Iterator[tuple[str, str, str]]:
    """Each field that differs, as expected and as found. With no result, every field that is checked."""
    found = result or _Result(Message(b""))
    message, reason, went_to = found.message, found.reason, _short(config, found.destination)
    if (reason is None) != (expected.dead_letter is None) or (expected.dead_letter or "") not in (reason or ""):
        yield "dead-letter", _quoted(expected.dead_letter), _quoted(reason)
    if expected.at and (found.at is None or not expected.at.first <= found.at <= expected.at.last):
        yield "at", str(expected.at), format_duration(found.at or 0)
    if expected.topic and _destination(config, expected) != found.destination:
        yield "topic", expected.topic, went_to
    if expected.pipeline and Feed(expected.pipeline) != found.destination:
        yield "pipeline", expected.pipeline, went_to
    if expected.sink and Sink(expected.sink) != found.destination:
        yield "sink", expected.sink, found.destination.name if isinstance(found.destination, Sink) else went_to
    if expected.data and not (result and _is_same(expected.data, message.data)):
        yield "data", _body(expected.data.body), _body(message.data)
    if expected.ordering_key is not None and expected.ordering_key != message.ordering_key:
        yield "ordering-key", _quoted(expected.ordering_key), _quoted(message.ordering_key)
    for name, value in expected.attributes.items():
        if message.attributes.get(name) != value:
            yield f"attributes.{name}", _quoted(value), _quoted(message.attributes.get(name))


def _is_same(expected: Data, body: bytes) -> bool:
    def number(text: str) -> tuple[Decimal]:
        return (Decimal(text),)  # in a tuple, or 1 would equal true

    def parsed(text: bytes) -> object:
        return json.loads(text, parse_int=number, parse_float=number)

    try:
        return expected.body == body or (expected.is_json and parsed(expected.body) == parsed(body))
    except ValueError, ArithmeticError, RecursionError:
        return False


def _pair(candidates: Sequence[Sequence[int]]) -> dict[int, int]:
    """Each result's expectation. A loose expectation gives way to a strict one that has no other result."""
    paired: dict[int, int] = {}

    def assign(place: int, tried: set[int]) -> bool:
        for number in sorted(candidates[place], key=paired.__contains__):
            if number not in tried:
                tried.add(number)
                if number not in paired or assign(paired[number], tried):
                    paired[number] = place
                    return True
        return False

    for place in range(len(candidates)):
        assign(place, set())
    return paired


def _describe(config: Config, result: _Result) -> str:
    message = result.message
    content = f"data {_body(message.data)}, attributes {_cut(json.dumps(message.attributes, ensure_ascii=False))}"
    if result.destination:
        return f"an output at {format_duration(result.at or 0)} on {_short(config, result.destination)}, {content}"
    return f"a dead letter ({result.reason}), {content}"


def _short(config: Config, destination: Destination | None) -> str:
    return str(destination or "").removeprefix(resource_path(config.project_id, "topic", ""))


def _body(data: bytes) -> str:
    text = data.decode(errors="backslashreplace")
    return _cut(text) if text.startswith(("[", "{")) and text == text.strip() else _quoted(text)


def _quoted(text: str | None) -> str:
    return "(none)" if text is None else _cut(repr(text))


def _cut(text: str) -> str:
    return text if len(text) <= _MAX_SHOWN else f"{text[:_MAX_SHOWN]}... ({len(text):,} characters)"
