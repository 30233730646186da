"""Who may call a route."""

from __future__ import annotations

import base64
import enum
from http import HTTPStatus

from qcluster.broker.broker import Broker, is_loopback
from qcluster.http.messages import HttpError, Request


class Access(enum.Enum):
    ANYONE = enum.auto()
    LOOPBACK_OR_USER = enum.auto()
    USER = enum.auto()
    ADMINISTRATOR = enum.auto()


def authorise(broker: Broker, request: Request, access: Access) -> str | None:
    """Return the user's name, where one is needed. Raise HttpError if the caller may not."""
    if access is Access.ANYONE or (access is Access.LOOPBACK_OR_USER and is_loopback(request.remote_host)):
        return None
    user, password = _credentials(request.headers.get("authorization", ""))
    if not broker.authenticate(user, password, request.remote_host):
        raise _refusal("wrong user or password, or a user that may log in only from loopback")
    if access is Access.ADMINISTRATOR and not broker.is_administrator(user):
        raise HttpError(HTTPStatus.FORBIDDEN, "not_authorized", "this needs a user with the administrator tag")
    # A browser adds a login that it remembers to a form on any site, and names that site.
    origin = request.headers.get("origin")
    if request.method not in ("GET", "HEAD") and origin and origin.partition("://")[2] != request.headers.get("host"):
        raise HttpError(HTTPStatus.FORBIDDEN, "not_authorized", "a page of another site may not change anything here")
    return user


def _credentials(header: str) -> tuple[str, str]:
    scheme, _, encoded = header.partition(" ")
    if scheme.lower() != "basic":
        raise _refusal("this needs a user and password, by Basic authentication")
    try:
        user, password = base64.b64decode(encoded.strip(), validate=True).decode().split(":", 1)
    except ValueError:
        raise _refusal("the Authorization header must hold user:password, as UTF-8 in base64") from None
    return user, password


def _refusal(reason: str) -> HttpError:
    return HttpError(HTTPStatus.UNAUTHORIZED, "not_authorized", reason, ("WWW-Authenticate", 'Basic realm="qcluster"'))
