"""What a new leader puts right in a merged topology before it orders anything."""

from __future__ import annotations

import logging

from qcluster.cluster.view import View
from qcluster.topology.defaults import STANDARD_EXCHANGES
from qcluster.topology.entities import Binding, Entity, Exchange, Key, QueueSpec, RosterEntry
from qcluster.topology.state import Edit, State, winner

log = logging.getLogger(__name__)


def reconcile(merged: State, view: View) -> Edit:
    edit = Edit()
    for key, versions in merged.entries.items():
        entity = winner(versions)
        if isinstance(entity, Binding) and not _has_both_ends(merged, entity):
            edit.removes.append(key)
        elif len(versions) > 1:
            edit.puts.append(entity)
            if len({_definition(version) for version in versions.values()}) > 1:
                log.warning("%s was declared differently on two sides; keeping %r", entity, entity)
    if len(view.members) > 1:
        for member in view.members:
            entry = RosterEntry(member.name, member.identity, member.address.host, member.address.port)
            if merged.get(entry.key) != entry:
                edit.puts.append(entry)
    return edit


def _has_both_ends(state: State, binding: Binding) -> bool:
    return _exists(state, binding.source_key) and _exists(state, binding.destination_key)


def _exists(state: State, key: Key) -> bool:
    return key in state.entries or (key[0] == Exchange.KIND and key[2] in STANDARD_EXCHANGES)


def _definition(entity: Entity) -> object:
    return (entity.durable, entity.auto_delete, entity.arguments) if isinstance(entity, QueueSpec) else entity
