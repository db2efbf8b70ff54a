from tests.service.conftest import world

__all__ = ["world"]
