"""Where the members are, how to log in to them, and how to go on when one fails."""

from __future__ import annotations

import os
import ssl
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Final, TypeVar
from urllib.parse import unquote, urlsplit

from qcluster.spark.errors import PipelineError
from qcluster.spark.options import Options

T = TypeVar("T")

CONNECTION_OPTIONS: Final = (
    "uri",
    "url",
    "user",
    "password",
    "vhost",
    "caFile",
    "certFile",
    "keyFile",
    "retryTimeoutMs",
)
DEFAULT_PORTS: Final = {"http": 15672, "https": 15671, "amqp": 5672, "amqps": 5671}
DEFAULT_URI: Final = "http://127.0.0.1:15672"
RETRY_TIMEOUT_MS: Final = 60_000
# A member that is silent for this long is passed over. It outlasts an election.
SILENCE_S: Final = 15.0
MAX_PAUSE_S: Final = 1.0


class Unavailable(Exception):
    """This member cannot do it now. Another may, or this one later."""


@dataclass(frozen=True)
class Endpoint:
    scheme: str
    host: str
    port: int
    user: str
    password: str = field(repr=False)

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_http(self) -> bool:
        return self.scheme.startswith("http")

    @property
    def is_secure(self) -> bool:
        return self.scheme.endswith("s")


@dataclass(frozen=True)
class Target:
    """Made on the driver, from the options and its environment, and sent to the executors."""

    endpoints: tuple[Endpoint, ...]
    vhost: str = "/"
    retry_s: float = RETRY_TIMEOUT_MS / 1000
    # The certificates themselves, so that executors need no copy of the file.
    authorities: str | None = field(default=None, repr=False)
    cert_file: str | None = None
    key_file: str | None = None

    @classmethod
    def from_options(cls, options: Options) -> Target:
        # Under the name `url`, any Spark hides it in plans.
        options.check_exclusive("uri", "url")
        uris = options.text("uri") or options.text("url") or os.environ.get("QCLUSTER_URL") or DEFAULT_URI
        user = options.text("user") or os.environ.get("QCLUSTER_USER") or "guest"
        password = options.text("password") or os.environ.get("QCLUSTER_PASSWORD") or "guest"
        parsed = [_parse_uri(uri.strip(), user, password) for uri in uris.split(",")]
        endpoints = tuple(endpoint for endpoint, _ in parsed)
        if len({endpoint.is_http for endpoint in endpoints}) > 1:
            raise PipelineError("the option uri mixes HTTP and AMQP addresses; give one kind")
        vhosts = {vhost for vhost in (options.text("vhost"), *(vhost for _, vhost in parsed)) if vhost}
        if len(vhosts) > 1:
            raise PipelineError("the options uri and vhost name more than one virtual host")
        retry_ms = options.number("retryTimeoutMs", least=0)
        retry_s = (RETRY_TIMEOUT_MS if retry_ms is None else retry_ms) / 1000
        files = _read_authorities(options.text("caFile")), options.text("certFile"), options.text("keyFile")
        return cls(endpoints, vhosts.pop() if vhosts else "/", retry_s, *files)

    def tls(self) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cadata=self.authorities)
        except (ssl.SSLError, ValueError):
            raise PipelineError("the option caFile names a file without a PEM certificate") from None
        if self.cert_file:
            try:
                context.load_cert_chain(self.cert_file, self.key_file, password="")
            except OSError as error:
                raise PipelineError(f"cannot load certFile {self.cert_file} and its key: {_why(error)}") from None
        return context


class Failover:
    """Stays with one member until it fails, then goes round the others."""

    def __init__(self, target: Target, first: int = 0) -> None:
        self._target = target
        self._at = first

    def run(self, attempt: Callable[[Endpoint], T]) -> T:
        endpoints = self._target.endpoints
        deadline = time.monotonic() + self._target.retry_s
        pause_s = 0.02
        while True:
            reasons = []
            for _ in endpoints:
                endpoint = endpoints[self._at % len(endpoints)]
                try:
                    return attempt(endpoint)
                except ssl.SSLCertVerificationError as error:
                    reason = f"the certificate of {endpoint} is not trusted: {error.verify_message}"
                    raise PipelineError(f"{reason}; the option caFile names the authority") from None
                except (Unavailable, OSError) as error:
                    reasons.append(f"{endpoint}: {_why(error)}")
                self._at += 1
            if time.monotonic() >= deadline:
                raise PipelineError(f"no member in the option uri can serve ({'; '.join(reasons)})")
            time.sleep(pause_s)
            pause_s = min(2 * pause_s, MAX_PAUSE_S)


def _why(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)


def _parse_uri(uri: str, user: str, password: str) -> tuple[Endpoint, str]:
    """With the virtual host, which only an AMQP address has."""
    try:
        parts = urlsplit(uri if "://" in uri else f"http://{uri}")
        path = parts.path.removeprefix("/")
        # An unescaped delimiter in a password would turn its first part into a host or port, which errors show.
        if not parts.hostname or parts.query or parts.fragment or "@" in path or (path and "http" in parts.scheme):
            raise ValueError
        parts.hostname.encode("idna")
        default_port = DEFAULT_PORTS[parts.scheme]
        login = unquote(parts.username or "") or user, unquote(parts.password or "") or password
        return Endpoint(parts.scheme, parts.hostname, parts.port or default_port, *login), unquote(path)
    except (ValueError, KeyError):
        # Not quoted, as it may hold a password.
        raise PipelineError(
            "the option uri must be addresses like http://[USER:PASSWORD@]HOST[:PORT], with commas between them "
            "and with any , / ? # or @ in a password percent-encoded"
        ) from None


def _read_authorities(path: str | None) -> str | None:
    try:
        return None if path is None else Path(path).read_text("ascii", errors="ignore") or " "
    except OSError as error:
        raise PipelineError(f"cannot read caFile {path}: {_why(error)}") from None
