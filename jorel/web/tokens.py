"""The tokens that a replica accepts."""

import os
from enum import IntEnum
from typing import NamedTuple

from jorel.config import Config
from jorel.config.schema.tokens import ADMIN_NAME
from jorel.connectors.secrets import secret
from jorel.errors import JorelError


class Role(IntEnum):
    VIEWER = 1
    OPERATOR = 2
    ADMIN = 3

    def __str__(self) -> str:
        return self.name.lower()


class Token(NamedTuple):
    text: str
    name: str = ADMIN_NAME
    role: Role = Role.ADMIN


def tokens_of(config: Config, admin_token: str | None, *, needs_all: bool = True) -> list[Token]:
    tokens = {admin_token: Token(admin_token)} if admin_token else {}
    for name, spec in config.root.tokens.items():
        if needs_all or os.environ.get(spec.token_env):
            token = Token(secret(spec.token_env, f"token {name!r}"), name, Role[spec.role.upper()])
            if (other := tokens.setdefault(token.text, token)) is not token:
                raise JorelError(f"the tokens {other.name!r} and {name!r} are the same: give each its own")
    return list(tokens.values())
