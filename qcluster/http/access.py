"""Who may call a route."""

from __future__ import annotations

import base64
import enum
from http import HTTPStatus

from qcluster.admin.caller import NOBODY, Caller
from qcluster.broker import refusals
from qcluster.broker.broker import Broker
from qcluster.broker.logins import is_loopback
from qcluster.http.messages import HttpError, Request, forbidden
from qcluster.topology.defaults import GUEST
from qcluster.topology.entities import User, VirtualHost


class Access(enum.Enum):
    """The least that a route asks for. One that acts on queues or exchanges also checks the user's permissions."""

    ANYONE = "nothing"
    LOOPBACK_OR_USER = "a login, except from loopback"
    LOOPBACK_OR_MONITORING = "the monitoring tag, except from loopback"
    USER = "a login"
    MANAGEMENT = "the management tag"
    MONITORING = "the monitoring tag"
    POLICYMAKER = "the policymaker tag"
    ADMINISTRATOR = "the administrator tag"


async def authorise(broker: Broker, request: Request, access: Access) -> Caller:
    """Raises HttpError if the caller may not."""
    is_open_here = access in (Access.LOOPBACK_OR_USER, Access.LOOPBACK_OR_MONITORING) and _is_from_here(request)
    if access is Access.ANYONE or is_open_here:
        return NOBODY
    _check_site(request)
    user, password = _credentials(request)
    is_right = await broker.logins.check(user, password, request.remote_host)
    account = broker.topology.get(User, user)
    if not is_right or account is None:
        raise _refusal(request, "wrong user or password, or a user that may log in only from loopback")
    caller = Caller(user, account.tags, broker.topology)
    if not _has_tag(caller, access):
        raise forbidden(f"this needs a user with {access.value}")
    if (vhost := request.parameters.get("vhost")) is not None:
        if not (caller.governs(vhost) if access is Access.POLICYMAKER else caller.sees(vhost)):
            raise forbidden(f"user '{user}' has no permission in vhost '{vhost}'")
        if broker.topology.get(VirtualHost, vhost) is None:
            raise refusals.no_vhost(vhost)
    return caller


def _has_tag(caller: Caller, access: Access) -> bool:
    return {
        Access.LOOPBACK_OR_USER: True,
        Access.USER: True,
        Access.MANAGEMENT: caller.is_manager,
        Access.LOOPBACK_OR_MONITORING: caller.is_monitor,
        Access.MONITORING: caller.is_monitor,
        Access.POLICYMAKER: caller.is_policymaker,
        Access.ADMINISTRATOR: caller.is_administrator,
    }[access]


def _is_from_here(request: Request) -> bool:
    return is_loopback(request.remote_host) and not _is_rebound(request)


def _is_rebound(request: Request) -> bool:
    """A page can point its own name at 127.0.0.1, and then counts as the same site."""
    host = request.headers.get("host", "")
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    is_browser = "Mozilla/" in request.headers.get("user-agent", "") or "origin" in request.headers
    return is_browser and not (is_loopback(name) or name == "localhost" or name.endswith(".localhost"))


def _check_site(request: Request) -> None:
    # A browser adds a login that it remembers to a form on any site, and names that site.
    origin = request.headers.get("origin")
    is_foreign = origin is not None and origin.partition("://")[2] != request.headers.get("host")
    if is_foreign or request.headers.get("sec-fetch-site") in ("cross-site", "same-site"):
        raise forbidden("a page of another site may not use this API")


def _credentials(request: Request) -> tuple[str, str]:
    scheme, _, encoded = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "basic":
        raise _refusal(request, "this needs a user and password, by Basic authentication")
    try:
        user, password = base64.b64decode(encoded.strip(), validate=True).decode().split(":", 1)
    except ValueError:
        raise _refusal(request, "the Authorization header must hold user:password, as UTF-8 in base64") from None
    if user == GUEST and _is_rebound(request):
        raise _refusal(request, f"in a browser, {GUEST} may log in only at localhost or a loopback address")
    return user, password


def _refusal(request: Request, reason: str) -> HttpError:
    # A script in a page asks for the login itself, and does not want the browser's dialog.
    challenge = [] if "x-requested-with" in request.headers else [("WWW-Authenticate", 'Basic realm="qcluster"')]
    return HttpError(HTTPStatus.UNAUTHORIZED, "not_authorized", reason, *challenge)
