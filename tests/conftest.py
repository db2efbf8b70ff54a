import contextlib
import os
import secrets
import shutil
from urllib.parse import urlsplit

import psycopg
import pytest
from hypothesis import HealthCheck, settings

from jorel.dev.cluster import Cluster
from tests.support.pgbouncer import pgbouncer
from tests.support.stepped_store import SteppedStore

# No test, and no process that a test starts, may reach Google, look for credentials or use the developer's database.
for name in [name for name in os.environ if name.startswith("JOR_EL_") and name != "JOR_EL_POSTGRES_TEST_URL"]:
    del os.environ[name]
os.environ.pop("GOOGLE_APPLICATION_CREDENTIALS", None)
os.environ.update(
    PUBSUB_EMULATOR_HOST="127.0.0.1:1",  # nothing listens here; a test that needs Pub/Sub names its own
    NO_GCE_CHECK="true",
    METADATA_SERVER_DETECTION="none",
    GRPC_VERBOSITY="NONE",
    GRPC_ENABLE_FORK_SUPPORT="0",
)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--pgbouncer", action="store_true", help="reach each test's database through PgBouncer")


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """This worker's Postgres. A test that crashes or freezes one starts a `Cluster` of its own."""
    folder = tmp_path_factory.mktemp("postgres")
    with Cluster(folder) as running:
        yield running
        running.crash()  # quicker than a checkpoint of data that nobody wants
    shutil.rmtree(folder)


@pytest.fixture
def unpooled_url(request):
    """The database of `database_url`, never through PgBouncer."""
    with _empty_database(request) as url:
        yield url


@pytest.fixture
def database_url(request, unpooled_url):
    """A fresh, empty database."""
    with _as_asked(request, unpooled_url) as url:
        yield url


@pytest.fixture
def other_url(request):
    """A second one."""
    with _empty_database(request) as unpooled, _as_asked(request, unpooled) as url:
        yield url


def _as_asked(request, url):
    return pgbouncer(url) if request.config.getoption("pgbouncer") else contextlib.nullcontext(url)


@contextlib.contextmanager
def _empty_database(request):
    server = os.environ.get("JOR_EL_POSTGRES_TEST_URL") or request.getfixturevalue("cluster").url
    name = f"jorel_test_{secrets.token_hex(6)}"
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    yield _with_database(server, name)
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute(f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")


def _with_database(server, name):
    if "://" not in server or "dbname=" in server:
        return psycopg.conninfo.make_conninfo(server, dbname=name)
    parts = urlsplit(server)
    return f"{parts.scheme}://{parts.netloc}/{name}" + (f"?{parts.query}" if parts.query else "")


@pytest.fixture
async def store(database_url):
    store = SteppedStore(database_url)
    yield store
    await store.database.aclose()
