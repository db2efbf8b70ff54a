"""The `tokens` section: who may use the API and the page."""

from typing import Annotated, Literal

from pydantic import AfterValidator

from jorel.config.schema.connectors import Variable
from jorel.config.schema.values import PipelineName, Section

ADMIN_NAME = "admin"  # that of JOR_EL_ADMIN_TOKEN


def _not_taken(name: str) -> str:
    if name == ADMIN_NAME:
        raise ValueError(f"{name!r} is the name under which JOR_EL_ADMIN_TOKEN acts: choose another")
    return name


TokenName = Annotated[PipelineName, AfterValidator(_not_taken)]


class TokenSpec(Section):
    role: Literal["viewer", "operator", "admin"]
    """A viewer reads state. An operator also reads bodies, cancels, flushes, pauses and replays. An admin does all."""
    token_env: Variable
    """The environment variable that holds the token."""
