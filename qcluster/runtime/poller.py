"""Watches every connection for input from one task, since a wait of trio's costs as much as twenty messages."""

from __future__ import annotations

import selectors
import time
from collections.abc import Callable
from typing import Final

from trio.lowlevel import wait_readable

# While input keeps coming, timers and the other tasks get their turn after this long.
BURST_S: Final = 0.0003


class Poller:
    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()

    def watch(self, fd: int, on_readable: Callable[[], object]) -> None:
        """`on_readable` may be called once more after `forget`."""
        self._selector.register(fd, selectors.EVENT_READ, on_readable)

    def forget(self, fd: int) -> None:
        self._selector.unregister(fd)

    def close(self) -> None:
        self._selector.close()

    async def run(self) -> None:
        select, clock, own_fd = self._selector.select, time.monotonic, self._selector.fileno()
        while True:
            await wait_readable(own_fd)
            until = clock() + BURST_S
            while ready := select(0):
                for key, _ in ready:
                    key.data()
                if clock() > until:
                    break
