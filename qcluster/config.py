"""What the logic of one member needs to know. The command line builds it from the settings."""

from __future__ import annotations

from typing import Literal

import attrs

Propagation = Literal["all", "majority", "none"] | int


@attrs.frozen(order=True)
class Address:
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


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
    propagation: Propagation = "all"
    heartbeat_s: int = 60
    frame_max: int = 131072
    channel_max: int = 2047
    max_message_bytes: int = 16 << 20
    # Waiting messages beyond this are only on disk.
    message_memory_bytes: int = 64 << 20

    @property
    def tick_s(self) -> float:
        """How often a member pings, redials and looks for silence."""
        return min(self.detection_s / 8, 0.25)
