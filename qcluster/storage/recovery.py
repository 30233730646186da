"""Reads a member's message files at start. Of a segment it reads little more than the block headers."""

from __future__ import annotations

import logging
from contextlib import suppress
from functools import partial

from qcluster.storage.blocks import (
    CLOSED,
    ENTRY,
    FORMAT,
    HEADER_BYTES,
    MARK,
    MESSAGES,
    PREAMBLE_BYTES,
    SETTLED,
    SNAPSHOT,
    VOTE,
    Block,
    FileImage,
    format_of,
)
from qcluster.storage.disk import Disk, DiskFullError, StorageError
from qcluster.storage.extent import Extent, extent_of
from qcluster.storage.files import JOURNAL, SCRATCH, SEGMENT, Bad, parse_name, scan, set_aside
from qcluster.storage.ranges import unpack_ranges
from qcluster.storage.replica_log import LogReplay, ReplicaLog, is_replica_owner
from qcluster.storage.segments import Segment, read_extent
from qcluster.storage.shelf import Shelf, Stock

log = logging.getLogger(__name__)


class Recovery:
    def __init__(self, disk: Disk) -> None:
        """Changes nothing, and refuses files of a newer format."""
        self.segments: dict[int, Segment] = {}
        self.shelves: dict[tuple[bytes, int], Shelf] = {}
        self._disk = disk
        self._files = {name: parsed for name in disk.names() if (parsed := parse_name(name))}
        self.journals = self._names(JOURNAL)
        self.next_number = max((number for number, _ in self._files.values()), default=0) + 1
        self._stored: dict[Shelf, dict[int, Extent]] = {}
        self._journalled: dict[Shelf, list[Block]] = {}
        self.logs: list[ReplicaLog] = []
        self._replays: dict[bytes, LogReplay] = {}
        # Whose blocks are damaged. None stands for anyone's.
        self._damaged: set[bytes | None] = set()
        self._is_journal_damaged = False
        self._was_closed = False
        for name in self._files:
            found = format_of(disk.read(name, 0, PREAMBLE_BYTES))
            if found is not None and found > FORMAT:
                raise StorageError(
                    f"{disk.describe(name)} has format {found}, and this qcluster reads up to {FORMAT}; "
                    "upgrade qcluster"
                )

    def run(self, stock: Stock) -> None:
        for name in self._names(SCRATCH):
            self._disk.remove(name)
        for name in self._names(SEGMENT):
            self._read_segment(stock, name)
        for name in self.journals:
            self._read_journal(stock, name)
        # A kill may have come between a segment's rename and its sync, and a journal is about to go on its word.
        if self._files:
            self._disk.sync_folder()
        for key, shelf in list(self.shelves.items()):
            if is_replica_owner(shelf.owner):
                self._fill_replica(self.shelves.pop(key))
            else:
                self._fill(shelf)
                stock.floor = max(stock.floor, shelf.next)

    def _names(self, kind: str) -> list[str]:
        return [name for name, (_, each) in self._files.items() if each == kind]

    def _shelf(self, stock: Stock, block: Block) -> Shelf:
        # In an entry, that field has the entry's kind.
        key = (block.owner, 0 if block.kind == ENTRY else block.level)
        if key not in self.shelves:
            self.shelves[key] = Shelf(stock, *key, 0)
            self.shelves[key].is_journalled = not is_replica_owner(block.owner)
        return self.shelves[key]

    def _read_segment(self, stock: Stock, name: str) -> None:
        number = self._files[name][0]
        segment = self.segments[number] = Segment(name, self._disk.size(name))
        item: Block | Bad | None = None
        for item in scan(partial(self._disk.read, name), name, segment.size, with_payloads=False):
            if isinstance(item, Bad):
                set_aside(self._disk, name, item)
                segment.is_damaged = True
                self._damaged.add(item.owner)
            elif item.kind == MESSAGES:
                shelf = self._shelf(stock, item)
                segment.shelves[shelf] = None
                # A later copy stands for one that a crash kept from being removed.
                extent = self._stored.setdefault(shelf, {})[item.first] = extent_of(item)
                extent.place(number, item)
        if item is None or (isinstance(item, Block) and item.kind != MARK):
            set_aside(self._disk, name, Bad(segment.size, segment.size))
            segment.is_damaged = True
            self._damaged.add(None)

    def _read_journal(self, stock: Stock, name: str) -> None:
        data = self._disk.read(name, 0, self._disk.size(name))
        items = list(scan(lambda offset, length: data[offset : offset + length], name, len(data), with_payloads=True))
        synced = max((at for at, item in enumerate(items) if isinstance(item, Block) and item.kind == MARK), default=-1)
        end = len(data)
        self._was_closed = False
        for at, item in enumerate(items):
            if isinstance(item, Block):
                if item.kind == CLOSED:
                    # It is cut off, or after a crash it would vouch for what is delivered from now on.
                    self._was_closed = all(isinstance(each, Block) and each.kind == MARK for each in items[at + 1 :])
                    if self._was_closed:
                        end = item.payload_at - HEADER_BYTES
                self._replay(stock, item)
            elif at < synced:
                set_aside(self._disk, name, item)
                self._damaged.add(item.owner)
                self._is_journal_damaged = True
            else:
                log.info("cutting an unfinished write from %s at offset %d", self._disk.describe(name), item.offset)
                end = item.offset
                break
        self._disk.truncate(name, end)
        self._disk.sync(name)
        if end >= PREAMBLE_BYTES:
            mark = FileImage(name, end)
            mark.add(Block(MARK))
            with suppress(DiskFullError):
                self._disk.write(name, end, mark.data())

    def _replay(self, stock: Stock, block: Block) -> None:
        if block.kind == MESSAGES:
            shelf = self._shelf(stock, block)
            self._journalled.setdefault(shelf, []).append(block)
            stock.journalled[shelf] = None
        elif block.kind == SETTLED:
            shelf = self._shelf(stock, block)
            shelf.seen_end = max(shelf.seen_end, block.end)
            for first, end in unpack_ranges(block.payload):
                shelf.settled().add(first, end)
        elif block.kind in (VOTE, ENTRY, SNAPSHOT):
            if block.owner not in self._replays:
                self._replays[block.owner] = LogReplay(self._shelf(stock, block))
            self._replays[block.owner].add(block)

    def _fill_replica(self, shelf: Shelf) -> None:
        """What is settled is in its snapshot and log, which are for the layers above to read."""
        is_damaged = not self._damaged.isdisjoint((None, shelf.owner))
        # Without a log, its blocks in segments are left from a replica that was removed.
        if shelf.owner in self._replays or (is_damaged and self._is_journal_damaged):
            self.logs.append(self._replays.get(shelf.owner, LogReplay(shelf)).finish(is_damaged))
            for _, extent in sorted(self._stored.get(shelf, {}).items()):
                shelf.stored.append(extent)
                self.segments[extent.segment].extents[extent] = shelf

    def _fill(self, shelf: Shelf) -> None:
        settled = shelf.settled()
        end = 0
        for _, extent in sorted(self._stored.get(shelf, {}).items()):
            segment = self.segments[extent.segment]
            live = settled.count_missing(extent.first, extent.end)
            if live and extent.count and live < extent.end - extent.first:
                data = read_extent(self._disk, segment.name, shelf.owner, extent)
                segment.is_damaged |= data is None
                extent.live_part(data or b"", settled)
            if live and extent.count:
                settled.add(end, extent.first)
                end = extent.end
                shelf.stored.append(extent)
                segment.extents[extent] = shelf
            shelf.next = max(shelf.next, extent.end)
        for block in self._journalled.get(shelf, ()):
            extent = extent_of(block)
            # The checkpoint that a crash interrupted may have stored it.
            if extent.end > shelf.next and (data := extent.live_part(block.payload, settled)):
                settled.add(end, extent.first)
                end = extent.end
                shelf.add_fresh(extent, data)
            shelf.next = max(shelf.next, extent.end)
        shelf.next = shelf.recovered_end = max(shelf.next, settled.end(), shelf.seen_end)
        settled.add(end, shelf.next)
        if not self._was_closed:
            shelf.seen_end = shelf.next
