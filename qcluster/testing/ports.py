"""Loopback ports that stay ours while a member is down, even when test processes run side by side."""

from __future__ import annotations

import random
import socket
from typing import Final

from qcluster.testing.errors import ClusterError

HOST: Final = "127.0.0.1"

# Below the ephemeral range of Linux and macOS, so that no outgoing connection takes a port between two starts.
CANDIDATES: Final = range(30000, 32768)


class Port:
    """A free TCP port. Holding the UDP port of the same number keeps other test processes off it."""

    def __init__(self) -> None:
        # Not the global generator: a plugin may have seeded every worker's alike.
        for number in random.SystemRandom().sample(CANDIDATES, len(CANDIDATES)):
            lock = socket.socket(type=socket.SOCK_DGRAM)
            try:
                lock.bind((HOST, number))
                with socket.socket() as probe:
                    probe.bind((HOST, number))
            except OSError:
                lock.close()
            else:
                self.number, self._lock = number, lock
                return
        raise ClusterError(f"no port from {CANDIDATES[0]} to {CANDIDATES[-1]} is free on {HOST}")

    def release(self) -> None:
        self._lock.close()
