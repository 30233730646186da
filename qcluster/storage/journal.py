"""The one file that all queues append to, so that one sync serves them all. Only a start reads it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Final, final

from mypy_extensions import mypyc_attr

from qcluster.loop.loop import Batcher, Loop
from qcluster.storage.blocks import MARK, Block, FileImage
from qcluster.storage.disk import Disk, DiskFullError
from qcluster.storage.files import JOURNAL, file_name
from qcluster.storage.receipt import Receipt

WORKER: Final = "journal"
RETRY_S: Final = 0.25


@mypyc_attr(allow_interpreted_subclasses=True)
class Source:
    """Collects what it has for the journal until a write is about to start."""

    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self.is_touched = False

    def touch(self) -> None:
        if not self.is_touched:
            self.is_touched = True
            self.journal.touched.append(self)
            self.journal.schedule()

    def drain(self) -> None:
        raise NotImplementedError


@final
class Journal(Batcher):
    """One write runs at a time, and the next batch forms meanwhile."""

    def __init__(self, loop: Loop, disk: Disk, number: int) -> None:
        super().__init__(loop)
        self.touched: list[Source] = []
        # Released once everything added before them is synced.
        self.receipts: list[Receipt] = []
        self.size = 0
        self.unwritten_bytes = 0
        # What the sources have collected.
        self.open_bytes = 0
        self.is_full = False
        self.wants_checkpoint = False
        self.busy_since: float | None = None
        # The writes that were synced, and how long they took together.
        self.syncs = 0
        self.sync_s = 0.0
        self.on_activity: Callable[[], object] = _nothing
        self._disk = disk
        self._number = number
        self._name = file_name(number, loop.new_id(), JOURNAL)
        self._blocks: list[Block] = []
        self._needs_sync = False
        self._is_writing = False

    def add(self, block: Block, needs_sync: bool) -> None:
        self._blocks.append(block)
        self._needs_sync = self._needs_sync or needs_sync
        self.unwritten_bytes += block.size()
        self.schedule()

    def when_synced(self, callback: Callable[[], object]) -> None:
        self.receipts.append(_Callback(callback))
        self.schedule()

    def drain_sources(self) -> None:
        touched = self.touched
        self.touched = []
        for source in touched:
            source.is_touched = False
            source.drain()

    def waiting_owners(self) -> set[bytes]:
        """Whose blocks the next write will have."""
        return {block.owner for block in self._blocks}

    def roll(self) -> list[str]:
        """Go on in a new file, with what is not written yet. Returns the name of the old one, if it was made."""
        old = [self._name] if self.size else []
        self._number += 1
        self._name = file_name(self._number, self.loop.new_id(), JOURNAL)
        self.size = 0
        return old

    def remove(self, names: list[str], done: Callable[[None], object]) -> None:
        self.loop.run_blocking(WORKER, partial(_remove, self._disk, names), done)

    def flush(self) -> None:
        if not self._is_writing:
            self.drain_sources()
            if self._blocks or self.receipts:
                self._begin_write()
        self.on_activity()

    def _begin_write(self) -> None:
        image = FileImage(self._name, self.size)
        block_bytes = 0
        for block in self._blocks:
            image.add(block)
            block_bytes += block.size()
        data = image.data()
        self.size = image.end
        mark = b""
        if self._needs_sync or self.receipts:
            after = FileImage(self._name, self.size)
            after.add(Block(MARK))
            mark = after.data()
            self.size = after.end
        work = partial(_write, self._disk, self._name, image.start, data, mark)
        write = _Write(work, self.receipts, block_bytes, len(mark) > 0)
        self._blocks = []
        self.receipts = []
        self._needs_sync = False
        self._is_writing = True
        self._attempt(write)

    def _attempt(self, write: _Write) -> None:
        self.busy_since = self.loop.now
        self.loop.run_blocking(WORKER, write.work, partial(self._written, write))

    def _written(self, write: _Write, has_fitted: bool) -> None:
        if write.is_synced and has_fitted and self.busy_since is not None:
            self.syncs += 1
            self.sync_s += self.loop.now - self.busy_since
        self.busy_since = None
        self.is_full = not has_fitted
        if has_fitted:
            self._is_writing = False
            self.unwritten_bytes -= write.block_bytes
            for receipt in write.receipts:
                receipt.release(True)
        else:
            self.loop.call_later(RETRY_S, partial(self._attempt, write))
        self.schedule()


@final
class _Write:
    def __init__(self, work: Callable[[], bool], receipts: list[Receipt], block_bytes: int, is_synced: bool) -> None:
        self.work = work
        self.is_synced = is_synced
        self.receipts = receipts
        self.block_bytes = block_bytes


@final
class _Callback(Receipt):
    def __init__(self, callback: Callable[[], object]) -> None:
        super().__init__()
        self._callback = callback

    def finished(self) -> None:
        self._callback()


def _write(disk: Disk, name: str, offset: int, data: bytes, mark: bytes) -> bool:
    try:
        if offset == 0:
            disk.create(name)
        disk.write(name, offset, data)
        if mark:
            disk.sync(name)
            # Lets a start tell later damage to this batch from a write that was cut short.
            disk.write(name, offset + len(data), mark)
    except DiskFullError:
        return False
    return True


def _remove(disk: Disk, names: list[str]) -> None:
    for name in names:
        disk.remove(name)
        # Oldest first, even across a crash: a journal's settlements must not go before the messages do.
        disk.sync_folder()


def _nothing() -> None:
    pass
