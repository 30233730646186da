"""Policies and parameters."""

from __future__ import annotations

import json
from typing import Any

from qcluster.admin.fields import Fields
from qcluster.broker.parameters import CLUSTER_COMPONENTS, COMPONENTS
from qcluster.broker.policy_keys import check_definition
from qcluster.topology.entities import Parameter, Policy, to_json
from qcluster.topology.policies import APPLY_TO


def read_policy(fields: Fields, is_operator: bool) -> Policy:
    definition = fields.mapping("definition")
    try:
        check_definition(definition, is_operator)
    except ValueError as error:
        raise fields.refuse("definition", f"is not valid: {error}") from None
    return Policy(
        fields.name("vhost"),
        fields.name("name"),
        fields.pattern("pattern"),
        to_json(definition),
        fields.choice("apply-to", APPLY_TO, "queues" if is_operator else "all"),
        fields.integer("priority", 0),
        is_operator,
    )


def show_policy(policy: Policy) -> dict[str, Any]:
    return {
        "vhost": policy.vhost,
        "name": policy.name,
        "pattern": policy.pattern,
        "apply-to": policy.apply_to,
        "definition": json.loads(policy.definition),
        "priority": policy.priority,
    }


def read_parameter(fields: Fields) -> Parameter:
    return parameter_of(fields, fields.choice("component", COMPONENTS), fields.name("vhost"), fields.name("name"))


def parameter_of(fields: Fields, component: str, vhost: str, name: str, field: str = "value") -> Parameter:
    value = fields.any(field)
    try:
        (COMPONENTS if vhost else CLUSTER_COMPONENTS)[component].check(name, value)
    except ValueError as error:
        raise fields.refuse(field, f"is not valid for {component}: {error}") from None
    return Parameter(component, vhost, name, to_json(value))


def show_parameter(parameter: Parameter, with_secrets: bool = False) -> dict[str, Any]:
    value = parameter.parsed
    if not parameter.vhost:
        return {"name": parameter.name, "value": value}
    if not with_secrets:
        value = COMPONENTS[parameter.component].without_secrets(value)
    return {"vhost": parameter.vhost, "component": parameter.component, "name": parameter.name, "value": value}
