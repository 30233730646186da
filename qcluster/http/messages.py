"""What an endpoint takes, returns and raises."""

from __future__ import annotations

import json
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

import attrs

from qcluster.admin.caller import NOBODY, Caller
from qcluster.admin.fields import Fields, parse_object

# A body is parsed in one turn of the loop, and what it sets is repeated in listings.
MAX_JSON_BYTES = 64 << 10
JSON_TYPE = ("Content-Type", "application/json")


@attrs.frozen
class Response:
    status: HTTPStatus
    body: bytes = b""
    headers: tuple[tuple[str, str], ...] = ()


def json_response(value: object, status: HTTPStatus = HTTPStatus.OK, *headers: tuple[str, str]) -> Response:
    return Response(status, json.dumps(value).encode() + b"\n", (JSON_TYPE, *headers))


def put_response(is_new: bool) -> Response:
    return Response(HTTPStatus.CREATED if is_new else HTTPStatus.NO_CONTENT)


NO_CONTENT = Response(HTTPStatus.NO_CONTENT)


class HttpError(Exception):
    """Becomes a reply in RabbitMQ's form: `error` is for programs, `reason` for people."""

    def __init__(self, status: HTTPStatus, error: str, reason: str, *headers: tuple[str, str]) -> None:
        super().__init__(reason)
        self.response = json_response({"error": error, "reason": reason}, status, *headers)


def bad_request(reason: str) -> HttpError:
    return HttpError(HTTPStatus.BAD_REQUEST, "bad_request", reason)


def not_found(reason: str) -> HttpError:
    return HttpError(HTTPStatus.NOT_FOUND, "Object Not Found", reason)


def forbidden(reason: str) -> HttpError:
    return HttpError(HTTPStatus.FORBIDDEN, "not_authorized", reason)


@attrs.frozen(kw_only=True)
class Request:
    method: str
    # As sent: still percent-encoded, with its query.
    target: str
    # By name in lower case.
    headers: Mapping[str, str] = attrs.field(repr=False)
    body: bytes
    remote_host: str
    # The router fills in the rest.
    parameters: Mapping[str, str] = attrs.Factory(dict)
    query: Mapping[str, str] = attrs.Factory(dict)
    caller: Caller = NOBODY

    def json(self) -> dict[str, Any]:
        """The body, which must be a small JSON object. No body counts as an empty one."""
        if len(self.body) > MAX_JSON_BYTES:
            reason = f"the body is over the {MAX_JSON_BYTES} bytes that this route takes"
            raise HttpError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "too_large", reason)
        return self.large_json(None)

    def large_json(self, max_structure: int | None = MAX_JSON_BYTES) -> dict[str, Any]:
        """As `json`, but its strings may be long."""
        return parse_object(self.body, "the body", max_structure) if self.body.strip() else {}

    def fields(self) -> Fields:
        return Fields(self.json())
