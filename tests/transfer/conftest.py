import pytest

from tests.conftest import database_url
from tests.service.conftest import world

__all__ = ["world"]

other_url = pytest.fixture(database_url.__wrapped__, name="other_url")  # a second empty database
