"""Sends a whole topology over a link, in frames of a bounded size."""

from __future__ import annotations

import itertools

from qcluster.cluster.mesh import Mesh
from qcluster.topology.state import State, Vector
from qcluster.wire.cluster_methods import Entries
from qcluster.wire.tables import Table, decode_value, encode_value

ROWS_PER_FRAME = 500


class Transfer:
    def __init__(self, mesh: Mesh) -> None:
        self._mesh = mesh
        self._arriving: dict[str, list[Table]] = {}
        mesh.on(Entries, self._on_entries)

    def send(self, names: list[str], state: State) -> None:
        rows = state.rows()
        while names and (part := list(itertools.islice(rows, ROWS_PER_FRAME))):
            entries = Entries(encode_value(part))
            for name in names:
                self._mesh.send(name, entries)

    def take(self, sender: str, vector: Vector) -> State:
        """The state whose entries have just arrived."""
        return State.from_rows(self._arriving.pop(sender, []), vector)

    def discard(self, sender: str) -> None:
        self._arriving.pop(sender, None)

    def _on_entries(self, sender: str, method: Entries) -> None:
        self._arriving.setdefault(sender, []).extend(decode_value(method.entries))
