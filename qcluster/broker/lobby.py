"""Connections that have yet to log in, of any protocol. Each has a deadline, and only so many may wait."""

from __future__ import annotations

import logging

from qcluster.config import MemberConfig
from qcluster.loop.loop import Loop, Timer
from qcluster.loop.socket import Socket

log = logging.getLogger(__name__)

WARNING_INTERVAL_S = 10.0


class Lobby:
    def __init__(self, loop: Loop, config: MemberConfig) -> None:
        self._loop = loop
        self._config = config
        self._waiting: dict[Socket, Timer] = {}
        self._quiet_until = 0.0

    def enter(self, socket: Socket) -> None:
        """When it is full the oldest goes, or stalled connections would keep everyone else out."""
        config = self._config
        if len(self._waiting) >= config.max_handshakes:
            self._expel(next(iter(self._waiting)), f"{config.max_handshakes} others wait to log in (max-handshakes)")
        why = f"it has not logged in after {config.handshake_timeout_s:g} s (handshake-timeout-s)"
        self._waiting[socket] = self._loop.call_later(config.handshake_timeout_s, lambda: self._expel(socket, why))

    def leave(self, socket: Socket) -> None:
        if timer := self._waiting.pop(socket, None):
            timer.cancel()

    def _expel(self, socket: Socket, why: str) -> None:
        self.leave(socket)
        socket.close()
        if self._loop.now >= self._quiet_until:
            self._quiet_until = self._loop.now + WARNING_INTERVAL_S
            log.warning("closing the connection from %s:%d, and perhaps more: %s", socket.host, socket.port, why)
