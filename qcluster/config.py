"""What the logic of one member needs to know. The command line builds it from the settings."""

from __future__ import annotations

import ipaddress
import re
from pathlib import Path
from typing import Literal

import attrs

AMQP_PORT = 5672
MAX_PORT = 65535
HANDSHAKE_TIMEOUT_S = 10.0

Propagation = Literal["all", "majority", "none"] | int
CertificateName = Literal["common-name", "distinguished-name", "alt-name"]
PasswordHashing = Literal["scrypt", "sha256", "sha512"]


@attrs.frozen(order=True)
class Address:
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_host(text: str) -> str:
    try:
        return str(ipaddress.ip_address(text[1:-1] if text.startswith("[") and text.endswith("]") else text))
    except ValueError:
        # Digits alone are a mistyped address or a port, which the resolver would take for some other address.
        if re.fullmatch(r"(\w[\w-]{0,62}\.)*\w[\w-]{0,62}\.?", text) and not re.fullmatch(r"[0-9.]+", text):
            return text
    raise ValueError("expected a host name or an IP address, without a port")


def split_host_port(text: str) -> tuple[str, int | None]:
    with_port = re.fullmatch(r"(\[.*\]|[^:]*):([0-9]{1,5})", text)
    try:
        host = parse_host(with_port[1] if with_port else text)
    except ValueError:
        raise ValueError("expected HOST or HOST:PORT, such as 10.0.0.5:5672 or [::1]:5672") from None
    if with_port and not 1 <= int(with_port[2]) <= MAX_PORT:
        raise ValueError(f"expected a port from 1 to {MAX_PORT}")
    return host, int(with_port[2]) if with_port else None


def members_needed(propagation: str, size: int) -> int:
    """How many of a list must have applied a change, the client's own member among them."""
    named = {"all": size, "majority": size // 2 + 1, "none": 1}
    return named.get(propagation) or max(1, min(int(propagation), size))


@attrs.frozen(kw_only=True)
class MemberConfig:
    name: str
    # The random id that the data directory keeps.
    identity: str
    # Where other members and redirected clients reach this member's AMQP port.
    address: Address
    secret: bytes = attrs.field(repr=False)
    join: tuple[Address, ...] = ()
    join_interval_s: float = 0.25
    join_timeout_s: float = 10.0
    # Silence for this long means that a member has failed.
    detection_s: float = 2.0
    # A member whose disk takes this long over one operation leaves the list until it answers.
    disk_timeout_s: float = 10.0
    rejoin_after_leave: bool = False
    propagation: Propagation = "all"
    heartbeat_s: int = 60
    frame_max: int = 131072
    channel_max: int = 2047
    max_message_bytes: int = 16 << 20
    max_table_depth: int = 32
    # Waiting messages beyond this are only on disk.
    message_memory_bytes: int = 32 << 20
    memory_limit_bytes: int | None = None
    disk_free_bytes: int = 50 << 20
    max_unacked_bytes: int = 64 << 20
    max_transaction_bytes: int = 128 << 20
    max_connections: int = 100_000
    max_consumers: int = 100_000
    max_queues: int = 1_000_000
    max_exchanges: int = 1_000_000
    max_bindings: int = 10_000_000
    max_handshakes: int = 10_000
    handshake_timeout_s: float = HANDSHAKE_TIMEOUT_S
    http_max_head_bytes: int = 16 << 10
    http_max_body_bytes: int = 32 << 20
    # The limits of one MQTT session's queue, and of all retained messages.
    mqtt_max_queued: int = 100_000
    mqtt_max_queued_bytes: int = 256 << 20
    mqtt_max_retained: int = 100_000
    mqtt_max_retained_bytes: int = 64 << 20
    # How new passwords are hashed.
    password_hashing: PasswordHashing = "scrypt"
    # Whether links need TLS, at both ends. `address` is then the TLS port.
    tls_links: bool = False
    # Where it takes AMQP over TLS, if it does.
    tls_port: int | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_ca: Path | None = None
    # Not settings. The simulator makes them small, so that a short run has checkpoints, compaction and sliced replays.
    segment_bytes: int = 16 << 20
    entries_per_turn: int = 250

    @property
    def tick_s(self) -> float:
        """How often a member pings, redials and looks for silence."""
        return min(self.detection_s / 8, 0.25)
