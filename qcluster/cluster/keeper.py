"""Keeps this member's copy of the topology on disk: every changed entry, in one transaction with the vector."""

from __future__ import annotations

from collections.abc import Callable

from qcluster.loop.loop import Batcher, Loop
from qcluster.storage.topology_file import TopologyFile
from qcluster.topology.defaults import initial_state
from qcluster.topology.entities import Binding, Entity, Exchange, Key, QueueSpec
from qcluster.topology.state import State, Versions, rows_of
from qcluster.topology.topology import Topology, Update
from qcluster.wire.tables import decode_table, decode_value, encode_table, encode_value

WORKER = "topology"


class Keeper(Batcher):
    def __init__(self, loop: Loop, topology: Topology, file: TopologyFile) -> None:
        super().__init__(loop)
        self.cluster_id = ""
        self.epoch = 0
        self.busy_since: float | None = None
        self._topology = topology
        self._file = file
        self._unsaved: dict[Key, None] = {}
        self._is_dirty = False
        # Callbacks that wait for the write that is running, and for the one after it. None if nothing durable is.
        self._after_this: list[Callable[[], object]] | None = None
        self._after_next: list[Callable[[], object]] | None = None

    def load(self) -> None:
        """Blocks, so it is for start-up."""
        entries, summary = self._file.load()
        if summary is None:
            state = initial_state()
            self._unsaved = dict.fromkeys(state.entries)
        else:
            table = decode_table(summary)
            self.cluster_id, self.epoch = table["cluster_id"], table["epoch"]
            state = State.from_rows((row for entry in entries for row in decode_value(entry)), table["vector"])
        self._topology.load(state)
        self._topology.watchers.append(self._note)

    def when_safe(self, callback: Callable[[], object]) -> None:
        """Call back once every durable change so far is on disk. The others do not hold anything up."""
        waiting = self._after_next if self._after_next is not None else self._after_this
        if waiting is None:
            callback()
        else:
            waiting.append(callback)

    def flush(self) -> None:
        if self.busy_since is not None or not self._is_dirty or not self._topology.is_whole:
            return
        state = self._topology.state
        entries = {key: state.entries.get(key) for key in self._unsaved}
        summary = encode_table({"cluster_id": self.cluster_id, "epoch": self.epoch, "vector": state.vector})
        self._unsaved, self._is_dirty = {}, False
        self._after_this, self._after_next = self._after_next, None
        self.busy_since = self.loop.now
        self.loop.run_blocking(WORKER, lambda: self._file.save(_encode(entries), summary), self._saved)

    def _note(self, updates: list[Update]) -> None:
        self._is_dirty = True
        for old, new in updates:
            entity = new or old
            assert entity is not None
            self._unsaved[entity.key] = None
            if self._after_next is None and self._is_durable(entity):
                self._after_next = []
        self.schedule()

    def _is_durable(self, entity: Entity | None) -> bool:
        if isinstance(entity, Binding):
            ends = (self._topology.state.get(key) for key in (entity.source_key, entity.destination_key))
            return all(self._is_durable(end) for end in ends)
        return entity.durable if isinstance(entity, QueueSpec | Exchange) else True

    def _saved(self, _: None) -> None:
        callbacks, self._after_this, self.busy_since = self._after_this or [], None, None
        for callback in callbacks:
            callback()
        self.schedule()


def _encode(entries: dict[Key, Versions | None]) -> dict[bytes, bytes | None]:
    """Runs off the loop, since a newcomer stores the whole topology at once. Versions are never changed."""
    return {
        encode_value(list(key)): encode_value(rows_of(versions)) if versions else None
        for key, versions in entries.items()
    }
