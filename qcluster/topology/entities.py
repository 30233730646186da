"""The things that the topology holds. All are immutable and travel as AMQP tables."""

from __future__ import annotations

import hashlib
import json
from typing import Any, ClassVar

import attrs

from qcluster.wire.errors import AmqpError, Reply
from qcluster.wire.shapes import expect, field
from qcluster.wire.tables import Table, canonical_table, decode_table

Key = tuple[Any, ...]
NO_ARGUMENTS = canonical_table({})


@attrs.frozen
class Entity:
    KIND: ClassVar[str]

    @property
    def key(self) -> Key:
        """Two entities with one key are versions of the same thing."""
        raise NotImplementedError


@attrs.frozen
class VirtualHost(Entity):
    KIND = "vhost"
    name: str
    description: str = ""
    tags: tuple[str, ...] = ()
    # For queues that are declared without x-queue-type. Empty means classic.
    default_queue_type: str = ""

    @property
    def key(self) -> Key:
        return (self.KIND, self.name)


@attrs.frozen
class User(Entity):
    KIND = "user"
    name: str
    password_hash: str = attrs.field(repr=False)
    hashing_algorithm: str
    tags: tuple[str, ...]
    born: str = ""

    @property
    def key(self) -> Key:
        return (self.KIND, self.name)


@attrs.frozen
class Permission(Entity):
    KIND = "permission"
    vhost: str
    user: str
    configure: str
    write: str
    read: str
    born: str = ""
    # The user's `born`, so that in a merge it does not pass to a later user of that name.
    grantee: str = ""

    @property
    def key(self) -> Key:
        return (self.KIND, self.vhost, self.user)


@attrs.frozen
class TopicPermission(Entity):
    """It only narrows what a user may do, so in a merge an edit may outlive a delete."""

    KIND = "topic-permission"
    vhost: str
    user: str
    exchange: str
    write: str
    read: str

    @property
    def key(self) -> Key:
        return (self.KIND, self.vhost, self.user, self.exchange)


@attrs.frozen
class Birth(Entity):
    """A user or permission lives as long as the birth that its `born` names. No edit renews this stamp."""

    KIND = "birth"
    subject: tuple[str, ...]
    id: str

    @property
    def key(self) -> Key:
        return birth_key(self.subject)


@attrs.frozen
class Policy(Entity):
    KIND = "policy"
    vhost: str
    name: str
    pattern: str
    # JSON
    definition: str
    apply_to: str = "all"
    priority: int = 0
    is_operator: bool = False

    @property
    def key(self) -> Key:
        return (self.KIND, self.vhost, self.name, self.is_operator)


@attrs.frozen
class Parameter(Entity):
    KIND = "parameter"
    component: str
    # Empty for one that belongs to the whole cluster.
    vhost: str
    name: str
    # JSON, which may hold passwords.
    value: str = attrs.field(repr=False)

    @property
    def key(self) -> Key:
        return (self.KIND, self.component, self.vhost, self.name)

    @property
    def parsed(self) -> Any:
        return json.loads(self.value)


@attrs.frozen
class RosterEntry(Entity):
    KIND = "member"
    name: str
    identity: str
    incarnation: str
    host: str
    port: int
    # See `roster`.
    status: str = ""

    @property
    def key(self) -> Key:
        return (self.KIND, self.name)


@attrs.frozen
class Exchange(Entity):
    KIND = "exchange"
    vhost: str
    name: str
    type: str
    durable: bool = True
    auto_delete: bool = False
    internal: bool = False
    # Arguments are kept as canonical bytes, so that they hash and compare by value.
    arguments: bytes = NO_ARGUMENTS

    @property
    def key(self) -> Key:
        return (self.KIND, self.vhost, self.name)

    @property
    def table(self) -> Table:
        return decode_table(self.arguments)

    def __str__(self) -> str:
        return describe("exchange", self.vhost, self.name)


@attrs.frozen
class QueueSpec(Entity):
    KIND = "queue"
    vhost: str
    name: str
    # One id for each declare that made it: concurrent declares unite theirs. Sorted.
    creations: tuple[str, ...]
    durable: bool = False
    auto_delete: bool = False
    arguments: bytes = NO_ARGUMENTS
    # A quorum queue or stream has a group, whose id is the stamp of the change that founded it.
    group: str = ""
    # The id of the first group, which a later one only replaces.
    lineage: str = ""
    # Of two lineages that meet in a merge, the higher keeps the name.
    seniority: int = 0
    # Its first replicas, each as id@member. The group's own log has the later ones.
    founders: tuple[str, ...] = ()
    # Groups take turns at the members by this.
    rank: int = 0

    @property
    def key(self) -> Key:
        return (self.KIND, self.vhost, self.name)

    @property
    def table(self) -> Table:
        return decode_table(self.arguments)

    def __str__(self) -> str:
        return describe("queue", self.vhost, self.name)


@attrs.frozen(cache_hash=True)
class Binding(Entity):
    KIND = "binding"
    vhost: str
    source: str
    destination: str
    routing_key: str
    arguments: bytes = NO_ARGUMENTS
    to_exchange: bool = False
    # The id of the destination if it is a private queue. Such a binding is its owner's state.
    private_id: str = ""

    @property
    def key(self) -> Key:
        return (
            self.KIND,
            self.vhost,
            self.source,
            self.destination,
            self.routing_key,
            self.arguments,
            self.to_exchange,
        )

    @property
    def source_key(self) -> Key:
        return (Exchange.KIND, self.vhost, self.source)

    @property
    def destination_key(self) -> Key:
        if self.private_id:
            return private_key(self.private_id)
        return (Exchange.KIND if self.to_exchange else QueueSpec.KIND, self.vhost, self.destination)


@attrs.frozen
class Home(Entity):
    """The member that holds a homed queue's messages. Apart from the queue, so that moving it is no use of it."""

    KIND = "home"
    vhost: str
    queue: str
    member: str

    @property
    def key(self) -> Key:
        return (self.KIND, self.vhost, self.queue)


@attrs.frozen
class LinkHome(Entity):
    """A federation link, and the member that runs it."""

    KIND = "link-home"
    vhost: str
    # "exchange" or "queue", and the name of the one that is federated.
    type: str
    name: str
    upstream: str
    # The exchange or queue that it takes from there.
    source: str
    # JSON, which may hold passwords. It is kept here so that it outlasts the parameters that it came from.
    settings: str = attrs.field(repr=False)
    member: str = ""
    # No policy asks for it any more, and it has yet to remove what it made upstream.
    is_retired: bool = False

    @property
    def key(self) -> Key:
        return (self.KIND, self.vhost, self.type, self.name, self.upstream, self.source)

    @property
    def id(self) -> str:
        return hashlib.sha256(to_json(self.key).encode()).hexdigest()[:16]

    def __str__(self) -> str:
        return f"the link of {describe(self.type, self.vhost, self.name)} from upstream '{self.upstream}'"


@attrs.frozen
class Sweep(Entity):
    """Its stamp is that of the last removal of what was not durable, after a start of the whole cluster."""

    KIND = "sweep"

    @property
    def key(self) -> Key:
        return (self.KIND,)


_ACCESS = (VirtualHost, User, Permission, TopicPermission, Birth)
KINDS: dict[str, type[Entity]] = {
    kind.KIND: kind
    for kind in (*_ACCESS, Policy, Parameter, RosterEntry, Exchange, QueueSpec, Binding, Home, LinkHome, Sweep)
}


def birth_key(subject: Key) -> Key:
    return (Birth.KIND, *subject)


def vhost_of(entity: Entity) -> str:
    """The virtual host that it goes with, if any."""
    return str(getattr(entity, "vhost", ""))


def to_json(value: object) -> str:
    """Equal values give equal text."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"))


def private_key(queue_id: str) -> Key:
    return ("private", queue_id)


def describe(kind: str, vhost: str, name: str) -> str:
    return f"{kind} '{name}' in vhost '{vhost}'"


def to_table(entity: Entity) -> Table:
    fields = attrs.asdict(entity, recurse=False)
    return {"kind": entity.KIND} | {
        name: list(value) if isinstance(value, tuple) else value for name, value in fields.items()
    }


def from_table(table: Table) -> Entity:
    kind = field(table, "kind", str)
    fields = {name: tuple(value) if isinstance(value, list) else value for name, value in table.items()}
    del fields["kind"]
    try:
        entity = KINDS[kind](**fields)
        hash(entity)
    except (KeyError, TypeError) as error:
        raise AmqpError(Reply.SYNTAX_ERROR, f"cannot read an entity of kind {kind!r}: {error}") from None
    return entity


def key_from_list(parts: object) -> Key:
    key = tuple(expect(parts, list, "a key"))
    if not key or any(isinstance(part, list | dict) for part in key) or key[0] not in KINDS:
        raise AmqpError(Reply.SYNTAX_ERROR, "a key names no kind of entity")
    return key
