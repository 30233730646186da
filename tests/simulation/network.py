"""Connections that behave as TCP's do: ordered, late, split, bounded, and stalled by a cut until it heals."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable
from random import Random
from typing import Protocol

import attrs

from tests.simulation.clock import Clock

CLOSED = "closed by the other end"
RESET = "Connection reset by peer"


@attrs.define
class Conditions:
    min_latency_s: float = 0.0002
    max_latency_s: float = 0.001
    # How often a write is late by up to `spike_s` more, as after a lost packet.
    spike_chance: float = 0.0
    spike_s: float = 0.2
    split_chance: float = 0.1
    # What one direction of a connection holds before its writer has to wait.
    window_bytes: int = 256 << 10


class Endpoint(Protocol):
    def readable(self) -> None: ...

    def writable(self) -> None: ...


class Pipe:
    """One direction of a connection."""

    def __init__(self, network: Network, source: str, target: str) -> None:
        self.route = (source, target)
        self.writer: Endpoint | None = None
        self.reader: Endpoint | None = None
        self.is_ended = False
        self._network = network
        # Each with its time of arrival. A string ends the stream, and says why.
        self._travelling: deque[tuple[float, bytes | str]] = deque()
        self._arrived: deque[bytes | str] = deque()
        self._held_bytes = 0
        self._last_arrival = 0.0
        self._observe = network.observer(source, target) if network.observer else None

    def write(self, data: bytes | bytearray) -> int:
        """Returns how much of `data` it took."""
        if self.is_ended:
            return len(data)
        conditions, random = self._network.conditions, self._network.random
        taken = bytes(data[: max(0, conditions.window_bytes - self._held_bytes)])
        self._held_bytes += len(taken)
        rest = taken
        while len(rest) > 1 and random.random() < conditions.split_chance:
            at = random.randrange(1, len(rest))
            self._send(rest[:at])
            rest = rest[at:]
        if rest:
            self._send(rest)
        return len(taken)

    def end(self, reason: str = CLOSED) -> None:
        if not self.is_ended:
            self.is_ended = True
            self._send(reason)

    def reset(self) -> None:
        """End the stream, and lose any part of what is on its way."""
        if not self.is_ended:
            for _ in range(self._network.random.randint(0, len(self._travelling))):
                self._travelling.pop()
            self.end(RESET)

    def read(self) -> bytes | str:
        """All that has arrived, or else why the stream ended, or else no bytes."""
        arrived, parts = self._arrived, []
        while arrived and type(arrived[0]) is bytes:
            parts.append(arrived.popleft())
        if not parts:
            return arrived[0] if arrived else b""
        data = b"".join(parts)
        self._held_bytes -= len(data)
        if self._observe:
            self._observe(data)
        if self.writer:
            self.writer.writable()
        if arrived:
            self._network.clock.after(0, self._notify)
        return data

    def _send(self, item: bytes | str) -> None:
        network = self._network
        self._last_arrival = max(self._last_arrival, network.clock.now + network.latency_s())
        self._travelling.append((self._last_arrival, item))
        network.clock.at(self._last_arrival, self._arrive)

    def _arrive(self) -> None:
        network, travelling = self._network, self._travelling
        if self.route in network.cuts:
            network.stall(self._arrive)
        elif travelling and travelling[0][0] <= network.clock.now:
            while travelling and travelling[0][0] <= network.clock.now:
                self._arrived.append(travelling.popleft()[1])
            self._notify()

    def _notify(self) -> None:
        if self.reader:
            self.reader.readable()


# Is given the pipe to read and the pipe to write.
Attach = Callable[[Pipe, Pipe], None]


class Network:
    def __init__(self, clock: Clock, random: Random, conditions: Conditions) -> None:
        self.clock = clock
        self.random = random
        self.conditions = conditions
        self.listeners: dict[str, Attach] = {}
        # The (source, target) pairs between which nothing passes.
        self.cuts: set[tuple[str, str]] = set()
        # Given a new pipe's source and target, returns what to call with the bytes that are read from it.
        self.observer: Callable[[str, str], Callable[[bytes], None] | None] | None = None
        self._connections: list[tuple[Pipe, Pipe]] = []
        self._stalled: dict[Callable[[], None], None] = {}

    def latency_s(self) -> float:
        conditions, draw = self.conditions, self.random.random
        latency_s = conditions.min_latency_s + draw() * (conditions.max_latency_s - conditions.min_latency_s)
        return latency_s + draw() * conditions.spike_s if draw() < conditions.spike_chance else latency_s

    def dial(self, source: str, target: str, is_wanted: Callable[[], bool], attach: Attach, refuse: Callable) -> None:
        def knock() -> None:
            if not is_wanted():
                return
            if (source, target) in self.cuts or (target, source) in self.cuts:
                self.stall(knock)
            elif accept := self.listeners.get(target):
                there, back = Pipe(self, source, target), Pipe(self, target, source)
                self._connections.append((there, back))
                accept(there, back)
                self.clock.after(self.latency_s(), attach, back, there)
            else:
                self.clock.after(self.latency_s(), refuse)

        self.clock.after(self.latency_s(), knock)

    def stall(self, retry: Callable[[], None]) -> None:
        self._stalled[retry] = None

    def cut_one_way(self, sources: Iterable[str], targets: Iterable[str]) -> None:
        self.cuts.update((source, target) for source in sources for target in targets if source != target)

    def cut(self, side: Iterable[str], other_side: Iterable[str]) -> None:
        self.cut_one_way(side, other_side)
        self.cut_one_way(other_side, side)

    def heal(self, routes: Iterable[tuple[str, str]] | None = None) -> None:
        """Heal these (source, target) pairs, or all."""
        self.cuts = set() if routes is None else self.cuts.difference(routes)
        stalled, self._stalled = self._stalled, {}
        for retry in stalled:
            self.clock.after(self.latency_s(), retry)

    def reset(self, dialler: str, acceptor: str) -> None:
        """Break every connection that the one has made to the other."""
        self._connections = [pipes for pipes in self._connections if not all(pipe.is_ended for pipe in pipes)]
        for there, back in self._connections:
            if there.route == (dialler, acceptor):
                there.reset()
                back.reset()
