"""The clock, timers and end-of-turn work of one member.

The edge repeats one *turn*:

1. set `now` and `wall_ms`;
2. call a socket's handler, or `run_timers` once `next_deadline` has passed;
3. call `finish_turn`;
4. take the output of every socket in `take_touched`, and obey its flags; dial `take_dials`;
5. start the work of `take_jobs` off the loop. Each one's `finish` is later a turn of its own.

A socket that was congested when its output was taken gets `drained` once that is written, even
if the first write took it all.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable
from random import Random
from typing import Any, Final, TypeVar, final

from mypy_extensions import mypyc_attr

from qcluster.loop.socket import Handler, Socket
from qcluster.loop.tls import Tls

MIN_TIMERS_TO_SWEEP: Final = 1024

T = TypeVar("T")


@final
class Timer:
    def __init__(self, when: float, callback: Callable[[], object]) -> None:
        self.when = when
        self.callback: Callable[[], object] | None = callback

    def cancel(self) -> None:
        self.callback = None


@final
class Job:
    """Work that blocks. Jobs of one worker run one at a time, in order, and finish in order.

    `work` runs on another thread, so it may touch only what the job owns. An exception from it ends the member.
    """

    def __init__(self, worker: str, work: Callable[[], Any], finish: Callable[[Any], object]) -> None:
        self.worker = worker
        self.work = work
        self.finish = finish


@mypyc_attr(allow_interpreted_subclasses=True)
class Batcher:
    """Collects work during a turn and does it once, in `flush`, at the end."""

    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        self.is_scheduled = False

    def schedule(self) -> None:
        if not self.is_scheduled:
            self.is_scheduled = True
            self.loop.batchers.append(self)

    def flush(self) -> None:
        raise NotImplementedError


@final
class Loop:
    def __init__(self, random: Random, now: float, wall_ms: int) -> None:
        self.random = random
        # Monotonic seconds, for timers.
        self.now = now
        # Milliseconds since 1970, for times that are stored or sent.
        self.wall_ms = wall_ms
        self.batchers: list[Batcher] = []
        self._soon: list[Callable[[], object]] = []
        self._timers: list[tuple[float, int, Timer]] = []
        self._timers_made = 0
        self._sweep_at = MIN_TIMERS_TO_SWEEP
        self._touched: list[Socket] = []
        self._dials: list[Socket] = []
        self._jobs: list[Job] = []

    def new_id(self) -> str:
        return f"{self.random.getrandbits(64):016x}"

    def soon(self, callback: Callable[[], object]) -> None:
        """Run `callback` in this turn, once the current event is handled."""
        self._soon.append(callback)

    def call_later(self, delay_s: float, callback: Callable[[], object]) -> Timer:
        timer = Timer(self.now + delay_s, callback)
        self._timers_made += 1
        heapq.heappush(self._timers, (timer.when, self._timers_made, timer))
        if len(self._timers) > self._sweep_at:
            self._timers = [item for item in self._timers if item[2].callback is not None]
            heapq.heapify(self._timers)
            self._sweep_at = MIN_TIMERS_TO_SWEEP + 2 * len(self._timers)
        return timer

    def dial(self, host: str, port: int, handler: Handler, tls: Tls | None = None) -> Socket:
        """Ask the edge to connect. With `tls`, `connected` follows the handshake. Closing abandons the attempt."""
        socket = self.new_socket(host, port)
        socket.handler = handler
        socket.dial_tls = tls
        self._dials.append(socket)
        return socket

    def run_blocking(self, worker: str, work: Callable[[], T], finish: Callable[[T], object]) -> None:
        self._jobs.append(Job(worker, work, finish))

    # The rest is for the edge.

    def new_socket(self, remote_host: str, remote_port: int) -> Socket:
        return Socket(self._touched, remote_host, remote_port)

    def next_deadline(self) -> float:
        return self._timers[0][0] if self._timers else math.inf

    def run_timers(self) -> None:
        # A timer that a callback sets waits for the next turn, so long work can be sliced.
        due: list[Timer] = []
        while self._timers and self._timers[0][0] <= self.now:
            due.append(heapq.heappop(self._timers)[2])
        for timer in due:
            callback = timer.callback
            if callback is not None:
                timer.callback = None
                callback()

    def finish_turn(self) -> None:
        while self._soon or self.batchers:
            if self._soon:
                callbacks = self._soon
                self._soon = []
                for callback in callbacks:
                    callback()
            else:
                batchers = self.batchers
                self.batchers = []
                for batcher in batchers:
                    batcher.is_scheduled = False
                    batcher.flush()

    def take_touched(self) -> list[Socket]:
        touched = self._touched.copy()
        self._touched.clear()
        return touched

    def take_dials(self) -> list[Socket]:
        dials = self._dials
        self._dials = []
        return dials

    def take_jobs(self) -> list[Job]:
        jobs = self._jobs
        self._jobs = []
        return jobs
