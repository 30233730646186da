"""Writes the definitions of a cluster, or of one virtual host, in RabbitMQ's format."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from qcluster import __version__
from qcluster.admin import accounts, resources, tuning
from qcluster.broker.parameters import GLOBAL
from qcluster.topology.entities import (
    Binding,
    Entity,
    Exchange,
    Parameter,
    Permission,
    Policy,
    QueueSpec,
    TopicPermission,
    User,
    VirtualHost,
    vhost_of,
)
from qcluster.topology.topology import Topology

# RabbitMQ keeps operator policies as parameters of this component.
OPERATOR_POLICY = "operator_policy"
VHOST_SECTIONS = ("parameters", "policies", "queues", "exchanges", "bindings")
SECTIONS = ("users", "vhosts", "permissions", "topic_permissions", "global_parameters", *VHOST_SECTIONS)
HEAD = {"product_name": "qcluster", "product_version": __version__}

Row = dict[str, Any]


def export(topology: Topology, vhost: str | None) -> Iterator[tuple[str, Row]]:
    """Each row with its section, as things were at the call. It has password hashes, and passwords of parameters."""
    kinds = (VirtualHost, User, Permission, TopicPermission, Parameter, Policy, Exchange, QueueSpec, Binding)
    entities = [entity for kind in kinds for entity in topology.all(kind)]
    internal = {each.key for each in topology.all(Exchange) if "x-internal-purpose" in each.table}
    return _rows(topology, [each for each in entities if vhost in (None, vhost_of(each))], internal, vhost)


def _rows(
    topology: Topology, entities: list[Entity], internal: set[Any], vhost: str | None
) -> Iterator[tuple[str, Row]]:
    for entity in entities:
        if _is_machinery(entity, internal) or (found := _row(topology, entity)) is None:
            continue
        section, row = found
        if vhost is None:
            yield section, row
        elif section in VHOST_SECTIONS:
            yield section, {key: value for key, value in row.items() if key != "vhost"}


def _is_machinery(entity: Entity, internal: set[Any]) -> bool:
    """What another broker's federation link has made for itself."""
    if isinstance(entity, Binding):
        return entity.source_key in internal or entity.destination_key in internal
    return entity.key in internal


def _row(topology: Topology, entity: Entity) -> tuple[str, Row] | None:
    match entity:
        case VirtualHost():
            return "vhosts", accounts.show_vhost(entity)
        case User():
            row = accounts.show_user(topology, entity) | {"password_hash": entity.password_hash}
            del row["has_password"]
            return "users", row
        case Permission():
            return "permissions", accounts.show_permission(entity)
        case TopicPermission():
            return "topic_permissions", accounts.show_topic_permission(entity)
        case Parameter() if entity.vhost or entity.component == GLOBAL:
            return "parameters" if entity.vhost else "global_parameters", tuning.show_parameter(entity, True)
        case Policy(is_operator=True):
            value = tuning.show_policy(entity)
            place = {"vhost": value.pop("vhost"), "component": OPERATOR_POLICY, "name": value.pop("name")}
            return "parameters", place | {"value": value}
        case Policy():
            return "policies", tuning.show_policy(entity)
        case Exchange():
            return "exchanges", resources.show_exchange(entity)
        case QueueSpec():
            return "queues", resources.show_queue(entity)
        case Binding():
            return "bindings", resources.show_binding(entity)
    return None
