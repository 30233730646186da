"""The replicated topology: an observed-remove map under a version vector.

Every put carries a *stamp*, (leadership, sequence number). The vector says which stamps this copy
has seen. So an entry that one copy has and the other lacks is new if the other's vector does not
cover its stamp, and deleted if it does. No tombstones are needed, and merging is commutative,
associative and idempotent. Concurrent puts of one key survive side by side; `winner` picks among them.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import attrs

from qcluster.topology.entities import Entity, Key, QueueSpec, from_table, key_from_list, to_table
from qcluster.wire.shapes import field
from qcluster.wire.tables import Table

Stamp = tuple[str, int]
Vector = dict[str, int]
Versions = dict[Stamp, Entity]

# Every vector covers this stamp, so a fresh member does not bring back a default that was deleted.
DEFAULT_STAMP: Stamp = ("", 0)


@attrs.define
class Edit:
    puts: list[Entity] = attrs.Factory(list)
    removes: list[Key] = attrs.Factory(list)

    def __bool__(self) -> bool:
        return bool(self.puts or self.removes)

    def to_table(self) -> Table:
        return {"puts": [to_table(entity) for entity in self.puts], "removes": [list(key) for key in self.removes]}

    @classmethod
    def from_table(cls, table: Table) -> Edit:
        puts = [from_table(item) for item in field(table, "puts", list)]
        return cls(puts, [key_from_list(key) for key in field(table, "removes", list)])


@attrs.define
class State:
    # A `Versions` is replaced, never changed, so copies of a state can share them.
    entries: dict[Key, Versions] = attrs.Factory(dict)
    vector: Vector = attrs.Factory(dict)

    def copy(self) -> State:
        return State(dict(self.entries), dict(self.vector))

    def has_seen(self, stamp: Stamp) -> bool:
        return self.vector.get(stamp[0], 0) >= stamp[1]

    def covers(self, vector: Vector) -> bool:
        return all(self.has_seen(stamp) for stamp in vector.items())

    def get(self, key: Key) -> Entity | None:
        versions = self.entries.get(key)
        return winner(versions) if versions else None

    def apply(self, stamp: Stamp, edit: Edit) -> list[Key]:
        """Apply the next change of a leadership. Returns the keys that it touched."""
        for key in edit.removes:
            self.entries.pop(key, None)
        for entity in edit.puts:
            self.entries[entity.key] = {stamp: entity}
        self.vector[stamp[0]] = stamp[1]
        return [*edit.removes, *(entity.key for entity in edit.puts)]

    def merge(self, other: State) -> list[Key]:
        """Take in another copy. Returns the keys that changed."""
        return self.take_in(self.news_in(other), other.vector)

    def news_in(self, other: State) -> dict[Key, Versions]:
        """What a merge would change. An entry that would go has no versions."""
        news = {}
        for key in self.entries | other.entries:
            mine, theirs = self.entries.get(key, {}), other.entries.get(key, {})
            if mine.keys() == theirs.keys():
                continue
            kept = {stamp: entity for stamp, entity in mine.items() if stamp in theirs or not other.has_seen(stamp)}
            kept |= {stamp: entity for stamp, entity in theirs.items() if not self.has_seen(stamp)}
            if kept.keys() != mine.keys():
                news[key] = kept
        return news

    def take_in(self, news: dict[Key, Versions], vector: Vector) -> list[Key]:
        for key, versions in news.items():
            if versions:
                self.entries[key] = versions
            else:
                del self.entries[key]
        for leadership, sequence in vector.items():
            self.vector[leadership] = max(sequence, self.vector.get(leadership, 0))
        return list(news)

    def rows(self) -> Iterator[Table]:
        for versions in self.entries.values():
            yield from rows_of(versions)

    def add_rows(self, rows: Iterable[Table]) -> None:
        """For a state that is being read, and has no copies yet."""
        for row in rows:
            entity = from_table(field(row, "entity", dict))
            self.entries.setdefault(entity.key, {})[field(row, "leadership", str), field(row, "sequence", int)] = entity

    @classmethod
    def from_rows(cls, rows: Iterable[Table], vector: Vector) -> State:
        state = cls({}, dict(vector))
        state.add_rows(rows)
        return state


def creation_id(stamp: Stamp) -> str:
    """A shared queue's id is the stamp of its declare, so a vector can tell a deleted queue from an unknown one."""
    return f"{stamp[0]}.{stamp[1]}"


def creation_stamp(creation: str) -> Stamp:
    leadership, _, sequence = creation.partition(".")
    return leadership, int(sequence)


def rows_of(versions: Versions) -> list[Table]:
    return [
        {"leadership": leadership, "sequence": sequence, "entity": to_table(entity)}
        for (leadership, sequence), entity in versions.items()
    ]


def winner(versions: Versions) -> Entity:
    """The same choice on every member. A queue keeps every version's messages, and durability if any has it."""
    chosen = versions[max(versions)]
    if len(versions) == 1 or not isinstance(chosen, QueueSpec):
        return chosen
    specs = [spec for _, spec in sorted(versions.items()) if isinstance(spec, QueueSpec)]
    safest = max(reversed(specs), key=_safety)
    return attrs.evolve(safest, creations=tuple(sorted({creation for spec in specs for creation in spec.creations})))


def _safety(spec: QueueSpec) -> tuple[bool, int, bool, bool]:
    return bool(spec.group), spec.seniority, spec.durable, not spec.auto_delete
