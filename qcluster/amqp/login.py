"""Reads a user name and password out of a SASL response."""

from __future__ import annotations

from qcluster.wire.errors import AmqpError, Reply
from qcluster.wire.tables import decode_table
from qcluster.wire.text import decode_text

MECHANISMS = ("PLAIN", "AMQPLAIN")
EXTERNAL = "EXTERNAL"


def offered_mechanisms(peer_name: str | None) -> bytes:
    """Some clients choose EXTERNAL whenever it is offered, so only those that can use it see it."""
    return " ".join((*MECHANISMS, EXTERNAL) if peer_name else MECHANISMS).encode()


def read_credentials(mechanism: str, response: bytes) -> tuple[str, str]:
    if mechanism == "PLAIN":
        parts = decode_text(response, 0, len(response)).split("\0")
        if len(parts) == 3 and parts[0] in ("", parts[1]):
            return parts[1], parts[2]
    elif mechanism == "AMQPLAIN":
        # A table without its length.
        table = decode_table(len(response).to_bytes(4, "big") + response)
        user, password = table.get("LOGIN"), table.get("PASSWORD")
        if isinstance(user, str) and isinstance(password, str):
            return user, password
    elif mechanism == EXTERNAL:
        raise AmqpError(Reply.ACCESS_REFUSED, f"{EXTERNAL} needs TLS and a client certificate with a name in it")
    else:
        raise AmqpError(
            Reply.ACCESS_REFUSED, f"unknown authentication mechanism '{mechanism}'; use {' or '.join(MECHANISMS)}"
        )
    raise AmqpError(Reply.ACCESS_REFUSED, f"the response is not valid for the mechanism {mechanism}")
