"""The web console's files. They hold no data, so anyone may have them."""

from __future__ import annotations

from functools import partial
from http import HTTPStatus
from pathlib import Path

from qcluster.broker.broker import Broker
from qcluster.http.access import Access
from qcluster.http.messages import Request, Response, not_found
from qcluster.http.router import Route

_FOLDER = Path(__file__).parent.with_name("console")
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'",
    *(f"{kind}-src 'self'" for kind in ("script", "style", "img", "connect")),
    *(f"{directive} 'none'" for directive in ("base-uri", "form-action", "frame-ancestors", "trusted-types")),
    # With no trusted types, the browser refuses to make markup of any string.
    "require-trusted-types-for 'script'",
)
_GUARDS = (
    ("Content-Security-Policy", "; ".join(_POLICY)),
    ("X-Frame-Options", "DENY"),
    ("X-Content-Type-Options", "nosniff"),
    ("Referrer-Policy", "same-origin"),
)
# Read at the start, so that no request waits for the disk or names a path on it.
_FILES = {
    (path.parent, path.name): Response(
        HTTPStatus.OK, path.read_bytes(), (("Content-Type", f"{_TYPES[path.suffix]}; charset=utf-8"), *_GUARDS)
    )
    for path in _FOLDER.rglob("*")
    if path.suffix in _TYPES
}


def show(folder: Path, broker: Broker, request: Request) -> Response:
    name = request.parameters.get("file", "index.html")
    if (folder, name) not in _FILES:
        raise not_found(f"the console has no file {name!r}")
    return _FILES[folder, name]


ROUTES = (
    Route("GET", "/", Access.ANYONE, partial(show, _FOLDER)),
    Route("GET", "/console/{file}", Access.ANYONE, partial(show, _FOLDER)),
    Route("GET", "/console/views/{file}", Access.ANYONE, partial(show, _FOLDER / "views")),
)
