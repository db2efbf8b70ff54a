"""What comes from the environment."""

import re
from typing import Any

from pydantic import Field, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from jorel.errors import JorelError

_PREFIX = "JOR_EL_"


class Settings(BaseSettings):
    # A secret made from a file often ends in a newline.
    model_config = SettingsConfigDict(env_prefix=_PREFIX, env_ignore_empty=True, str_strip_whitespace=True)

    postgres_url: str | None = Field(None, repr=False)
    pubsub_endpoint: str | None = None
    http_port: int | None = Field(None, ge=0, le=65535)
    http_host: str = "127.0.0.1"
    admin_token: str | None = Field(None, repr=False)

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            problem = error.errors()[0]
            raise JorelError(f"{_PREFIX}{str(problem['loc'][0]).upper()}: {problem['msg'].lower()}") from None

    @field_validator("pubsub_endpoint")
    @classmethod
    def _is_host(cls, endpoint: str | None) -> str | None:
        if endpoint and not re.fullmatch(r"[\w.-]+(:\d{1,5})?", endpoint):
            raise ValueError("give a host or host:port, such as europe-west1-pubsub.googleapis.com")
        return endpoint

    def require_postgres_url(self) -> str:
        if not self.postgres_url:
            raise JorelError(
                f"{_PREFIX}POSTGRES_URL is not set: give it as postgresql://user:password@host:port/database"
            )
        return self.postgres_url
