"""Calls the members' HTTP API, turning to another member when one fails."""

from __future__ import annotations

import base64
import http.client
import json
from collections.abc import Mapping
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any
from urllib.parse import quote

from qcluster.spark.endpoints import SILENCE_S, Endpoint, Failover, Target, Unavailable
from qcluster.spark.errors import NoStream, PipelineError
from qcluster.wire.message import RECORDS_MEDIA_TYPE

# The most that is allocated on the word of a Content-Length.
MAX_READ_BYTES = 64 << 20


@dataclass(frozen=True)
class Bounds:
    # A stream that is made again has another.
    id: str
    first: int
    next: int


@dataclass(frozen=True)
class Block:
    """The records from `start` up to `end`, and perhaps some before."""

    stream_id: str
    first: int
    start: int
    end: int
    records: bytes


class Api:
    def __init__(self, target: Target, first: int = 0) -> None:
        self.failover = Failover(target, first)
        self._target = target
        self._connections: dict[Endpoint, http.client.HTTPConnection] = {}

    def close(self) -> None:
        while self._connections:
            self._connections.popitem()[1].close()

    def cluster(self, endpoint: Endpoint) -> dict[str, Any]:
        cluster: dict[str, Any] = self._json(endpoint, "/api/cluster")
        if not cluster["members"]:
            raise Unavailable("it is still starting")
        return cluster

    def stream_names(self) -> list[str]:
        return [stream["name"] for stream in self.failover.run(lambda each: self._json(each, self._path()))]

    def bounds(self, stream: str) -> Bounds:
        found = self.failover.run(lambda each: self._json(each, self._path(stream)))
        return Bounds(found["id"], found["first"], found["next"])

    def offset_at(self, stream: str, time_ms: int) -> int:
        path = f"{self._path(stream)}?timestamp={time_ms}"
        return int(self.failover.run(lambda each: self._json(each, path))["offset"])

    def tap(self, stream: str, exchange: str, key: str, arguments: Mapping[str, object]) -> None:
        body = json.dumps({"exchange": exchange, "routing_key": key, "arguments": arguments}).encode()
        self.failover.run(lambda each: self._request(each, f"{self._path(stream)}/tap", body))

    def block(self, endpoint: Endpoint, stream: str, offset: int) -> Block:
        """From one member, since only the caller can tell whether the answer will do."""
        headers, records = self._request(endpoint, f"{self._path(stream)}/records?offset={offset}")
        if headers["Content-Type"] != RECORDS_MEDIA_TYPE:
            raise PipelineError(f"{endpoint} sends {headers['Content-Type']}; install its version of qcluster here")
        first, start, end = (int(headers[f"Stream-{name}"]) for name in ("First", "Start", "End"))
        return Block(headers["Stream-Id"], first, start, end, records)

    def _path(self, *stream: str) -> str:
        return "/api/streams/" + "/".join(quote(part, safe="") for part in (self._target.vhost, *stream))

    def _json(self, endpoint: Endpoint, path: str) -> Any:
        try:
            return json.loads(self._request(endpoint, path)[1])
        except json.JSONDecodeError:
            raise Unavailable("this is not a member's HTTP port") from None

    def _request(
        self, endpoint: Endpoint, path: str, body: bytes | None = None
    ) -> tuple[http.client.HTTPMessage, bytes]:
        login = base64.b64encode(f"{endpoint.user}:{endpoint.password}".encode(errors="replace")).decode()
        was_open = endpoint in self._connections
        connection = self._connections.pop(endpoint, None) or self._connect(endpoint)
        try:
            connection.request("GET" if body is None else "POST", path, body, {"Authorization": f"Basic {login}"})
            response = connection.getresponse()
            data = _read_body(response)
        except (OSError, http.client.HTTPException) as error:
            connection.close()
            if was_open and isinstance(error, ConnectionError):
                # A member closes a connection that has been idle.
                return self._request(endpoint, path, body)
            if isinstance(error, OSError):
                raise
            raise Unavailable("its answer is cut short, or this is not a member's HTTP port") from None
        self._connections[endpoint] = connection
        if response.status >= HTTPStatus.MULTIPLE_CHOICES:
            raise _refusal(endpoint, response.status, data)
        return response.headers, data

    def _connect(self, endpoint: Endpoint) -> http.client.HTTPConnection:
        if endpoint.is_secure:
            tls = self._target.tls()
            return http.client.HTTPSConnection(endpoint.host, endpoint.port, timeout=SILENCE_S, context=tls)
        return http.client.HTTPConnection(endpoint.host, endpoint.port, timeout=SILENCE_S)


def _read_body(response: http.client.HTTPResponse) -> bytes:
    length = response.length
    if not length or length > MAX_READ_BYTES:
        return response.read()
    # Given the length, it reads straight into the result and copies nothing.
    data = response.read(length)
    if len(data) < length:
        raise http.client.IncompleteRead(b"")
    return data


def _refusal(endpoint: Endpoint, status: int, body: bytes) -> Exception:
    try:
        answer = json.loads(body)
        error, reason = answer["error"], answer["reason"]
    except (ValueError, TypeError, KeyError):
        return Unavailable(f"it answered {status}, and not as a member does")
    if status >= HTTPStatus.INTERNAL_SERVER_ERROR or status == HTTPStatus.TOO_MANY_REQUESTS:
        return Unavailable(reason)
    if status == HTTPStatus.UNAUTHORIZED:
        return PipelineError(f"{endpoint} refused the login of user '{endpoint.user}': {reason}")
    if error == "not_a_stream":
        return PipelineError(
            f"{reason}, and reading a queue would take its messages for good. To read its traffic, subscribe to a "
            "new name and set the options exchange and bindingKey, which bind a stream beside the queue"
        )
    return NoStream(reason) if error == "no_stream" else PipelineError(reason)
