"""What a new leader puts right in a merged topology before it orders anything."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable

from qcluster.broker.administration import user_of
from qcluster.broker.homes import rehome, wants_home
from qcluster.cluster.view import View
from qcluster.topology import roster
from qcluster.topology.defaults import STANDARD_EXCHANGES
from qcluster.topology.entities import (
    Binding,
    Birth,
    Entity,
    Exchange,
    Home,
    Key,
    Permission,
    Policy,
    QueueSpec,
    RosterEntry,
    Sweep,
    User,
    VirtualHost,
    birth_key,
    vhost_of,
)
from qcluster.topology.policies import Policies
from qcluster.topology.state import Edit, State, winner

log = logging.getLogger(__name__)

Entities = dict[Key, Entity]


def reconcile(merged: State, view: View, served: list[State], on_conflict: Callable[[], None] = lambda: None) -> Edit:
    """`served` are the copies of the members that have served clients since they started."""
    # Bindings are most of a large topology, and are looked at only if something may have happened to them.
    before = {key: winner(versions) for key, versions in merged.entries.items() if key[0] != Binding.KIND}
    after = dict(before)
    _undo_sweeps(after, merged, served)
    has_swept = _sweep(after, served)
    _drop_unborn(after, merged)
    _drop_orphans(after)
    if after.keys() != before.keys() or not any(state.vector == merged.vector for state in served):
        bindings = {key: winner(versions) for key, versions in merged.entries.items() if key[0] == Binding.KIND}
        before |= bindings
        after |= bindings
        _drop_dangling_bindings(after)
    _enrol(after, view)
    _assign_homes(after, view)
    edit = Edit([Sweep()] if has_swept else [], [key for key in before if key not in after])
    for key, entity in after.items():
        versions, old = merged.entries.get(key, {}), before.get(key)
        if (len(versions) > 1 and not isinstance(entity, Birth)) or (entity is not old and entity != old):
            edit.puts.append(entity)
        if len(versions) > 1 and isinstance(entity, QueueSpec | Exchange) and _differ(versions.values()):
            on_conflict()
            log.warning("%s was declared differently on two sides of a partition; keeping %s", entity, _show(entity))
    return edit


def _is_transient(entity: Entity | None) -> bool:
    return isinstance(entity, QueueSpec | Exchange) and not entity.durable


def _sweep(entities: Entities, served: list[State]) -> bool:
    """What is not durable lasts only as long as some member that knows it keeps running."""
    stale = [
        key
        for key, entity in entities.items()
        if _is_transient(entity) and not any(key in state.entries for state in served)
    ]
    for key in stale:
        del entities[key]
    return bool(stale)


def _undo_sweeps(entities: Entities, merged: State, served: list[State]) -> None:
    """A member that restarted alone took the whole cluster for stopped. One that kept running shows it was not."""
    sweeps = merged.entries.get(Sweep().key, {})
    for state in served:
        if all(state.has_seen(stamp) for stamp in sweeps):
            continue
        missing = {key: winner(versions) for key, versions in state.entries.items() if key not in merged.entries}
        missing = {key: entity for key, entity in missing.items() if key not in entities}
        revived = {key: entity for key, entity in missing.items() if _is_transient(entity)}
        entities |= revived
        for key, entity in missing.items():
            if isinstance(entity, Binding) and (entity.source_key in revived or entity.destination_key in revived):
                entities[key] = entity


def _drop_unborn(entities: Entities, merged: State) -> None:
    """An edit of a user or permission does not outlive its delete, nor pass to a later one of the same name."""

    def is_born(subject: Key, birth_id: str) -> bool:
        return Birth(subject, birth_id) in merged.entries.get(birth_key(subject), {}).values()

    def lives(entity: Entity) -> bool:
        if isinstance(entity, Permission) and not is_born((User.KIND, entity.user), entity.grantee):
            return False
        return isinstance(entity, User | Permission) and is_born(entity.key, entity.born)

    for key in [key for key in entities if key[0] in (User.KIND, Permission.KIND)]:
        if living := {stamp: entity for stamp, entity in merged.entries[key].items() if lives(entity)}:
            entities[key] = living[max(living)]
        else:
            del entities[key]


def _drop_orphans(entities: Entities) -> None:
    """A queue that has outlived the delete of its virtual host brings that back. Nothing else does."""
    for vhost in {entity.vhost for entity in entities.values() if isinstance(entity, QueueSpec)}:
        entities.setdefault(VirtualHost(vhost).key, VirtualHost(vhost))
    for key, entity in list(entities.items()):
        vhost, user = vhost_of(entity), user_of(entity)
        if (vhost and (VirtualHost.KIND, vhost) not in entities) or (user and (User.KIND, user) not in entities):
            del entities[key]
    for key, entity in list(entities.items()):
        if isinstance(entity, Birth) and entity.subject not in entities:
            del entities[key]


def _drop_dangling_bindings(entities: Entities) -> None:
    def exists(key: Key) -> bool:
        if key[0] == Exchange.KIND and key[2] in STANDARD_EXCHANGES:
            return (VirtualHost.KIND, key[1]) in entities
        return key in entities

    for key, entity in list(entities.items()):
        if isinstance(entity, Binding) and not (exists(entity.source_key) and exists(entity.destination_key)):
            del entities[key]


def _roster(entities: Entities) -> list[RosterEntry]:
    return [entity for entity in entities.values() if isinstance(entity, RosterEntry)]


def _enrol(entities: Entities, view: View) -> None:
    known = _roster(entities)
    # A member that has only ever been alone stores nothing, and so can still be taken into a cluster.
    if known or len(view.members) > 1:
        listed = [
            RosterEntry(each.name, each.identity, each.incarnation, each.address.host, each.address.port)
            for each in view.members
        ]
        entities |= {entry.key: entry for entry in roster.enrol(known, listed)}


def _assign_homes(entities: Entities, view: View) -> None:
    current = {key: entities.pop(key) for key in list(entities) if key[0] == Home.KIND}
    policies = Policies(entity for entity in entities.values() if isinstance(entity, Policy))
    homes = []
    for spec in entities.values():
        if isinstance(spec, QueueSpec) and wants_home(spec, policies):
            homeless = Home(spec.vhost, spec.name, "")
            home = current.get(homeless.key)
            homes.append(home if isinstance(home, Home) else homeless)
    entities |= {home.key: home for home in (*homes, *rehome(homes, _roster(entities), view.names))}


def _differ(entities: Iterable[Entity]) -> bool:
    return len({_definition(entity) for entity in entities}) > 1


def _definition(entity: Entity) -> object:
    return (entity.durable, entity.auto_delete, entity.arguments) if isinstance(entity, QueueSpec) else entity


def _show(entity: QueueSpec | Exchange) -> str:
    kind = f"type={entity.type} " if isinstance(entity, Exchange) else ""
    return f"{kind}durable={entity.durable} auto_delete={entity.auto_delete} arguments={entity.table}"
