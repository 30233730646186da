"""The logic's end of one TCP connection."""

from __future__ import annotations

from typing import Final, final

from librt.strings import BytesWriter
from mypy_extensions import mypyc_attr

from qcluster.loop.tls import Tls

# Deliveries to a socket stop while this much waits to be written.
HIGH_WATER_BYTES: Final = 1 << 20


@mypyc_attr(allow_interpreted_subclasses=True)
class Handler:
    """What the edge tells the owner of a socket. The default ignores everything."""

    def connected(self) -> None:
        """A dial succeeded. Accepted sockets are connected from the start."""

    def received(self, data: bytes) -> None:
        """One read returned `data`."""

    def drained(self) -> None:
        """The edge has written everything, after at least one write that had to wait."""

    def lost(self, reason: str, refused: bool) -> None:
        """The connection is over, whoever ended it. Called exactly once, and last.

        `refused` means that a dial found nothing listening.
        """


@final
class Socket:
    """A buffer and some flags. The logic changes them and calls `touch`; the edge obeys."""

    def __init__(self, touched: list[Socket], host: str, port: int) -> None:
        self.host = host
        self.port = port
        # Of the listener that accepted it, or 0.
        self.local_port = 0
        self.handler = Handler()
        # What a dial asked for.
        self.dial_tls: Tls | None = None
        # Set by the edge before the logic hears of the connection. Empty without TLS.
        self.tls_version = ""
        # The name in the peer's verified certificate, which may be empty. None without such a certificate.
        self.peer_name: str | None = None
        self.out = BytesWriter()
        # Large pieces that are not copied into `out`, each with its place there.
        self._splices: list[tuple[int, bytes]] = []
        self.spliced_bytes = 0
        # The last read held few frames for its size, so the edge may take more in the next.
        self.has_large_frames = False
        # The edge must not read.
        self.paused = False
        # The edge stops reading, writes what is left if it soon can, and closes.
        self.closing = False
        # Kept by the edge: bytes that it took and could not write yet.
        self.unsent = 0
        # Kept by the edge too.
        self.received_bytes = 0
        self.sent_bytes = 0
        self._touched = touched
        self._is_touched = False

    def touch(self) -> None:
        if not self._is_touched:
            self._is_touched = True
            self._touched.append(self)

    def write(self, data: bytes) -> None:
        self.out.write(data)
        self.touch()

    def splice(self, data: bytes) -> None:
        """Write `data` without copying it."""
        self._splices.append((len(self.out), data))
        self.spliced_bytes += len(data)
        self.touch()

    def waiting_bytes(self) -> int:
        return self.unsent + len(self.out) + self.spliced_bytes

    def is_congested(self) -> bool:
        return self.waiting_bytes() >= HIGH_WATER_BYTES

    def set_paused(self, paused: bool) -> None:
        if paused != self.paused:
            self.paused = paused
            self.touch()

    def close(self) -> None:
        self.closing = True
        self.touch()

    def take_output(self) -> bytes:
        """For the edge: everything written since the last call."""
        return b"".join(self.take_parts()) if self._splices else self._take_out()

    def take_parts(self) -> list[bytes]:
        """The same as `take_output`, in pieces for one gathering write."""
        data = self._take_out()
        parts: list[bytes] = []
        start = 0
        for end, spliced in self._splices:
            parts.append(data[start:end])
            parts.append(spliced)
            start = end
        parts.append(data[start:])
        self.sent_bytes += self.spliced_bytes
        self._splices.clear()
        self.spliced_bytes = 0
        return parts

    def _take_out(self) -> bytes:
        self._is_touched = False
        data = self.out.getvalue()
        if data:
            self.out = BytesWriter()
            self.sent_bytes += len(data)
        return data
