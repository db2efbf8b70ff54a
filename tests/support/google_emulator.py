"""Google's Pub/Sub emulator: gcloud's component where it is installed, or else its container."""

import contextlib
import gc
import shutil
import subprocess
import time
import warnings
from pathlib import Path

import pytest

from jorel.dev.cluster import free_port

_START_SECONDS = 90


def google_emulator(folder):
    """A context manager that yields the emulator's address. Skips the test where there is none."""
    gcloud = shutil.which("gcloud")
    jars = sorted(Path(gcloud).resolve().parents[1].glob("platform/pubsub-emulator/lib/*.jar")) if gcloud else []
    return _from_jar(jars[-1], folder / "log") if jars and shutil.which("java") else _from_container()


@contextlib.contextmanager
def _from_jar(jar, log):
    port = free_port()
    quick_start = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx1g"]
    with log.open("wb") as output:
        command = ["java", *quick_start, "-jar", jar, "--host=127.0.0.1", f"--port={port}"]
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    try:
        give_up = time.monotonic() + _START_SECONDS
        while "Server started" not in log.read_text():
            assert process.poll() is None and time.monotonic() < give_up, log.read_text()
            time.sleep(0.05)
        yield f"127.0.0.1:{port}"
    finally:
        process.kill()
        process.wait()


@contextlib.contextmanager
def _from_container():
    from docker.errors import DockerException
    from testcontainers.core.container import DockerContainer
    from testcontainers.core.wait_strategies import LogMessageWaitStrategy

    container = None
    # Where there is no Docker, its client leaves a socket unclosed, which must not fail some later test.
    with warnings.catch_warnings(action="ignore", category=ResourceWarning):
        with contextlib.suppress(DockerException):
            container = DockerContainer("google/cloud-sdk:emulators")
        gc.collect()
    if container is None:
        pytest.skip("Google's emulator needs gcloud's pubsub-emulator component and Java, or else Docker")
    container.with_command("gcloud beta emulators pubsub start --host-port=0.0.0.0:8085").with_exposed_ports(8085)
    with container.waiting_for(LogMessageWaitStrategy("Server started").with_startup_timeout(_START_SECONDS)):
        yield f"{container.get_container_host_ip()}:{container.get_exposed_port(8085)}"
