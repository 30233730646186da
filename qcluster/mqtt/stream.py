"""The bytes to and from one client, over a plain socket or inside WebSocket messages."""

from __future__ import annotations

from collections.abc import Callable
from typing import final

from librt.strings import BytesWriter

from qcluster.loop.loop import Batcher, Loop
from qcluster.loop.socket import HIGH_WATER_BYTES, Handler, Socket


@final
class Stream(Batcher):
    def __init__(self, loop: Loop, socket: Socket) -> None:
        super().__init__(loop)
        self.socket = socket
        self.handler = Handler()
        self.is_v5 = False
        self.is_closed = False
        self.holds = 0
        self.on_release: Callable[[], object] | None = None
        # For a WebSocket: makes a frame of one turn's output. Given nothing, it makes the closing frame.
        self.wrap: Callable[[bytes], bytes] | None = None
        self._unwrapped: BytesWriter | None = None
        self._is_congested = False

    def attach(self, handler: Handler) -> None:
        self.handler = handler
        if self.wrap is None:
            self.socket.handler = handler

    def out(self) -> BytesWriter:
        """What is written to it leaves in this turn."""
        if self.wrap is None:
            self.socket.touch()
            return self.socket.out
        if self._unwrapped is None:
            self._unwrapped = BytesWriter()
            self.schedule()
        return self._unwrapped

    def write(self, data: bytes) -> None:
        if data and not self.is_closed:
            self.out().write(data)

    def flush(self) -> None:
        if self._unwrapped is not None and self.wrap is not None:
            self.socket.write(self.wrap(self._unwrapped.getvalue()))
            self._unwrapped = None

    def is_congested(self) -> bool:
        """True until `drained`."""
        waiting = self.socket.waiting_bytes()
        if self._unwrapped is not None:
            waiting += len(self._unwrapped)
        if waiting >= HIGH_WATER_BYTES:
            self._is_congested = True
        return self._is_congested

    def drained(self) -> None:
        self._is_congested = False

    def hold(self) -> None:
        """Take no more input until `release`."""
        self.holds += 1
        self.socket.set_paused(True)

    def release(self) -> None:
        self.holds -= 1
        if self.holds == 0:
            self.socket.set_paused(False)
            if self.on_release is not None:
                self.loop.soon(self.on_release)

    def close(self) -> None:
        if not self.is_closed:
            self.is_closed = True
            self.flush()
            if self.wrap is not None:
                self.socket.write(self.wrap(b""))
            self.socket.close()
