"""`jorel try`: messages from standard input, through the config, in memory."""

import json
import sys
from typing import Annotated, Any

import typer

from jorel.cli.choosing import Chosen, SubscriptionName, one_pipeline
from jorel.cli.options import DEFAULT_CONFIG, AsJson, ConfigPath
from jorel.cli.terminal import counted, parse_attributes, print_json, printable

commands = typer.Typer()

Attributes = Annotated[
    list[str] | None, typer.Option("--attribute", "-a", metavar="NAME=VALUE", help="An attribute for every message.")
]
_MAX_SHOWN = 300  # characters of a body
_MAX_LISTED = 10  # messages that one step passes on


@commands.command("try")
def try_(
    config: ConfigPath = DEFAULT_CONFIG,
    pipeline: Chosen = None,
    attribute: Attributes = None,
    subscription: SubscriptionName = None,
    as_json: AsJson = False,
) -> None:
    """Run JSON lines from standard input through the config, and show what each step does.

    A line is a body, or {"data": ..., "attributes": {...}, "at": "5m"}, {"wait": "1h"} or {"flush": true}.
    """
    from jorel.simulator.trying import try_lines

    events, failed = [], False
    for event in try_lines(
        one_pipeline(config, pipeline), sys.stdin.buffer, parse_attributes(attribute or []), subscription
    ):
        if event["event"] == "error":
            failed = True
            print(printable(f"line {event['line']}: {event['reason']}"), file=sys.stderr)
        elif as_json:
            events.append(event)
        else:
            print(*map(printable, _lines(event)), sep="\n", flush=True)
    if as_json:
        print_json(events)
    if failed:
        raise typer.Exit(1)


def _lines(event: dict[str, Any]) -> list[str]:
    match event["event"]:
        case "input":
            return [f"line {event['line']} at {event['after']}: {_message(event)}"]
        case "step":
            passed = event["passed"]
            shown = [f"      {_message(each)}" for each in passed[:_MAX_LISTED]] if event["changed"] else []
            return [f"  {event['route']}, {event['step']}: {event['given']} in, {len(passed)} on", *shown]
        case "output":
            return [f"output at {event['after']} on {event['topic'].rpartition('/')[2]}: {_message(event)}"]
        case "dead-letter":
            return [f"dead letter ({event['reason']}): {_message(event)}"]
        case "control" | "repeat" | "dropped" | "cancelled" | "superseded":
            return [f"  {_remark(event)}"]
        case _:
            return [f"line {event['line']} at {event['after']}: flush"]


def _remark(event: dict[str, Any]) -> str:
    match event["event"]:
        case "control":
            return f"acts as a {event['control']} on its key" + f", of type {event['type']}" * bool(event["type"])
        case "repeat":
            return f"{event['route']}: repeats, first at {event['after']} (a wait line lets it tick)"
        case "dropped":
            return f"dropped: {event['reason']}"
        case outcome:
            return f"{event['route']}: {counted(event['count'], 'message')} {outcome}"


def _message(fields: dict[str, Any]) -> str:
    body = fields["data"] if "data" in fields else f"base64:{fields['data-base64']}"
    if len(body) > _MAX_SHOWN:
        body = f"{body[:_MAX_SHOWN]}... ({len(body):,} characters)"
    attributes = json.dumps(fields["attributes"], ensure_ascii=False) if fields["attributes"] else ""
    ordering_key = f"ordering key {fields['ordering-key']!r}" if fields["ordering-key"] else ""
    return "  ".join(filter(None, [body or "(empty)", attributes, ordering_key]))
