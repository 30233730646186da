"""Segments: files of messages that were still waiting when their journal ended, or that memory had no room for.

A segment is written once. It is removed when all its messages are settled, and copied when most of them are.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import attrs
from zlib_ng.zlib_ng import crc32

from qcluster.loop.loop import Loop
from qcluster.loop.pending import Pending, sleep
from qcluster.storage.blocks import HEADER_BYTES, MARK, Block, FileImage
from qcluster.storage.disk import Disk, DiskFullError
from qcluster.storage.extent import Extent, first_ending_after
from qcluster.storage.files import SCRATCH, SEGMENT, Bad, file_name, set_aside
from qcluster.storage.shelf import Loaded, Shelf
from qcluster.wire.message import are_whole_records

T = TypeVar("T")

WORKER = "segments"
WRITE_BYTES = 1 << 20
RETRY_S = 0.25


@attrs.define(eq=False)
class Segment:
    name: str
    size: int
    # Those with messages that are not settled.
    extents: dict[Extent, Shelf] = attrs.Factory(dict)
    # Every shelf that a start would find in it.
    shelves: dict[Shelf, None] = attrs.Factory(dict)
    is_damaged: bool = False
    is_thinned: bool = True
    live_bytes: int = 0
    changed_at: float = 0.0


class Segments:
    def __init__(self, loop: Loop, disk: Disk, found: dict[int, Segment], next_number: int) -> None:
        self.all = found
        self.is_full = False
        self.on_pressure: Callable[[], object] = lambda: None
        self._loop = loop
        self._disk = disk
        self._next_number = next_number
        self._job_starts: list[float] = []

    @property
    def busy_since(self) -> float | None:
        return self._job_starts[0] if self._job_starts else None

    def read(self, shelf: Shelf, extents: list[Extent], loaded: Loaded) -> None:
        payloads = self._read([(shelf, extent) for extent in extents])
        payloads.when_done(lambda: loaded(payloads.result()))

    def free_bytes(self) -> Pending[int]:
        return self._run(self._disk.free_bytes)

    async def store(self, extents: list[tuple[Shelf, Extent]]) -> None:
        """Write extents that are in memory, waiting for room if need be."""
        while extents := [(shelf, e) for shelf, e in extents if not shelf.settled().covers(e.first, e.end)]:
            if await self._write([(shelf, extent, extent.data or b"") for shelf, extent in extents]):
                break
            self._set_full(True)
            await sleep(self._loop, RETRY_S)
            await self.remove_dead()
        self._set_full(False)

    async def compact(self, segments: list[Segment]) -> None:
        """Copy what is live in them into one new segment."""
        extents = [(shelf, extent) for segment in segments for extent, shelf in segment.extents.items()]
        payloads = await self._read(extents)
        # A damaged extent goes on as an empty one, so that whoever reads its shelf comes across the loss.
        live = [
            (shelf, extent, extent.live_part(payload or b"", shelf.settled()))
            for (shelf, extent), payload in zip(extents, payloads, strict=True)
            if not shelf.settled().covers(extent.first, extent.end)
        ]
        if not live or await self._write(live):
            for segment in segments:
                segment.extents.clear()
            await self.remove_dead()

    def forget_settled(self, shelves: list[Shelf]) -> None:
        for shelf in shelves:
            settled = shelf.settled()
            touched = shelf.stored[: first_ending_after(shelf.stored, settled.end()) + 1]
            for extent in touched:
                if segment := self.all.get(extent.segment):
                    segment.is_thinned = True
            shelf.stored[: len(touched)] = [each for each in touched if not settled.covers(each.first, each.end)]

    def weigh(self) -> None:
        for segment in self.all.values():
            if segment.is_thinned:
                live_bytes = sum(_live_bytes(extent, shelf) for extent, shelf in segment.extents.items())
                if live_bytes != segment.live_bytes:
                    segment.live_bytes, segment.changed_at = live_bytes, self._loop.now
                segment.is_thinned = False

    async def remove_dead(self) -> None:
        for segment in self.all.values():
            if self.is_full or segment.is_thinned:
                segment.extents = {e: s for e, s in segment.extents.items() if not s.settled().covers(e.first, e.end)}
        dead = [number for number, segment in self.all.items() if not segment.extents]
        if dead:
            await self._run(partial(_remove, self._disk, [self.all[number].name for number in dead]))
            for number in dead:
                del self.all[number]

    def _set_full(self, is_full: bool) -> None:
        if is_full != self.is_full:
            self.is_full = is_full
            self.on_pressure()

    async def _write(self, extents: list[tuple[Shelf, Extent, bytes]]) -> bool:
        number = self._next_number
        self._next_number += 1
        salt = self._loop.new_id()
        is_durable = any(extent.count for _, extent, _ in extents)
        name = file_name(number, salt, SEGMENT if is_durable else SCRATCH)
        blocks = [extent.block(shelf.owner, shelf.level, data) for shelf, extent, data in extents]
        lives = [shelf.settled().count_missing(extent.first, extent.end) for shelf, extent, _ in extents]
        size = await self._run(partial(_write_file, self._disk, file_name(number, salt, SCRATCH), name, blocks))
        if size is None:
            return False
        segment = self.all[number] = Segment(name, size)
        for (shelf, extent, _), block, live in zip(extents, blocks, lives, strict=True):
            extent.place(number, block)
            extent.data = None
            extent.written_live = max(live, 1)
            segment.extents[extent] = shelf
            if is_durable:
                segment.shelves[shelf] = None
        return True

    def _read(self, extents: list[tuple[Shelf, Extent]]) -> Pending[list[bytes | None]]:
        # An extent whose segment has gone was settled a moment ago.
        segments = [self.all.get(extent.segment) for _, extent in extents]
        places = [
            _Place(segment.name, shelf.owner, extent.offset, extent.length, extent.crc)
            if segment and extent in segment.extents
            else None
            for segment, (shelf, extent) in zip(segments, extents, strict=True)
        ]

        def note_damage() -> None:
            for segment, (shelf, extent), payload in zip(segments, extents, payloads.result(), strict=True):
                if payload is None and segment is not None:
                    segment.is_damaged = True
                    if self.all.get(extent.segment) is segment:
                        extent.length = extent.crc = 0
                if not payload and shelf.on_damage and not shelf.settled().covers(extent.first, extent.end):
                    shelf.on_damage(extent)

        payloads = self._run(lambda: [_read(self._disk, place) if place else b"" for place in places])
        payloads.when_done(note_damage)
        return payloads

    def _run(self, work: Callable[[], T]) -> Pending[T]:
        result: Pending[T] = Pending(self._loop)

        def finish(value: T) -> None:
            # The next job has only now begun.
            self._job_starts = [self._loop.now] * (len(self._job_starts) - 1)
            result.resolve(value)

        self._job_starts.append(self._loop.now)
        self._loop.run_blocking(WORKER, work, finish)
        return result


@attrs.frozen
class _Place:
    name: str
    owner: bytes
    offset: int
    length: int
    crc: int


def read_extent(disk: Disk, name: str, owner: bytes, extent: Extent) -> bytes | None:
    """Blocks. Damage is reported and set aside, and gives None."""
    return _read(disk, _Place(name, owner, extent.offset, extent.length, extent.crc))


def _read(disk: Disk, place: _Place) -> bytes | None:
    data = disk.read(place.name, place.offset, place.length)
    if crc32(data) == place.crc and are_whole_records(data):
        return data
    set_aside(disk, place.name, Bad(place.offset, place.offset + place.length, place.owner))
    return None


def _live_bytes(extent: Extent, shelf: Shelf) -> int:
    live = min(shelf.settled().count_missing(extent.first, extent.end), extent.written_live)
    return extent.length * live // extent.written_live + HEADER_BYTES + len(shelf.owner)


def _write_file(disk: Disk, scratch_name: str, name: str, blocks: list[Block]) -> int | None:
    """Returns its size, or None if there was no room."""
    image = FileImage(name, 0)
    for block in (*blocks, Block(MARK)):
        image.add(block)
    try:
        disk.create(scratch_name)
    except DiskFullError:
        return None
    try:
        for offset, piece in image.pieces(WRITE_BYTES):
            disk.write(scratch_name, offset, piece)
    except DiskFullError:
        disk.remove(scratch_name)
        return None
    if name != scratch_name:
        disk.sync(scratch_name)
        disk.rename(scratch_name, name)
        disk.sync_folder()
    return image.end


def _remove(disk: Disk, names: list[str]) -> None:
    for name in names:
        disk.remove(name)
    disk.sync_folder()
