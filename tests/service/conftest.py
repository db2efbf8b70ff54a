import pytest

from tests.support.faulty_broker import FaultyBroker
from tests.support.google_emulator import google_emulator
from tests.support.world import World


@pytest.fixture
async def world(tmp_path, database_url):
    """On the built-in Pub/Sub, which enforces production's limits and can be made to fail."""
    async with FaultyBroker() as broker, World(tmp_path, database_url, broker.address, broker) as world:
        yield world


@pytest.fixture
def stragglers(world):
    """One input in 50 comes 3 s late. For tests that assert neither the order nor the time of unordered input."""
    world.broker.roughness.straggler_every = 50


@pytest.fixture(scope="session")
def emulator_address(tmp_path_factory):
    with google_emulator(tmp_path_factory.mktemp("emulator")) as address:
        yield address


@pytest.fixture
async def emulator_world(tmp_path, database_url, emulator_address):
    async with World(tmp_path, database_url, emulator_address) as world:
        yield world


@pytest.fixture(params=["world", "emulator_world"], ids=["built-in", "google"])
def any_world(request):
    """Runs the test on the built-in Pub/Sub, and again on Google's emulator."""
    return request.getfixturevalue(request.param)
