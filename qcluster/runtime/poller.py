"""Watches every connection for input from one task, since a wait of trio's costs as much as twenty messages."""

from __future__ import annotations

import selectors
import time
from collections.abc import Callable
from typing import Final

from trio.lowlevel import wait_readable

# While input keeps coming, timers and the other tasks get their turn after this long.
BURST_S: Final = 0.0003
# A peer that sends more while its last few messages are being handled waits for no answer. Reading it a little later
# takes far fewer system calls at both ends, as a network card does by putting off its interrupts.
SMALL_PASS_BYTES: Final = 16 << 10
GATHER_S: Final = 0.00005


class Poller:
    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()

    def watch(self, fd: int, on_readable: Callable[[], int]) -> None:
        """`on_readable` returns how many bytes it read. It may be called once more after `forget`."""
        self._selector.register(fd, selectors.EVENT_READ, on_readable)

    def forget(self, fd: int) -> None:
        self._selector.unregister(fd)

    def close(self) -> None:
        self._selector.close()

    async def run(self) -> None:
        while True:
            await wait_readable(self._selector.fileno())
            self._read_burst()

    def _read_burst(self) -> None:
        select = self._selector.select
        began = time.monotonic()
        until = began + BURST_S
        ready = select(0)
        while ready and began < until:
            size = 0
            for key, _ in ready:
                size += key.data()
            is_small = size < SMALL_PASS_BYTES and time.monotonic() - began < BURST_S
            served, ready = ready, select(0)
            if is_small and ready and any(each in served for each in ready):
                time.sleep(GATHER_S)
                ready = select(0)
            began = time.monotonic()
