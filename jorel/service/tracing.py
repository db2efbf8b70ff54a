"""OpenTelemetry spans for what became of each message, in the trace of the program that published it."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial

from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult
from opentelemetry.trace import Link, SpanKind, StatusCode, Tracer, get_current_span
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from jorel.core.effects import Outcome
from jorel.core.envelope import Envelope
from jorel.core.limits import TRACE_PARENT, TRACE_STATE
from jorel.core.message import OUTPUT_ID
from jorel.errors import JorelError
from jorel.outage import Outage
from jorel.service.replica import Replica
from jorel.store.commit import Committed
from jorel.threads import in_thread

_PROPAGATOR = TraceContextTextMapPropagator()
_KINDS = {Outcome.RECEIVED: SpanKind.CONSUMER, Outcome.CONTROL: SpanKind.CONSUMER, Outcome.SENT: SpanKind.PRODUCER}
_FLUSH_SECONDS = 1.0


@asynccontextmanager
async def tracing(replica: Replica) -> AsyncIterator[None]:
    # The SDK would print a traceback for each batch that it cannot export.
    logging.getLogger("opentelemetry").setLevel(logging.CRITICAL)
    resource = Resource.create({SERVICE_NAME: "jorel"}).merge(OTELResourceDetector().detect())
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(_Logged(_exporter())))
    replica.observers.append(partial(_record, provider.get_tracer("jorel")))
    try:
        yield
    finally:
        await asyncio.wait([in_thread(provider.shutdown)], timeout=_FLUSH_SECONDS)


def _exporter() -> SpanExporter:
    protocol = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")
    if protocol == "grpc":
        from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as over_grpc

        return over_grpc.OTLPSpanExporter()
    if protocol and protocol != "http/protobuf":
        raise JorelError(f"the OTLP protocol {protocol!r} is not supported: use http/protobuf or grpc")
    from opentelemetry.exporter.otlp.proto.http import trace_exporter as over_http

    return over_http.OTLPSpanExporter()


class _Logged(SpanExporter):
    """Logs once when exports start to fail, and once when they work again."""

    def __init__(self, exporter: SpanExporter) -> None:
        self._exporter, self._outage = exporter, Outage("the export of traces")

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        result = self._exporter.export(spans)
        if result is SpanExportResult.SUCCESS:
            self._outage.ended()
        else:
            self._outage.failed("the collector did not take the spans, which are dropped")
        return result

    def shutdown(self) -> None:
        self._exporter.shutdown()


def _record(tracer: Tracer, committed: Committed) -> None:
    for (outcome, route, _), messages in committed.effects.outcomes.items():
        traced = [each for each in messages if isinstance(each, Envelope) and TRACE_PARENT in each.attributes]
        for message in traced:
            _span(tracer, committed, outcome, route, message)
        if untraced := len(messages) - len(traced):
            attributes = {**_attributes(committed, outcome, route), "messaging.batch.message_count": untraced}
            now, kind = committed.now * 1000, _KINDS.get(outcome, SpanKind.INTERNAL)
            tracer.start_span(f"{outcome} {route}".strip(), None, kind, attributes, start_time=now).end(now)


def _span(tracer: Tracer, committed: Committed, outcome: Outcome, route: str, message: Envelope) -> None:
    """An input's span shows its time in the subscription, and an output's how late it was."""
    parent, state = message.attributes[TRACE_PARENT], message.attributes.get(TRACE_STATE, "")
    context = _PROPAGATOR.extract({"traceparent": parent, "tracestate": state})
    attributes = {**_attributes(committed, outcome, route), "messaging.message.id": message.message_id}
    kind, now = _KINDS.get(outcome, SpanKind.INTERNAL), committed.now
    start = message.publish_time if kind is SpanKind.CONSUMER else now
    if outcome is Outcome.SENT:
        attributes["jorel.id"] = message.attributes[OUTPUT_ID]
        start = max(message.due, message.publish_time)
    links = [Link(get_current_span(context).get_span_context())]
    span = tracer.start_span(f"{outcome} {route}".strip(), context, kind, attributes, links, min(start, now) * 1000)
    if outcome in (Outcome.DEAD, Outcome.EXPIRED):
        span.set_status(StatusCode.ERROR)
    span.end(now * 1000)


def _attributes(committed: Committed, outcome: Outcome, route: str) -> dict[str, str | int]:
    return {
        "messaging.system": "gcp_pubsub",
        "jorel.pipeline": committed.pipeline,
        "jorel.route": route,
        "jorel.outcome": outcome.value,
    }
