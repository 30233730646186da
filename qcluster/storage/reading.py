"""Reads a shelf by number, for those that do not consume it: a stream's readers, and a replica that is copied."""

from __future__ import annotations

from qcluster.loop.pending import Pending
from qcluster.storage.extent import Extent
from qcluster.storage.shelf import Shelf

MAX_EXTENTS = 1024


async def read_extents(shelf: Shelf, start: int, limit_bytes: int) -> tuple[list[tuple[Extent, bytes]], int]:
    """Extents with unsettled messages from `start` on, with their records, and the number that they reach to.

    It does not wait if they are in memory. An extent may begin before `start`.
    """
    chosen: list[Extent] = []
    end = start
    while limit_bytes > 0 and end < shelf.next and len(chosen) < MAX_EXTENTS:
        found = shelf.extents_from(end, 1)
        if not found or found[0].first >= shelf.next:
            end = shelf.next
            break
        end = found[0].end
        if not shelf.settled().covers(found[0].first, end):
            chosen.append(found[0])
            limit_bytes -= found[0].length if found[0].data is None else len(found[0].data)
    records = {extent: extent.data for extent in chosen}
    if on_disk := [extent for extent in chosen if extent.data is None]:
        loaded: Pending[list[bytes | None]] = Pending(shelf.journal.loop)
        assert shelf.stock.read is not None
        shelf.stock.read(shelf, on_disk, loaded.resolve)
        records.update(zip(on_disk, await loaded, strict=True))
    return [(extent, data) for extent, data in records.items() if data], min(end, max(start, shelf.next))
