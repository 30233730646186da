"""What an endpoint takes, returns and raises."""

from __future__ import annotations

import json
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any, NoReturn

import attrs


@attrs.frozen
class Response:
    status: HTTPStatus
    body: bytes = b""
    headers: tuple[tuple[str, str], ...] = ()


def json_response(value: object, status: HTTPStatus = HTTPStatus.OK, *headers: tuple[str, str]) -> Response:
    return Response(status, json.dumps(value).encode() + b"\n", (("Content-Type", "application/json"), *headers))


class HttpError(Exception):
    """Becomes a reply in RabbitMQ's form: `error` is for programs, `reason` for people."""

    def __init__(self, status: HTTPStatus, error: str, reason: str, *headers: tuple[str, str]) -> None:
        super().__init__(reason)
        self.response = json_response({"error": error, "reason": reason}, status, *headers)


def bad_request(reason: str) -> HttpError:
    return HttpError(HTTPStatus.BAD_REQUEST, "bad_request", reason)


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
    user: str | None = None

    def json(self) -> dict[str, Any]:
        """The body, which must be a JSON object. No body counts as an empty one."""
        try:
            value = json.loads(self.body.strip() or b"{}", parse_constant=_refuse_constant)
        except ValueError as error:
            raise bad_request(f"the body is not valid JSON: {error}") from None
        except RecursionError:
            raise bad_request("the body is nested too deeply") from None
        if not isinstance(value, dict):
            raise bad_request("the body must be a JSON object")
        return value


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a number")
