"""What one replica of a quorum queue or stream keeps: its term and vote, its log, and a shelf of messages.

Entries go to the journal. At each checkpoint the messages of applied entries move to segments, and a snapshot
stands for the rest of them. So the log is never longer than two journals, and is all in memory.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from qcluster.storage.blocks import DAMAGED, ENTRY, REPLACES_LOG, SNAPSHOT, VOTE, Block
from qcluster.storage.shelf import Shelf


class Entry(NamedTuple):
    term: int
    kind: int
    data: bytes


class Snapshot(NamedTuple):
    last_index: int
    term: int
    data: bytes


def replica_owner(lineage: str, replica: str) -> bytes:
    return f"{lineage} {replica}".encode()


def is_replica_owner(owner: bytes) -> bool:
    return b" " in owner


class ReplicaLog:
    def __init__(self, shelf: Shelf) -> None:
        self.shelf = shelf
        self.lineage, self.replica = shelf.owner.decode().split(" ")
        self.term = 0
        self.vote = ""
        # Something that it had synced is unreadable, so its word is worth nothing.
        self.is_damaged = False
        self.snapshot = Snapshot(0, 0, b"")
        # The entries that follow this one.
        self.base_index = 0
        self.base_term = 0
        self.entries: list[Entry] = []
        self.synced_index = 0
        # Gives a snapshot of what is applied. Without it, the last one is kept.
        self.capture: Callable[[], Snapshot] | None = None
        self.on_synced: Callable[[], object] = lambda: None
        self._journal = shelf.journal
        self._rewrites = 0
        self._after_install: Callable[[], object] | None = None
        self._is_install_captured = False

    @property
    def last_index(self) -> int:
        return self.base_index + len(self.entries)

    @property
    def last_term(self) -> int:
        return self.entries[-1].term if self.entries else self.base_term

    @property
    def is_installing(self) -> bool:
        return self._after_install is not None

    def entry(self, index: int) -> Entry:
        return self.entries[index - self.base_index - 1]

    def term_at(self, index: int) -> int:
        return self.base_term if index == self.base_index else self.entry(index).term

    def begin(self, snapshot: Snapshot) -> None:
        """Record that a new replica exists."""
        self.snapshot = snapshot
        self._journal.add(self._snapshot_block(), True)

    def set_vote(self, term: int, vote: str) -> None:
        self.term, self.vote = term, vote
        self._journal.add(self._vote_block(), True)

    def set_damaged(self, is_damaged: bool) -> None:
        self.is_damaged = is_damaged
        self._journal.add(self._vote_block(), True)

    def when_synced(self, callback: Callable[[], object]) -> None:
        self._journal.when_synced(callback)

    def append(self, index: int, entries: list[Entry]) -> None:
        """Put entries from `index` on, in place of any that are there."""
        is_replacing = index <= self.last_index
        if is_replacing:
            del self.entries[index - self.base_index - 1 :]
            self.synced_index = min(self.synced_index, index - 1)
            self._rewrites += 1
        for entry in entries:
            self.entries.append(entry)
            block = self._entry_block(self.last_index)
            if is_replacing and self.last_index == index:
                block.flags = REPLACES_LOG
            self._journal.add(block, True)
        last_index, rewrites = self.last_index, self._rewrites
        self._journal.when_synced(lambda: self._synced(last_index, rewrites))

    def trim(self, index: int) -> None:
        """Forget applied entries."""
        if index > self.base_index:
            self.base_term = self.term_at(index)
            del self.entries[: index - self.base_index]
            self.base_index = index

    def install(self, snapshot: Snapshot, done: Callable[[], object]) -> None:
        """Replace the log. That takes a checkpoint, and nothing may be appended before `done`."""
        self.snapshot = snapshot
        self.base_index, self.base_term, self.entries = snapshot.last_index, snapshot.term, []
        self._rewrites += 1
        self._after_install, self._is_install_captured = done, False
        self._journal.wants_checkpoint = True
        self._journal.schedule()

    def freeze(self) -> None:
        """Take a last snapshot, which every later checkpoint keeps."""
        if self.capture is not None and not self.is_installing:
            self.snapshot = self.capture()
        self.capture = None

    # The steps of a checkpoint.

    def restate(self) -> Block:
        """Start the new journal. Returns the snapshot, which counts once the shelf's messages are in segments."""
        if self.capture is not None and not self.is_installing:
            # A replica that lags by more than a journal gets a copy instead.
            self.trim(self.snapshot.last_index)
            self.snapshot = self.capture()
        self._is_install_captured = self.is_installing
        self._journal.add(self._vote_block(), True)
        for index in range(self.snapshot.last_index + 1, self.last_index + 1):
            self._journal.add(self._entry_block(index), True)
        return self._snapshot_block()

    def checkpointed(self) -> None:
        done = self._after_install
        if done is not None and self._is_install_captured:
            self._after_install = None
            self.synced_index = self.base_index
            done()

    def _synced(self, index: int, rewrites: int) -> None:
        if rewrites == self._rewrites and index > self.synced_index:
            self.synced_index = index
            self.on_synced()

    def _entry_block(self, index: int) -> Block:
        entry = self.entry(index)
        block = Block(ENTRY, self.shelf.owner, entry.kind, entry.data)
        block.first, block.end = index, entry.term
        return block

    def _vote_block(self) -> Block:
        block = Block(VOTE, self.shelf.owner, 0, self.vote.encode())
        block.end = self.term
        block.flags = DAMAGED if self.is_damaged else 0
        return block

    def _snapshot_block(self) -> Block:
        block = Block(SNAPSHOT, self.shelf.owner, 0, self.snapshot.data)
        block.first, block.end = self.snapshot.last_index, self.snapshot.term
        block.flags = REPLACES_LOG if self.is_installing else 0
        return block


class LogReplay:
    """Rebuilds a log from its blocks, in the order of the journals."""

    def __init__(self, shelf: Shelf) -> None:
        self.log = ReplicaLog(shelf)
        self._entries: dict[int, Entry] = {}

    def add(self, block: Block) -> None:
        log = self.log
        if block.kind == VOTE:
            log.term, log.vote = block.end, block.payload.decode(errors="replace")
            log.is_damaged = block.flags & DAMAGED != 0
        elif block.kind == SNAPSHOT:
            log.snapshot = Snapshot(block.first, block.end, block.payload)
            if block.flags & REPLACES_LOG:
                self._entries.clear()
        else:
            # The entry that it replaced may have gone with an older journal, while later ones are in this.
            if block.flags & REPLACES_LOG:
                self._entries = {index: entry for index, entry in self._entries.items() if index < block.first}
            self._entries[block.first] = Entry(block.end, block.level, block.payload)

    def finish(self, is_damaged: bool) -> ReplicaLog:
        log = self.log
        log.base_index, log.base_term = log.snapshot.last_index, log.snapshot.term
        later = sorted(index for index in self._entries if index > log.base_index)
        log.entries = [self._entries[index] for index in later]
        log.synced_index = log.last_index
        log.is_damaged |= is_damaged or not log.snapshot.data or (bool(later) and later[-1] != log.last_index)
        return log
