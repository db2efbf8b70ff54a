"""The settings of sources, sinks and remote steps."""

import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, model_validator

from jorel.config.schema.plugins import PluginSpec
from jorel.config.schema.values import Name, OneOf, Period, Section, Size, short_in_schema, shorthand, text
from jorel.core.plugins import SinkPlugin, SourcePlugin
from jorel.core.times import SECOND

_OWN_HEADERS = ("content-length", "transfer-encoding", "connection", "idempotency-key")
_SIGNING_HEADERS = ("webhook-id", "webhook-timestamp", "webhook-signature")
_SECRET_HEADERS = ("authorization", "proxy-authorization", "cookie", "x-api-key")


def _matching(pattern: str, advice: str) -> Any:
    def check(value: Any) -> str:
        if not re.fullmatch(pattern, given := text(value), re.ASCII):
            raise ValueError(advice)  # without the value, which may be a secret in the wrong place
        return given

    return BeforeValidator(check)


def web_url(value: Any) -> str:
    url = text(value)
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not url.isprintable() or " " in url:
        raise ValueError("must be a URL that starts with http:// or https://")
    if "@" in parts.netloc:
        raise ValueError("must not hold a user or a password: use token-env or headers-env")
    return url


def _address(value: Any) -> str:
    # gRPC reads these as a scheme, so that unix:80 would be a socket's path.
    pattern = r"(?!(?:unix|unix-abstract|vsock|dns|xds|ipv[46]):)([\w.-]{1,253}|\[[\da-f:.]+\]):(\d{1,5})"
    if not (parts := re.fullmatch(pattern, text(value), re.ASCII | re.IGNORECASE)) or not 0 < int(parts[2]) < 65_536:
        raise ValueError("must be host:port, such as localhost:50051")
    return parts[0]


# A signing secret can pass for a name, and the error for a variable that is not set would show it.
Variable = Annotated[
    str, _matching(r"(?!whsec_)[A-Za-z_]\w*", "must be the name of an environment variable, with no $")
]
Header = Annotated[str, _matching(r"[\w-]+", "must be a header's name: letters, digits and hyphens")]
HeaderValue = Annotated[str, _matching(r"[ -~]*", "must be one line of ASCII")]


class TerminalSpec(Section):
    """Prints each message as a line of JSON."""


class WebhookSpec(Section):
    url: Annotated[str, BeforeValidator(web_url)] | None = None
    url_env: Variable | None = None
    """The environment variable that holds the URL, where that is a secret."""
    token_env: Variable | None = None
    """The environment variable that holds a bearer token."""
    signing_secret_env: Variable | None = None
    """The environment variable that holds a Standard Webhooks secret, or several with spaces between them."""
    headers: dict[Header, HeaderValue] = Field(default_factory=dict)
    headers_env: dict[Header, Variable] = Field(default_factory=dict)
    """Headers whose values are secrets, each with its environment variable."""
    format: Literal["raw", "pubsub"] = "raw"
    """The message's own body, or the JSON of a Pub/Sub push."""
    timeout: Period = Field(default_factory=lambda: 10 * SECOND)
    """For each request. Defaults to 10s."""
    concurrency: int = Field(8, ge=1, le=200)
    """The most requests that a replica makes at once."""

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if bool(self.url) == bool(self.url_env):
            raise ValueError("needs either url or url-env")
        own = _OWN_HEADERS + (_SIGNING_HEADERS if self.signing_secret_env else ())
        for header in [*self.headers, *self.headers_env]:
            if header.lower() in own or header.lower().startswith("jorel-"):
                raise ValueError(f"the header {header} is set by Jor-El")
            if header in self.headers and header.lower() in _SECRET_HEADERS:
                raise ValueError(f"the header {header} is a secret: name its environment variable under headers-env")
        return self


class SinkPluginSpec(PluginSpec):
    group = "jorel.sinks"
    base = SinkPlugin

    @model_validator(mode="after")
    def _takes_something(self) -> Self:
        if not all(type(each) is int and each > 0 for each in (self.instance.batch_size, self.instance.concurrency)):
            raise ValueError(f"{self.name} must have a batch_size and a concurrency of at least 1")
        return self


class SinkSpec(OneOf):
    terminal: TerminalSpec | None = None
    webhook: WebhookSpec | None = None
    plugin: SinkPluginSpec | None = None


class JsonLinesSpec(Section):
    path: Name
    """The file, which may go on growing. A relative path starts from the replica's working folder."""


class HttpSourceSpec(Section):
    port: int = Field(ge=1, le=65_535)
    host: Name = "127.0.0.1"
    """The address to listen on. In a container, 0.0.0.0."""
    token_env: Variable
    """The environment variable that holds the bearer token that requests must have."""
    max_bytes: Annotated[Size, Field(le=16_000_000)] = 1_000_000  # type: ignore[assignment]
    """The largest body of a request."""


class SourcePluginSpec(PluginSpec):
    group = "jorel.sources"
    base = SourcePlugin


class SourceSpec(OneOf):
    jsonl: JsonLinesSpec | None = None
    http: HttpSourceSpec | None = None
    plugin: SourcePluginSpec | None = None


class RemoteSpec(Section):
    address: Annotated[str, BeforeValidator(_address)]
    """The host:port of a gRPC server that implements step.proto."""
    timeout: Period = Field(default_factory=lambda: 10 * SECOND)
    """The deadline of each call. Defaults to 10s."""
    tls: bool = False
    batch_size: int = Field(100, ge=1, le=1_000)
    """The most messages in one call."""

    _short = shorthand("address", str)
    model_config = short_in_schema("address")
