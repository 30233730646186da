"""Sends a whole topology over links, one frame a turn, so that messages keep flowing meanwhile."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator

import attrs

from qcluster.cluster.mesh import Mesh
from qcluster.topology.state import State, Vector
from qcluster.wire.cluster_methods import Entries
from qcluster.wire.shapes import expect, expect_values
from qcluster.wire.tables import Table, decode_value, encode_value


@attrs.define(eq=False)
class _Sending:
    rows: Iterator[Table]
    finish: Callable[[str], object]
    is_first: bool = True


class Transfer:
    def __init__(self, mesh: Mesh) -> None:
        self._mesh = mesh
        self._sending: dict[str, _Sending] = {}
        self._arriving: dict[str, State] = {}
        mesh.on(Entries, self._on_entries)

    def send(self, names: list[str], state: State | None, finish: Callable[[str], object]) -> None:
        """Send the state as it is now, if any, and then call `finish` with each name. It replaces earlier sends."""
        if state is None:
            for name in names:
                self._sending.pop(name, None)
                finish(name)
        elif names:
            sending = _Sending(state.copy().rows(), finish)
            self._sending |= dict.fromkeys(names, sending)
            self._send_more(sending)

    def take(self, sender: str, vector: Vector) -> State:
        """The state whose entries have just arrived."""
        return State(self._arriving.pop(sender, State()).entries, expect_values(vector, int, "a sequence number"))

    def discard(self, name: str) -> None:
        self._sending.pop(name, None)
        self._arriving.pop(name, None)

    def stop_sending(self) -> None:
        self._sending.clear()

    def _send_more(self, sending: _Sending) -> None:
        names = [name for name, each in self._sending.items() if each is sending]
        if not names:
            return
        size = self._mesh.config.entries_per_turn
        part = list(itertools.islice(sending.rows, size))
        entries = Entries(encode_value(part), sending.is_first)
        sending.is_first = False
        for name in names:
            self._mesh.send(name, entries)
        if len(part) == size:
            self._mesh.loop.call_later(0, lambda: self._send_more(sending))
        else:
            self.send(names, None, sending.finish)

    def _on_entries(self, sender: str, method: Entries) -> None:
        if method.is_first or sender not in self._arriving:
            self._arriving[sender] = State()
        self._arriving[sender].add_rows(expect(decode_value(method.entries), list, "entries"))
