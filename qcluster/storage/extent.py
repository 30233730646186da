"""A run of one queue's message records, in memory or in a segment."""

from __future__ import annotations

from typing import Final, final

from librt.strings import BytesWriter, read_i64_be, read_u16_be, read_u32_be, write_i64_be

from qcluster.storage.blocks import HAS_TTL, MESSAGES, Block
from qcluster.storage.ranges import Ranges
from qcluster.wire.message import NO_TTL, PERSISTENT_FLAG, RECORD_HEAD_BYTES

# Records are gathered into blocks of about this size, which is also how much is read to get at one of them.
BLOCK_BYTES: Final = 128 << 10


@final
class Extent:
    def __init__(self, first: int, end: int) -> None:
        # Its records have sequence numbers in this range, though not every number need have one.
        self.first = first
        self.end = end
        # These count only the records that outlive a restart.
        self.count = 0
        self.body_bytes = 0
        self.newest_ms = 0
        self.has_ttl = False
        # Until it is in a segment.
        self.data: bytes | None = None
        self.segment = 0
        self.offset = 0
        self.length = 0
        self.crc = 0
        # How many numbers of its range were unsettled when it was written, which tells how much of it is garbage.
        self.written_live = 1

    def block(self, owner: bytes, level: int, data: bytes) -> Block:
        block = Block(MESSAGES, owner, level, data)
        block.flags = HAS_TTL if self.has_ttl else 0
        block.first = self.first
        block.end = self.end
        block.count = self.count
        block.body_bytes = self.body_bytes
        block.time_ms = self.newest_ms
        return block

    def place(self, segment: int, block: Block) -> None:
        self.segment = segment
        self.offset = block.payload_at
        self.length = block.payload_bytes
        self.crc = block.payload_crc

    def keep(self, data: bytes, runs: list[tuple[int, int]], is_durable: bool) -> bytes:
        """The records of `data` that are in `runs`, which it counts from now on."""
        out = BytesWriter()
        self.count = 0
        self.body_bytes = 0
        run = 0
        at = 0
        while at < len(data):
            end = _record_end(data, at)
            seq = int(read_i64_be(data, at))
            while run < len(runs) and runs[run][1] <= seq:
                run += 1
            if run == len(runs):
                break
            if seq >= runs[run][0]:
                out.write(data[at:end])
                if is_durable and data[at + 24] & PERSISTENT_FLAG:
                    self.count += 1
                    self.body_bytes += int(read_u32_be(data, at + 32))
            at = end
        return out.getvalue()

    def live_part(self, data: bytes, settled: Ranges) -> bytes:
        runs = settled.missing(self.first, self.end)
        if len(runs) == 1 and runs[0] == (self.first, self.end):
            return data
        return self.keep(data, runs, self.count > 0)


def extent_of(block: Block) -> Extent:
    extent = Extent(block.first, block.end)
    extent.count = block.count
    extent.body_bytes = block.body_bytes
    extent.newest_ms = block.time_ms
    extent.has_ttl = block.flags & HAS_TTL != 0
    extent.written_live = max(block.count, 1)
    return extent


def join_extents(parts: list[Extent], data: bytes) -> Extent:
    joined = Extent(parts[0].first, parts[-1].end)
    joined.data = data
    for part in parts:
        joined.count += part.count
        joined.body_bytes += part.body_bytes
        joined.newest_ms = max(joined.newest_ms, part.newest_ms)
        joined.has_ttl = joined.has_ttl or part.has_ttl
    return joined


def first_ending_after(extents: list[Extent], seq: int) -> int:
    low = 0
    high = len(extents)
    while low < high:
        middle = (low + high) >> 1
        if extents[middle].end <= seq:
            low = middle + 1
        else:
            high = middle
    return low


def stamp_records(records: bytes, first: int, now_ms: int) -> tuple[Extent, bytes]:
    """Number records from `first`, and mark them as arrived now and as persistent."""
    extent = Extent(first, first)
    extent.newest_ms = now_ms
    out = BytesWriter()
    at = 0
    while at < len(records):
        end = _record_end(records, at)
        write_i64_be(out, extent.end)
        write_i64_be(out, now_ms)
        flags_at = len(out) + 8
        out.write(records[at + 16 : end])
        out[flags_at] = records[at + 24] | PERSISTENT_FLAG
        extent.end += 1
        extent.body_bytes += int(read_u32_be(records, at + 32))
        if int(read_i64_be(records, at + 16)) != NO_TTL:
            extent.has_ttl = True
        at = end
    extent.count = extent.end - first
    return extent, out.getvalue()


def _record_end(records: bytes, at: int) -> int:
    lengths = int(read_u16_be(records, at + 26)) + int(read_u32_be(records, at + 28))
    return at + RECORD_HEAD_BYTES + lengths + int(read_u32_be(records, at + 32))
