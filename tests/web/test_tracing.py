import re

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

from tests.support.connectors import free_port
from tests.support.waiting import until
from tests.support.world import message
from tests.web.served import TOKEN, address_of, get

TRACE, PUBLISHER_SPAN = "ab" * 16, "cd" * 8


class Collector(trace_service_pb2_grpc.TraceServiceServicer):
    def __init__(self):
        self.spans = []

    async def Export(self, request, _):
        for resource in request.resource_spans:
            self.spans += [span for scope in resource.scope_spans for span in scope.spans]
        return trace_service_pb2.ExportTraceServiceResponse()

    def in_trace(self, trace):
        return {span.name: span for span in self.spans if span.trace_id.hex() == trace}


async def test_an_outputs_span_is_linked_to_its_input_and_a_lost_collector_holds_nothing_up(world):
    collector, server = Collector(), grpc.aio.server()
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(collector, server)
    variables = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}",
        "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc",
        "OTEL_BSP_SCHEDULE_DELAY": "50",
    }
    await server.start()
    replica = await world.start("default: {topic-name: out}", **variables)
    traceparent, unsampled = f"00-{TRACE}-{PUBLISHER_SPAN}-01", "ef" * 16
    await world.send(
        message("private-body", {"googclient_traceparent": traceparent, "googclient_tracestate": "a=1"}, delay=0.2),
        message("unsampled", {"googclient_traceparent": f"00-{unsampled}-{PUBLISHER_SPAN}-00"}, delay=0),
        message("garbled", {"googclient_traceparent": "nonsense"}, delay=0),
    )
    [output] = [each for each in await world.outputs("out", 3) if each.data == b"private-body"]
    await until(lambda: len(collector.in_trace(TRACE)) == 2)
    await server.stop(None)

    received, sent = (collector.in_trace(TRACE)[name] for name in ["received default", "sent default"])
    assert received.parent_span_id.hex() == sent.parent_span_id.hex() == sent.links[0].span_id.hex() == PUBLISHER_SPAN
    inputs, outputs = ({each.key: each.value.string_value for each in span.attributes} for span in [received, sent])
    assert outputs["jorel.id"] == output.id
    assert outputs["messaging.message.id"] == inputs["messaging.message.id"] != ""
    assert output.attributes["googclient_traceparent"] == traceparent
    assert output.attributes["googclient_tracestate"] == received.trace_state == sent.trace_state == "a=1"
    assert not collector.in_trace(unsampled)
    assert "private-body" not in str(collector.spans)

    # With the collector gone, messages still go out and the replica still stops.
    await world.send(message("more", delay=0))
    await world.outputs("out", 4)
    await replica.stop()


@pytest.mark.parametrize(("token", "tracing"), [(False, False), (True, False), (False, True)])
async def test_the_sdk_and_an_exporter_are_imported_only_when_traces_are_on(world, token, tracing):
    variables = {"PYTHONPROFILEIMPORTTIME": "1", "JOR_EL_HTTP_PORT": "0"}  # the first lists each import on stderr
    if token:
        variables["JOR_EL_ADMIN_TOKEN"] = TOKEN
    if tracing:
        variables["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{free_port()}"
    replica = await world.start("default: {topic-name: out}", **variables)
    await world.send(message("a", delay=0))
    await world.outputs("out", 1)
    url = f"{await address_of(replica)}/api/v1/openapi.json"
    assert (await get(url, headers={"Authorization": f"Bearer {TOKEN}"})).status_code == (200 if token else 404)
    await replica.stop()
    imported = set(re.findall(r"\| +opentelemetry\.(sdk|exporter)\b", replica.output))
    assert imported == ({"sdk", "exporter"} if tracing else set())
