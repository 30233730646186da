"""Every queue that this member knows, shared or private, with its engine and its consumers everywhere."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from itertools import islice

import attrs

from qcluster.broker.policy_keys import with_policy
from qcluster.broker.queue_options import configure, priority_levels, queue_type
from qcluster.loop.loop import Loop
from qcluster.queues.queue import Queue
from qcluster.replication.group import Group
from qcluster.storage.store import MessageStore
from qcluster.topology.entities import Key, Policy, QueueSpec, private_key
from qcluster.topology.policies import NO_POLICY, AppliedPolicy
from qcluster.topology.state import creation_stamp
from qcluster.topology.topology import Topology, Update
from qcluster.wire.tables import Table

# After a change of policy, so many queues are looked at in one turn, or fewer if there are many patterns to try.
QUEUES_PER_TURN = 500
SEARCHES_PER_TURN = 5000


@attrs.frozen
class Registration:
    """A consumer on some member."""

    member: str
    # Rises with time, so that every member sees the same consumer as the oldest.
    id: int
    is_exclusive: bool
    rank: int


@attrs.define(eq=False)
class QueueRecord:
    spec: QueueSpec
    engine: Queue
    # The member whose client declared it exclusive. Empty for a shared queue.
    owner: str = ""
    # The other member that is its home, if that is in reach.
    home: str = ""
    # Its own, with what its policies add.
    arguments: Table = attrs.Factory(dict)
    policy: AppliedPolicy = NO_POLICY
    # By member and id.
    consumers: dict[tuple[str, int], Registration] = attrs.Factory(dict)
    used_at: float = 0.0
    # Of a quorum queue or stream.
    group: Group | None = None

    @property
    def is_stream(self) -> bool:
        return self.group is not None and self.group.charter.is_stream

    @property
    def id(self) -> str:
        return self.engine.id

    @property
    def key(self) -> Key:
        """What bindings to it lead to."""
        return private_key(self.id) if self.owner else self.spec.key

    @property
    def is_deleted(self) -> bool:
        return self.engine.is_closed


class Catalog:
    def __init__(self, loop: Loop, topology: Topology, store: MessageStore) -> None:
        # Under each of their creation ids.
        self.engines: dict[str, Queue] = {}
        # By virtual host.
        self.counts: Counter[str] = Counter()
        self.on_add: list[Callable[[QueueRecord], None]] = []
        self.on_remove: list[Callable[[QueueRecord], None]] = []
        # After a queue is added, and after its definition changes.
        self.on_configure: list[Callable[[QueueRecord], None]] = []
        self._loop = loop
        self._topology = topology
        self._store = store
        self._by_id: dict[str, QueueRecord] = {}
        self._by_key: dict[Key, QueueRecord] = {}
        # Several only after a merge, until the clash is settled.
        self._private_by_name: dict[Key, list[QueueRecord]] = {}
        self._to_review: dict[QueueRecord, None] = {}
        self._will_review = False
        topology.watchers.append(self._follow_topology)

    def all(self) -> list[QueueRecord]:
        return list(self._by_key.values())

    def with_id(self, queue_id: str) -> QueueRecord | None:
        return self._by_id.get(queue_id)

    def with_key(self, key: Key) -> QueueRecord | None:
        if key in self._by_key:
            return self._by_key[key]
        private = self._private_by_name.get(key)
        return private[0] if private else None

    def named(self, vhost: str, name: str) -> QueueRecord | None:
        return self.with_key((QueueSpec.KIND, vhost, name))

    def shared(self, vhost: str, name: str) -> QueueRecord | None:
        return self._by_key.get((QueueSpec.KIND, vhost, name))

    def namesakes(self, spec: QueueSpec) -> list[QueueRecord]:
        shared = self._by_key.get(spec.key)
        return [*([shared] if shared else []), *self._private_by_name.get(spec.key, ())]

    def add(self, spec: QueueSpec, owner: str = "") -> QueueRecord:
        levels = priority_levels(spec.table)
        engine = Queue(self._loop, self._store, spec.creations, spec.durable, levels, bool(spec.group))
        record = QueueRecord(spec, engine, owner, used_at=self._loop.now)
        self._by_key[record.key] = record
        self.counts[spec.vhost] += 1
        if owner:
            self._private_by_name.setdefault(spec.key, []).append(record)
        self._adopt(record, spec)
        for watcher in self.on_add:
            watcher(record)
        return record

    def remove(self, record: QueueRecord) -> None:
        del self._by_key[record.key]
        self.counts -= Counter([record.spec.vhost])
        self._drop_ids(record)
        if record.owner:
            self._private_by_name[record.spec.key].remove(record)
            if not self._private_by_name[record.spec.key]:
                del self._private_by_name[record.spec.key]
        record.engine.close()
        for watcher in self.on_remove:
            watcher(record)

    def _drop_ids(self, record: QueueRecord) -> None:
        for creation in record.spec.creations:
            del self._by_id[creation], self.engines[creation]

    def _adopt(self, record: QueueRecord, spec: QueueSpec) -> None:
        record.spec = spec
        engine = record.engine
        engine.id = spec.creations[0]
        for creation in spec.creations:
            self._by_id[creation], self.engines[creation] = record, engine
        if engine.is_durable != spec.durable:
            engine.is_durable = spec.durable
            engine.holder.backlog.set_durable(spec.durable)
        self._configure(record)

    def _configure(self, record: QueueRecord) -> None:
        spec, own = record.spec, record.spec.table
        record.policy = self._topology.policies.for_queue(spec.vhost, spec.name, queue_type(own))
        record.arguments = with_policy(own, record.policy)
        configure(record.engine, record.arguments, bool(record.owner))
        for watcher in self.on_configure:
            watcher(record)

    def _review_policies(self) -> None:
        count = min(QUEUES_PER_TURN, 1 + SEARCHES_PER_TURN // (1 + self._topology.count(Policy)))
        for record in list(islice(self._to_review, count)):
            del self._to_review[record]
            spec = record.spec
            policy = self._topology.policies.for_queue(spec.vhost, spec.name, queue_type(record.arguments))
            if policy != record.policy and not record.is_deleted:
                # A new x-expires counts from now.
                record.used_at = self._loop.now
                self._configure(record)
        if self._to_review and not self._will_review:
            self._will_review = True
            self._loop.call_later(0, self._review_more)

    def _review_more(self) -> None:
        self._will_review = False
        self._review_policies()

    def _redefine(self, record: QueueRecord, spec: QueueSpec) -> None:
        if queue_type(record.arguments) == queue_type(spec.table):
            self._drop_ids(record)
            self._adopt(record, spec)
            return
        # Another type has won the name in a merge. Consumers are cancelled, and a classic queue's messages move.
        leftovers = [record.engine.holder.give_up_backlog()] if record.group is None else record.engine.leftovers
        record.engine.leftovers = []
        self.remove(record)
        self.add(spec).engine.leftovers += leftovers

    def _follow_topology(self, updates: list[Update]) -> None:
        for old, new in updates:
            if old == new:
                continue
            record = self._by_key[old.key] if isinstance(old, QueueSpec) else None
            spec = new if isinstance(new, QueueSpec) else None
            if record and spec and not set(spec.creations).isdisjoint(record.spec.creations):
                self._redefine(record, spec)
                continue
            # With no creation in common, it is a later queue of the same name, and inherits nothing.
            if record:
                self.remove(record)
            if spec:
                self.add(spec)
        if vhosts := {each.vhost for old, new in updates if old != new and isinstance(each := new or old, Policy)}:
            self._to_review |= {record: None for record in self._by_key.values() if record.spec.vhost in vhosts}
            self._review_policies()
        # Stored messages without a queue are dropped only on evidence that it was deleted.
        for creation in self._store.unclaimed():
            if self._topology.state.has_seen(creation_stamp(creation)):
                self._store.discard(creation)
