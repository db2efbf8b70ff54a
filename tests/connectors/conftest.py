from tests.service.conftest import world  # noqa: F401
