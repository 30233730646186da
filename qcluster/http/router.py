"""From a request to the endpoint that answers it."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable, Iterable
from http import HTTPStatus
from urllib.parse import parse_qsl, unquote, urlsplit

import attrs

from qcluster.admin.fields import InvalidInput
from qcluster.broker.broker import Broker
from qcluster.http.access import Access, authorise
from qcluster.http.messages import HttpError, Request, Response, bad_request
from qcluster.wire.errors import AmqpError, Reply
from qcluster.wire.text import MAX_SHORTSTR_BYTES

log = logging.getLogger(__name__)

MAX_FIELD_NAMES = 100
_REFUSALS = {
    Reply.NOT_FOUND: (HTTPStatus.NOT_FOUND, "Object Not Found"),
    Reply.ACCESS_REFUSED: (HTTPStatus.FORBIDDEN, "not_authorized"),
    Reply.NOT_ALLOWED: (HTTPStatus.FORBIDDEN, "not_authorized"),
    Reply.CONNECTION_FORCED: (HTTPStatus.SERVICE_UNAVAILABLE, "not_ready"),
}


@attrs.frozen
class Route:
    method: str
    # A segment in braces matches any one segment, as in /api/queues/{vhost}/{name}. The first route that fits is taken.
    # A {vhost} must exist, and be one that the caller may see.
    path: str
    access: Access
    # An `async def` may await `Pending` results, and nothing else.
    endpoint: Callable[[Broker, Request], Response | Awaitable[Response]]


class Router:
    def __init__(self, routes: Iterable[Route]) -> None:
        self._routes = [(route.path.removesuffix("/").split("/"), route) for route in routes]

    async def answer(self, broker: Broker, request: Request) -> Response:
        try:
            segments, query = _parse_target(request.target)
            route, parameters = self._find(request.method, segments)
            _check_lengths(parameters)
            _check_paths(query)
            request = attrs.evolve(request, parameters=parameters, query=query)
            caller = await authorise(broker, request, route.access)
            result = route.endpoint(broker, attrs.evolve(request, caller=caller))
            return result if isinstance(result, Response) else await result
        except HttpError as error:
            return _if_sure(broker, error.response)
        except InvalidInput as error:
            return bad_request(str(error)).response
        except AmqpError as error:
            status, name = _REFUSALS.get(error.code, (HTTPStatus.BAD_REQUEST, "bad_request"))
            return _if_sure(broker, HttpError(status, name, error.detail).response)
        except Exception:
            # A fault in one endpoint is no reason to drop every client of this member.
            log.exception("cannot answer %s %r", request.method, request.target.partition("?")[0])
            reason = "this is a bug; the member's log has the details"
            return HttpError(HTTPStatus.INTERNAL_SERVER_ERROR, "internal_error", reason).response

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


def _if_sure(broker: Broker, refusal: Response) -> Response:
    """Tools take 404 to mean that the object was deleted."""
    if refusal.status is not HTTPStatus.NOT_FOUND or broker.is_ready:
        return refusal
    reason = "this member is not synchronised with its cluster, so it cannot say that this does not exist"
    return HttpError(HTTPStatus.SERVICE_UNAVAILABLE, "not_ready", reason).response


def _parse_target(target: str) -> tuple[list[str], dict[str, str]]:
    try:
        # Proxies send a whole URL. A plain path gets a host too, or //x would be read as one.
        url = urlsplit("//host" + target if target.startswith("/") else target)
        # Split before decoding, so that %2F is a character of a name.
        segments = [unquote(segment, errors="strict") for segment in url.path.removesuffix("/").split("/")]
        return segments, dict(parse_qsl(url.query, keep_blank_values=True, errors="strict"))
    except ValueError:
        raise bad_request("the path and query must be percent-encoded UTF-8") from None


def _check_lengths(parameters: dict[str, str]) -> None:
    for name, value in parameters.items():
        # The empty user is the broker itself, and the empty virtual host is the whole cluster.
        if not value and name in ("user", "vhost"):
            raise bad_request(f"the {name} in the path is empty")
        # A binding's key holds a routing key, encoded once more.
        if len(value.encode()) > MAX_SHORTSTR_BYTES and name != "key":
            raise bad_request(f"the {name} in the path is longer than {MAX_SHORTSTR_BYTES} bytes")


def _check_paths(query: dict[str, str]) -> None:
    """These are followed for every row of a list."""
    for name in ("columns", "sort"):
        if sum(map(query.get(name, "").count, ",.")) >= MAX_FIELD_NAMES:
            raise bad_request(f'"{name}" has over {MAX_FIELD_NAMES} names')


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
