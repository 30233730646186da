"""Queues, exchanges and bindings, as the methods that declare them."""

from __future__ import annotations

import base64
from decimal import Decimal
from math import isfinite
from typing import Any

from qcluster.admin.fields import Fields
from qcluster.topology.entities import Binding, Exchange, QueueSpec
from qcluster.topology.policies import AppliedPolicy
from qcluster.wire.methods import ExchangeBind, ExchangeDeclare, QueueBind, QueueDeclare
from qcluster.wire.tables import decode_table
from qcluster.wire.timestamp import Timestamp


def read_queue(fields: Fields) -> QueueDeclare:
    arguments = fields.table("arguments")
    # RabbitMQ exports this for a queue of a virtual host that has no default type.
    if arguments.get("x-queue-type") == "undefined":
        del arguments["x-queue-type"]
    if fields.text("type", "classic") != "classic":
        arguments.setdefault("x-queue-type", fields.text("type"))
    flags = {"durable": fields.boolean("durable", False), "auto_delete": fields.boolean("auto_delete", False)}
    return QueueDeclare(_resource_name(fields), arguments=arguments, **flags)


def show_queue(spec: QueueSpec) -> dict[str, Any]:
    shown = _show_common(spec)
    return shown | {"type": shown["arguments"].get("x-queue-type", "classic")}


def read_exchange(fields: Fields) -> ExchangeDeclare:
    return ExchangeDeclare(
        _resource_name(fields),
        fields.short_text("type"),
        durable=fields.boolean("durable", False),
        auto_delete=fields.boolean("auto_delete", False),
        internal=fields.boolean("internal", False),
        arguments=fields.table("arguments"),
    )


def show_exchange(exchange: Exchange) -> dict[str, Any]:
    return _show_common(exchange) | {"type": exchange.type, "internal": exchange.internal}


def read_binding(fields: Fields) -> QueueBind | ExchangeBind:
    kind = QueueBind if fields.choice("destination_type", ("queue", "exchange")) == "queue" else ExchangeBind
    ends = fields.short_text("destination"), fields.short_text("source")
    return kind(*ends, fields.short_text("routing_key", ""), arguments=fields.table("arguments"))


def show_binding(binding: Binding) -> dict[str, Any]:
    return {
        "source": binding.source,
        "vhost": binding.vhost,
        "destination": binding.destination,
        "destination_type": "exchange" if binding.to_exchange else "queue",
        "routing_key": binding.routing_key,
        "arguments": jsonable(decode_table(binding.arguments)),
    }


def show_policy_of(policy: AppliedPolicy) -> dict[str, Any]:
    return {
        "policy": policy.name or None,
        "operator_policy": policy.operator_name or None,
        "effective_policy_definition": policy.definition,
    }


def jsonable(value: object) -> Any:
    """A value of an AMQP table, as near as JSON comes."""
    match value:
        case dict():
            return {key: jsonable(item) for key, item in value.items()}
        case list():
            return [jsonable(item) for item in value]
        case bytes():
            return base64.b64encode(value).decode()
        case Decimal():
            return float(value)
        case Timestamp():
            return int(value)
        case float() if not isfinite(value):
            return str(value)
    return value


def _resource_name(fields: Fields) -> str:
    name = fields.name("name")
    if "\n" in name or "\r" in name:
        raise fields.refuse("name", "must not have a line break, which AMQP clients' names lose")
    return name


def _show_common(entity: QueueSpec | Exchange) -> dict[str, Any]:
    return {
        "name": entity.name,
        "vhost": entity.vhost,
        "durable": entity.durable,
        "auto_delete": entity.auto_delete,
        "arguments": jsonable(entity.table),
    }
