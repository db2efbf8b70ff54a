import ssl

import grpc

from tests.support.connectors import Receiver, StepServer, shouted
from tests.support.tls import self_signed
from tests.support.world import message


async def test_a_message_waits_for_trusted_certificates_and_then_passes_a_step_and_a_webhook(world, tmp_path):
    certificate, key = self_signed(tmp_path)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    credentials = grpc.ssl_server_credentials([(key.read_bytes(), certificate.read_bytes())])

    async def accept(*_):
        return 200

    with StepServer(shouted, credentials) as server:
        async with Receiver(accept, context) as receiver:
            config = f"""
            sinks: {{hook: {{webhook: {{url: "{receiver.url}"}}}}}}
            default: {{steps: [{{remote: {{address: "{server.address}", tls: true}}}}, {{send: {{sink: hook}}}}]}}
            """
            replica = await world.start(config)
            await world.send(message("a", delay=0))
            await world.stored("lanes WHERE error LIKE '%%UNAVAILABLE%%'", 1)
            assert server.seen == []
            await replica.stop()

            trust = {"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH": str(certificate)}
            replica = await world.start(config, **trust)
            await world.stored("lanes WHERE error LIKE 'TLS failed%%'", 1)
            assert receiver.posts == []
            await replica.stop()

            await world.start(config, SSL_CERT_FILE=str(certificate), **trust)
            await world.stored("outbox", 0)
    assert receiver.landed == ["A"]
