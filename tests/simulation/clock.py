"""Simulated time: it jumps from one event to the next."""

import heapq
from collections.abc import Callable

# More events than this in one simulation mean that something spins.
MAX_EVENTS = 1_000_000


class Violation(AssertionError):
    """The cluster broke a promise."""


class Clock:
    def __init__(self) -> None:
        self.now = 0.0
        self.events = 0
        self._due: list[tuple[float, int, Callable, tuple]] = []

    def at(self, when: float, function: Callable, *args: object) -> None:
        """Events of one moment happen in the order in which they were set."""
        self.events += 1
        heapq.heappush(self._due, (when, self.events, function, args))

    def after(self, delay_s: float, function: Callable, *args: object) -> None:
        self.at(self.now + delay_s, function, *args)

    def run(self, duration_s: float, until: Callable[[], object] | None = None) -> bool:
        """Returns whether it stopped early, straight after the event that made `until` true."""
        end, due = self.now + duration_s, self._due
        while until is None or not until():
            if not due or due[0][0] > end:
                self.now = end
                return False
            if self.events > MAX_EVENTS:
                raise Violation(f"still busy after {MAX_EVENTS} events")
            self.now, _, function, args = heapq.heappop(due)
            function(*args)
        return True
