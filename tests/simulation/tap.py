"""Decodes what members read from their links."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from qcluster.cluster.handshake import decode_method
from qcluster.wire.cluster_methods import Ack, Ping
from qcluster.wire.frames import PROTOCOL_HEADER, FrameReader
from qcluster.wire.method import Method
from tests.simulation.client import CLIENT_HOST
from tests.simulation.journal import Journal
from tests.simulation.network import Network

CLUSTER_CLASS_ID = 101


class Crossing(NamedTuple):
    at: float
    source: str
    target: str
    method: Method


class Tap:
    def __init__(self, network: Network, journal: Journal) -> None:
        self.crossings: list[Crossing] = []
        # By the member that read them, pings included.
        self.frame_counts: Counter[str] = Counter()
        self._clock = network.clock
        self._journal = journal
        network.observer = self._observer

    def seen(self, kind: type[Method], source: str = "", target: str = "") -> list[Crossing]:
        return [
            each
            for each in self.crossings
            if type(each.method) is kind and source in ("", each.source) and target in ("", each.target)
        ]

    def clear(self) -> None:
        self.crossings.clear()
        self.frame_counts.clear()

    def _observer(self, source: str, target: str) -> Callable[[bytes], None] | None:
        if CLIENT_HOST in (source, target):
            return None
        reader = FrameReader(0)
        header_bytes_left: int | None = None

        def observe(data: bytes) -> None:
            nonlocal header_bytes_left
            if header_bytes_left is None:
                header_bytes_left = len(PROTOCOL_HEADER) if data[0] == PROTOCOL_HEADER[0] else 0
            reader.feed(data[header_bytes_left:])
            header_bytes_left = max(0, header_bytes_left - len(data))
            while reader.advance():
                self._record(source, target, decode_method(reader.payload()))

        return observe

    def _record(self, source: str, target: str, method: Method) -> None:
        self.frame_counts[target] += 1
        if method.CLASS_ID == CLUSTER_CLASS_ID and not isinstance(method, Ping | Ack):
            self.crossings.append(Crossing(self._clock.now, source, target, method))
            self._journal.note(f"{source}>{target}", repr(method))
