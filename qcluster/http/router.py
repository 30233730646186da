"""From a request to the endpoint that answers it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from http import HTTPStatus
from urllib.parse import parse_qsl, unquote, urlsplit

import attrs

from qcluster.broker.broker import Broker
from qcluster.http.access import Access, authorise
from qcluster.http.messages import HttpError, Request, Response, bad_request


@attrs.frozen
class Route:
    method: str
    # A segment in braces matches any one segment, as in /api/queues/{vhost}/{name}.
    path: str
    access: Access
    # An `async def` may await `Pending` results, and nothing else.
    endpoint: Callable[[Broker, Request], Response | Awaitable[Response]]


class Router:
    def __init__(self, routes: Iterable[Route]) -> None:
        self._routes = [(route.path.split("/"), route) for route in routes]

    async def answer(self, broker: Broker, request: Request) -> Response:
        try:
            segments, query = _parse_target(request.target)
            route, parameters = self._find(request.method, segments)
            user = authorise(broker, request, route.access)
            result = route.endpoint(broker, attrs.evolve(request, parameters=parameters, query=query, user=user))
            return result if isinstance(result, Response) else await result
        except HttpError as error:
            return error.response

    def _find(self, method: str, segments: list[str]) -> tuple[Route, dict[str, str]]:
        allowed: set[str] = set()
        for pattern, route in self._routes:
            parameters = _match(pattern, segments)
            if parameters is not None:
                methods = ("GET", "HEAD") if route.method == "GET" else (route.method,)
                if method in methods:
                    return route, parameters
                allowed.update(methods)
        if not allowed:
            raise HttpError(HTTPStatus.NOT_FOUND, "not_found", f"there is nothing at {'/'.join(segments) or '/'}")
        choices = ", ".join(sorted(allowed))
        reason = f"this path takes {choices}, not {method}"
        raise HttpError(HTTPStatus.METHOD_NOT_ALLOWED, "method_not_allowed", reason, ("Allow", choices))


def _parse_target(target: str) -> tuple[list[str], dict[str, str]]:
    try:
        # Proxies send a whole URL. A plain path gets a host too, or //x would be read as one.
        url = urlsplit("//host" + target if target.startswith("/") else target)
        # Split before decoding, so that %2F is a character of a name.
        segments = [unquote(segment, errors="strict") for segment in url.path.removesuffix("/").split("/")]
        return segments, dict(parse_qsl(url.query, keep_blank_values=True, errors="strict"))
    except ValueError:
        raise bad_request("the path and query must be percent-encoded UTF-8") from None


def _match(pattern: list[str], segments: list[str]) -> dict[str, str] | None:
    if len(pattern) != len(segments):
        return None
    parameters = {}
    for expected, segment in zip(pattern, segments, strict=True):
        if expected.startswith("{"):
            parameters[expected[1:-1]] = segment
        elif expected != segment:
            return None
    return parameters
