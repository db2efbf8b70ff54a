"""What `jorel try` reads, and the events that it shows."""

from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import Any

from msgspec import Raw

from jorel.config import Config
from jorel.core.expressions.editor import as_text
from jorel.core.json_form import KEYS, as_message_fields, content, fields_of, message_of
from jorel.core.json_text import BOM
from jorel.core.steps.base import StepTrace
from jorel.core.times import format_duration, format_instant, from_datetime, parse_setting, to_datetime
from jorel.errors import JorelError
from jorel.simulator.config_tests import START
from jorel.simulator.engine import Engine, Result

Event = dict[str, Any]


def try_lines(
    config: Config, lines: Iterable[bytes], attributes: dict[str, str], subscription: str | None = None
) -> Iterator[Event]:
    config.subscription_named(subscription)
    engine = Engine(config, start=to_datetime(START), trace=True)
    for number, line in enumerate(lines, 1):
        if line := line.removeprefix(BOM).strip():
            try:
                yield from _obey(engine, _fields(line), attributes, subscription, number)
            except (ValueError, JorelError) as error:
                yield {"event": "error", "line": number, "reason": str(error)}
    yield from _events(engine.drain())


def _fields(line: bytes) -> dict[str, Raw]:
    fields = fields_of(line)
    return (
        fields
        if list(fields) in (["wait"], ["flush"])
        else as_message_fields(line, fields, [*KEYS, "at", "subscription"])
    )


def _obey(
    engine: Engine, fields: dict[str, Raw], attributes: dict[str, str], subscription: str | None, number: int
) -> Iterator[Event]:
    now = from_datetime(engine.now)
    if "wait" in fields:
        yield from _events(engine.advance(timedelta(microseconds=_duration(fields, "wait"))))
    elif "flush" in fields:
        result = engine.flush(None if bytes(fields["flush"]) == b"true" else as_text(fields["flush"]))
        yield {"event": "flush", "line": number, **_when(now)}
        yield from _events(result)
    else:
        message = message_of(fields, attributes)
        at = START + _duration(fields, "at") if "at" in fields else now
        if at < now:
            raise ValueError(f"at is in the past: earlier lines have moved the clock to {format_duration(now - START)}")
        yield from _events(engine.advance(to_datetime(at)))
        result = engine.push([message], as_text(fields["subscription"]) if "subscription" in fields else subscription)
        yield {"event": "input", "line": number, **_when(at), **content(message)}
        yield from _events(result)


def _duration(fields: dict[str, Raw], name: str) -> int:
    text = as_text(fields[name])
    try:
        return parse_setting(text)
    except ValueError as error:
        raise ValueError(f"{name} {error}") from None


def _events(result: Result) -> Iterator[Event]:
    yield from map(_step, result.steps)
    for remark in map(Event, result.remarks):
        when = _when(remark.pop("at")) if "at" in remark else {}
        yield remark | when
    for sent in result.outputs:
        yield {"event": "output", **_when(sent.at), "route": sent.route, "topic": sent.topic, **content(sent.message)}
    for letter in result.dead_letters:
        yield {"event": "dead-letter", "route": letter.route, "reason": letter.reason, **content(letter.message)}


def _step(step: StepTrace) -> Event:
    given, passed = list(map(content, step.given)), list(map(content, step.passed))
    return {
        "event": "step",
        "route": step.route,
        "step": step.step,
        "given": len(given),
        "changed": given != passed,
        "passed": passed,
    }


def _when(instant: int) -> Event:
    return {"time": format_instant(instant), "after": format_duration(instant - START)}
