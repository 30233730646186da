"""Calls a member's HTTP API."""

from __future__ import annotations

import base64
import http.client
import json
import ssl
import time
from collections.abc import Mapping
from typing import Any, Final
from urllib.parse import quote, unquote, urlencode, urlsplit

import attrs

from qcluster.cli.exits import Exit, Failure
from qcluster.cli.settings import SettingError
from qcluster.config import Address, parse_host
from qcluster.runtime.errors import explain

DEFAULT_PORTS: Final = {"http": 15672, "https": 15671}
CONNECT_TIMEOUT_S: Final = 10.0
ANSWER_TIMEOUT_S: Final = 60.0
# Well within the time for which a member keeps an idle connection.
REUSE_WITHIN_S: Final = 1.0
GUEST: Final = ("guest", "guest")
_EXITS: Final = {401: Exit.DENIED, 403: Exit.DENIED, 404: Exit.NOT_FOUND, 503: Exit.UNREACHABLE}


@attrs.frozen
class Endpoint:
    address: Address
    is_tls: bool
    user: str | None
    password: str | None = attrs.field(repr=False)


def parse_urls(text: str) -> list[Endpoint]:
    endpoints = []
    for url in map(str.strip, text.split(",")):
        try:
            parts = urlsplit(url if "://" in url else f"http://{url}")
            default_port = DEFAULT_PORTS[parts.scheme]
            address = Address(parse_host(parts.hostname or ""), parts.port or default_port)
            user, password = (part and unquote(part) for part in (parts.username, parts.password))
            endpoints.append(Endpoint(address, parts.scheme == "https", user, password))
        except (ValueError, KeyError):
            # Not quoted, as it may hold a password.
            raise SettingError("bad value for --url: expected http[s]://HOST[:PORT]") from None
    return endpoints


def api_path(*names: str, **query: str | None) -> str:
    if "" in names:
        raise SettingError("a name cannot be empty")
    path = "/api" + "".join(f"/{quote(name, safe='', errors='surrogateescape')}" for name in names)
    given = {key: value for key, value in query.items() if value is not None}
    return f"{path}?{urlencode(given, errors='surrogateescape')}" if given else path


class Api:
    """Uses the first member in `url` that it can connect to. Each call raises Failure unless it succeeds."""

    def __init__(self, url: str, login: tuple[str, str] = GUEST, tls: ssl.SSLContext | None = None) -> None:
        self._endpoints = parse_urls(url)
        self._tls = tls
        self._headers = {
            "Authorization": "Basic " + base64.b64encode(":".join(login).encode(errors="surrogateescape")).decode(),
            "Content-Type": "application/json",
        }
        self._connection: http.client.HTTPConnection | None = None
        self._used_at = 0.0

    def get(self, *names: str, **query: str | None) -> Any:
        return self.call("GET", api_path(*names, **query))

    def put(self, *names: str, body: Mapping[str, object]) -> None:
        self.call("PUT", api_path(*names), {key: value for key, value in body.items() if value is not None})

    def post(self, *names: str, body: object) -> Any:
        return self.call("POST", api_path(*names), body)

    def delete(self, *names: str, **query: str | None) -> None:
        self.call("DELETE", api_path(*names, **query))

    def call(self, method: str, path: str, body: object = None) -> Any:
        return self._parse(self.exchange(method, path, None if body is None else json.dumps(body).encode()))

    def exchange(self, method: str, path: str, body: bytes | None = None) -> bytes:
        if self._connection is None or self._connection.sock is None or self._is_stale():
            self.close()
            self._connection = self._connect()
        connection = self._connection
        try:
            # A leave or an import takes as long as its contents do.
            connection.sock.settimeout(ANSWER_TIMEOUT_S if method == "GET" else None)
            connection.request(method, path, body, self._headers)
            response = connection.getresponse()
            answer = response.read()
        except (OSError, http.client.IncompleteRead) as error:
            hint = "" if isinstance(connection, http.client.HTTPSConnection) else "; a TLS port needs https://"
            raise Failure(f"no answer from {self._where}: {explain(error)}{hint}", Exit.UNREACHABLE) from None
        except http.client.HTTPException:
            raise self._not_a_member() from None
        self._used_at = time.monotonic()
        if not http.HTTPStatus.OK <= response.status < http.HTTPStatus.MULTIPLE_CHOICES:
            refusal = self._parse(answer)
            reason = refusal.get("reason") if isinstance(refusal, dict) else None
            status = _EXITS.get(response.status, Exit.FAILED)
            raise Failure(str(reason or f"{self._where} answered {response.status}"), status)
        return answer

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()

    def _is_stale(self) -> bool:
        return time.monotonic() - self._used_at > REUSE_WITHIN_S

    def _connect(self) -> http.client.HTTPConnection:
        problems = []
        for endpoint in self._endpoints:
            self._where = endpoint.address
            host, port = self._where.host, self._where.port
            connection = (
                http.client.HTTPSConnection(host, port, timeout=CONNECT_TIMEOUT_S, context=self._tls)
                if endpoint.is_tls
                else http.client.HTTPConnection(host, port, timeout=CONNECT_TIMEOUT_S)
            )
            try:
                connection.connect()
            except ssl.SSLCertVerificationError as error:
                problems.append(f"{self._where}: {explain(error)}; --ca-file names the authority to trust")
            except (OSError, UnicodeError) as error:
                problems.append(f"{self._where}: {explain(error)}; --url names a member's HTTP port")
            else:
                return connection
        raise Failure(f"cannot reach {'; nor '.join(problems)}", Exit.UNREACHABLE)

    def _parse(self, answer: bytes) -> Any:
        try:
            return json.loads(answer or "null")
        except ValueError:
            raise self._not_a_member() from None

    def _not_a_member(self) -> Failure:
        return Failure(f"{self._where} is not a member's HTTP port; set --url", Exit.UNREACHABLE)
