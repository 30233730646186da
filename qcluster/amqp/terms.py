"""What a client and the broker agreed in the handshake."""

from __future__ import annotations

import attrs

from qcluster.amqp.dialect import Dialect
from qcluster.wire.tables import Table


@attrs.define
class Terms:
    dialect: Dialect
    max_message_bytes: int
    properties: Table = attrs.Factory(dict)
    user: str = ""
    mechanism: str = ""
    vhost: str = ""
    channel_max: int = 0
    frame_max: int = 0
    heartbeat_s: int = 0

    @property
    def product(self) -> object:
        return self.properties.get("product")

    def has_capability(self, name: str) -> bool:
        capabilities = self.properties.get("capabilities")
        return isinstance(capabilities, dict) and capabilities.get(name) is True
