"""What `jorel try` reads, and the events that it shows."""

from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import Any

from msgspec import Raw

from jorel.config import Config
from jorel.config.values import nearest
from jorel.core.body import as_object, checked_json
from jorel.core.draft import as_text
from jorel.core.limits import flaw
from jorel.core.message import Message
from jorel.core.plan import StepTrace
from jorel.core.steps.base import StepFailed
from jorel.core.times import TEN_YEARS, format_duration, format_instant, from_datetime, parse_duration, to_datetime
from jorel.dev.testing import START
from jorel.errors import JorelError
from jorel.library import Engine, Result

Event = dict[str, Any]

_MESSAGE_KEYS = ["data", "data-base64", "attributes", "ordering-key", "at"]


def try_lines(config: Config, lines: Iterable[bytes], attributes: dict[str, str]) -> Iterator[Event]:
    engine = Engine(config, start=to_datetime(START), trace=True)
    for number, line in enumerate(lines, 1):
        if line := line.removeprefix(b"\xef\xbb\xbf").strip():
            try:
                yield from _obey(engine, _fields(line), attributes, number)
            except (ValueError, JorelError) as error:
                yield {"event": "error", "line": number, "reason": str(error)}
            except StepFailed as failure:
                yield {"event": "error", "line": number, "reason": failure.reason.replace("the body", "it", 1)}
    yield from _events(engine.drain())


def _fields(line: bytes) -> dict[str, Raw]:
    whole = checked_json(line)
    given = as_object(line) if line.startswith(b"{") else {}
    fields = {name.replace("_", "-").replace("orderingKey", "ordering-key"): value for name, value in given.items()}
    if list(fields) in (["wait"], ["flush"]):
        return fields
    if fields.keys().isdisjoint(["data", "data-base64", "attributes"]):
        return {"data": whole}
    if unknown := next((name for name in fields if name not in _MESSAGE_KEYS), None):
        raise ValueError(f'unknown key {unknown[:60]!r}: {nearest(unknown, _MESSAGE_KEYS)} (a body goes under "data")')
    return fields


def _obey(engine: Engine, fields: dict[str, Raw], attributes: dict[str, str], number: int) -> Iterator[Event]:
    now = from_datetime(engine.now)
    if "wait" in fields:
        yield from _events(engine.advance(timedelta(microseconds=_duration(fields, "wait"))))
    elif "flush" in fields:
        result = engine.flush(None if bytes(fields["flush"]) == b"true" else as_text(fields["flush"]))
        yield {"event": "flush", "line": number, **_when(now)}
        yield from _events(result)
    else:
        message = _message(fields, attributes)
        at = START + _duration(fields, "at") if "at" in fields else now
        if at < now:
            raise ValueError(f"at is in the past: earlier lines have moved the clock to {format_duration(now - START)}")
        yield from _events(engine.advance(to_datetime(at)))
        yield {"event": "input", "line": number, **_when(at), **_content(message)}
        yield from _events(engine.push([message]))


def _duration(fields: dict[str, Raw], name: str) -> int:
    text = as_text(fields[name])
    try:
        duration = parse_duration(text)
    except ValueError as error:
        raise ValueError(f"{name} {text[:60]!r} {error}") from None
    if not 0 <= duration <= TEN_YEARS:
        raise ValueError(f"{name} {text!r} must be between zero and 10 years")
    return duration


def _message(fields: dict[str, Raw], attributes: dict[str, str]) -> Message:
    data = as_text(fields.get("data", "")).encode()
    if "data-base64" in fields:
        try:
            data = b64decode(as_text(fields["data-base64"]), validate=True)
        except ValueError:
            raise ValueError("data-base64 is not base64") from None
    try:
        own = as_object(fields.get("attributes", b"{}"))
    except ValueError:
        raise ValueError('attributes must be an object, such as {"delay": "5m"}') from None
    attributes = attributes | {name: as_text(value) for name, value in own.items()}
    message = Message(data, attributes, as_text(fields.get("ordering-key", "")))
    if reason := flaw(message):
        raise ValueError(f"Pub/Sub would refuse this message: {reason}")
    return message


def _events(result: Result) -> Iterator[Event]:
    yield from map(_step, result.steps)
    for sent in result.outputs:
        yield {"event": "output", **_when(sent.at), "route": sent.route, "topic": sent.topic, **_content(sent.message)}
    for letter in result.dead_letters:
        yield {"event": "dead-letter", "route": letter.route, "reason": letter.reason, **_content(letter.message)}


def _step(step: StepTrace) -> Event:
    given, passed = list(map(_content, step.given)), list(map(_content, step.passed))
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


def _content(message: Message) -> Event:
    try:
        body = {"data": message.data.decode()}
    except UnicodeDecodeError:
        body = {"data-base64": b64encode(message.data).decode()}
    return {**body, "attributes": message.attributes, "ordering-key": message.ordering_key}
