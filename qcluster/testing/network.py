"""The network between the members of a local cluster: the owner's end of the proxy process.

It is a process, not a thread, so that links keep flowing while the test holds the interpreter.
"""

from __future__ import annotations

import json
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Iterable
from pathlib import Path

from qcluster.testing.errors import ClusterError
from qcluster.testing.member import child_environment
from qcluster.testing.ports import Port

# The names of a sender and a receiver.
Way = tuple[str, str]


class Network:
    def __init__(self, scratch: Path | None, timeout_s: float) -> None:
        """If this process dies without calling `close`, the proxy removes `scratch` and kills its `group`."""
        self._lock = threading.Lock()
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(timeout_s)
        self._replies = self._socket.makefile("rb")
        self._ports: list[Port] = []
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "qcluster.testing.proxy", str(os.getpid()), str(scratch or "")],
                env=child_environment(),
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                process_group=0,
            )
        self.group = self._process.pid

    def reserve(self) -> int:
        """A port for a member to advertise."""
        self._ports.append(Port())
        return self._ports[-1].number

    def add(self, name: str, port: int, member_port: int) -> None:
        self._command("add", name, port, member_port)

    def refuse(self, name: str) -> None:
        """Close the member's advertised port now, instead of at the next attempt to reach it."""
        self._command("refuse", name)

    def cut(self, ways: Iterable[Way]) -> None:
        self._command("cut", list(ways))

    def heal(self) -> None:
        self._command("heal")

    def reset(self, ways: Iterable[Way]) -> int:
        return self._command("reset", list(ways))

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._replies.close()
        self._socket.close()
        for port in self._ports:
            port.release()

    def _command(self, *words: object) -> int:
        with self._lock:
            try:
                self._socket.sendall(json.dumps(words).encode() + b"\n")
                return int(self._replies.readline())
            except (OSError, ValueError):
                raise ClusterError("the process that carries the members' links does not answer; see stderr") from None
