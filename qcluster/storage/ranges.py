"""A set of sequence numbers that come mostly in runs."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from typing import final

from librt.strings import BytesWriter, read_i64_be, write_i64_be


@final
class Ranges:
    def __init__(self) -> None:
        # Starts and ends in turn, rising. An end is not in the set.
        self.edges: list[int] = []

    def add(self, first: int, end: int) -> None:
        edges = self.edges
        if first >= end:
            return
        if edges and edges[-1] == first:
            edges[-1] = end
            return
        low: int = bisect_left(edges, first)
        high: int = bisect_right(edges, end)
        edges[low:high] = ([] if low & 1 else [first]) + ([] if high & 1 else [end])

    def covers(self, first: int, end: int) -> bool:
        at: int = bisect_right(self.edges, first)
        return at & 1 == 1 and self.edges[at] >= end

    def missing(self, first: int, end: int) -> list[tuple[int, int]]:
        """The runs from `first` up to `end` that are not in the set."""
        edges = self.edges
        runs: list[tuple[int, int]] = []
        at: int = bisect_right(edges, first)
        if at & 1:
            first = edges[at]
            at += 1
        while first < end:
            if at == len(edges):
                runs.append((first, end))
                break
            runs.append((first, min(edges[at], end)))
            first = edges[at + 1]
            at += 2
        return runs

    def count_missing(self, first: int, end: int) -> int:
        return sum(high - low for low, high in self.missing(first, end))

    def runs(self) -> list[tuple[int, int]]:
        return [(self.edges[at], self.edges[at + 1]) for at in range(0, len(self.edges), 2)]

    def end(self) -> int:
        return self.edges[-1] if self.edges else 0

    def pack(self) -> bytes:
        out = BytesWriter()
        for edge in self.edges:
            write_i64_be(out, edge)
        return out.getvalue()


def unpack_ranges(data: bytes) -> list[tuple[int, int]]:
    return [(int(read_i64_be(data, at)), int(read_i64_be(data, at + 8))) for at in range(0, len(data) - 15, 16)]
