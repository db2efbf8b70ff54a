"""Logs: JSON with Cloud Logging's field names, or plain lines on a terminal. They hold no body and no password."""

import logging
import sys

import structlog
from structlog.typing import EventDict, Processor


def configure_logs() -> None:
    for_people: list[Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper("%H:%M:%S", utc=False),
        # Quoted values keep escape codes harmless, and a plain traceback shows no local variables.
        structlog.dev.ConsoleRenderer(repr_native_str=True, exception_formatter=structlog.dev.plain_traceback),
    ]
    for_machines: list[Processor] = [
        structlog.processors.TimeStamper("iso", key="time"),
        structlog.processors.format_exc_info,
        _name_for_cloud_logging,
        structlog.processors.JSONRenderer(),
    ]
    structlog.configure(
        processors=for_people if sys.stderr.isatty() else for_machines,
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        logger_factory=structlog.PrintLoggerFactory(sys.stderr),
    )
    # psycopg warns of each connection that it gives up, which would repeat an outage that is already logged.
    logging.getLogger("psycopg").setLevel(logging.ERROR)


def _name_for_cloud_logging(_: object, level: str, event: EventDict) -> EventDict:
    return {"severity": level.upper(), "message": event.pop("event"), **event}
