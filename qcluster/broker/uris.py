"""An upstream's AMQP URI, with RabbitMQ's query parameters. No error quotes it, since any part may be a password."""

from __future__ import annotations

import re
from pathlib import Path
from urllib.parse import unquote

import attrs

from qcluster.loop.tls import Tls
from qcluster.topology.defaults import GUEST
from qcluster.wire.text import MAX_SHORTSTR_BYTES

# Stands for a password in listings.
HIDDEN = "****"
DEFAULT_HEARTBEAT_S = 10
DEFAULT_CONNECTION_TIMEOUT_MS = 10_000

_URI = re.compile(
    r"(?P<scheme>amqps?)://(?:(?P<user>[^:@/?#]*)(?::(?P<password>[^@/?#]*))?@)?"
    r"(?P<place>(?P<host>(?:[\w-]{1,63}\.)*[\w-]{1,63}\.?|\[[0-9a-fA-F:.]+\])(?::(?P<port>[0-9]{1,5}))?"
    r"(?:/(?P<vhost>[^@/?#]*))?)(?:\?(?P<query>[^@#]*))?",
    re.ASCII,
)
_OPTIONS = (
    "auth_mechanism",
    "cacertfile",
    "certfile",
    "connection_timeout",
    "heartbeat",
    "keyfile",
    "server_name_indication",
    "verify",
)
_IDLE_OPTIONS = ("channel_max", "depth", "fail_if_no_peer_cert", "frame_max")


@attrs.frozen
class Uri:
    # Without the login and the query: what status, headers and logs show.
    public: str
    host: str
    port: int
    vhost: str
    user: str
    password: str = attrs.field(repr=False)
    # Whether the certificate is the login.
    is_external: bool
    heartbeat_s: int
    timeout_s: float
    tls: Tls | None


def parse_uri(text: object) -> Uri:
    """Raises ValueError, which says what was expected."""
    parts = _URI.fullmatch(text) if isinstance(text, str) and text.isprintable() else None
    if parts is None:
        raise ValueError(
            "amqp[s]://[user:password@]host[:port][/vhost][?options], with any @ / ? # inside a part percent-encoded"
        )
    if parts["password"] == HIDDEN:
        raise ValueError(f"given with its password, which listings show as {HIDDEN}")
    is_secure = parts["scheme"] == "amqps"
    port = int(parts["port"] or (5671 if is_secure else 5672))
    vhost = unquote(parts["vhost"] or "/")
    if not 0 < port < 65536 or len(vhost.encode()) > MAX_SHORTSTR_BYTES:
        raise ValueError(f"a URI with a port from 1 to 65535 and a vhost of at most {MAX_SHORTSTR_BYTES} bytes")
    options = _read_options(parts["query"] or "")
    return Uri(
        public=f"{parts['scheme']}://{parts['place']}",
        host=parts["host"].strip("[]"),
        port=port,
        vhost=vhost,
        user=unquote(parts["user"] or GUEST),
        password=GUEST if parts["password"] is None else unquote(parts["password"]),
        is_external=_choice(options, "auth_mechanism", "plain", "external") == "external",
        heartbeat_s=_number(options, "heartbeat", DEFAULT_HEARTBEAT_S, 0, 65535),
        timeout_s=_number(options, "connection_timeout", DEFAULT_CONNECTION_TIMEOUT_MS, 1, 3_600_000) / 1000,
        tls=_tls(options) if is_secure else None,
    )


def hide_password(text: str) -> str:
    return re.sub(r"^(amqps?://[^:@/]*:)[^@/]*@", rf"\g<1>{HIDDEN}@", text)


def _read_options(query: str) -> dict[str, str]:
    options = {name: unquote(value) for name, _, value in (pair.partition("=") for pair in query.split("&") if pair)}
    if not options.keys() <= {*_OPTIONS, *_IDLE_OPTIONS} or not all(each.isprintable() for each in options.values()):
        raise ValueError(f"a URI whose options are printable and among {', '.join(_OPTIONS)}")
    return options


def _choice(options: dict[str, str], name: str, *choices: str) -> str:
    if (value := options.get(name, choices[0]).lower()) not in choices:
        raise ValueError(f"a URI whose {name} is {' or '.join(choices)}")
    return value


def _number(options: dict[str, str], name: str, default: int, lowest: int, highest: int) -> int:
    text = options.get(name, str(default))
    if not re.fullmatch("[0-9]{1,9}", text) or not lowest <= int(text) <= highest:
        raise ValueError(f"a URI whose {name} is from {lowest} to {highest}")
    return int(text)


def _tls(options: dict[str, str]) -> Tls:
    ca, cert, key = (
        Path(options[name]) if options.get(name) else None for name in ("cacertfile", "certfile", "keyfile")
    )
    name = options.get("server_name_indication", "")
    return Tls(
        ca_file=ca,
        cert_file=cert,
        key_file=key,
        server_name=None if name in ("", "disable") else name,
        verify=_choice(options, "verify", "verify_peer", "verify_none") == "verify_peer",
    )
