"""Virtual hosts, users, permissions and limits."""

from __future__ import annotations

from typing import Any

from qcluster.admin.fields import Fields
from qcluster.broker.broker import Broker
from qcluster.broker.parameters import USER_LIMITS, limits_place
from qcluster.broker.queue_options import CLASSIC, QUORUM, STREAM
from qcluster.topology import passwords
from qcluster.topology.entities import Parameter, Permission, TopicPermission, User, VirtualHost
from qcluster.topology.topology import Topology

_NO_TYPE = "undefined"


def read_vhost(fields: Fields, current: VirtualHost | None) -> VirtualHost:
    """What is left out stays as it is. A definitions file has the details under `metadata`."""
    current = current or VirtualHost(fields.name("name"))
    details = fields.with_values(**{key: value for key, value in fields.mapping("metadata", {}).items() if value})
    kinds = ("", _NO_TYPE, CLASSIC, QUORUM, STREAM)
    kind = details.choice("default_queue_type", kinds, current.default_queue_type).replace(_NO_TYPE, "")
    description = details.text("description", current.description)
    return VirtualHost(current.name, description, details.tags("tags", current.tags), kind)


def show_vhost(vhost: VirtualHost) -> dict[str, Any]:
    details = {
        "description": vhost.description,
        "tags": list(vhost.tags),
        "default_queue_type": vhost.default_queue_type or CLASSIC,
    }
    return {"name": vhost.name, **details, "metadata": details}


async def read_user(broker: Broker, fields: Fields) -> User:
    """Without `password` or `password_hash`, a user keeps the password that it has."""
    name = fields.name("name")
    if fields.has("password") and fields.has("password_hash"):
        raise fields.refuse("password", 'and "password_hash" cannot both be given')
    secret: tuple[str, str] | None = None
    if fields.has("password"):
        password = fields.text("password")
        secret = await broker.logins.hash(password) if password else ("", passwords.SHA256)
    elif fields.has("password_hash"):
        secret = fields.text("password_hash"), fields.text("hashing_algorithm", passwords.SHA256)
        try:
            passwords.check_hash(*secret)
        except ValueError as error:
            raise fields.blame(str(error)) from None
    if current := broker.topology.get(User, name):
        return User(
            name, *secret or (current.password_hash, current.hashing_algorithm), fields.tags("tags", current.tags)
        )
    if secret is None:
        raise fields.refuse("password", 'is missing; a user without one has "password_hash": ""')
    return User(name, *secret, fields.tags("tags"))


def show_user(topology: Topology, user: User) -> dict[str, Any]:
    limits = topology.get(Parameter, *limits_place(USER_LIMITS, user.name))
    return {
        "name": user.name,
        "tags": list(user.tags),
        # Some tools expect the field. Sent back as null, it leaves the password alone.
        "password_hash": None,
        "has_password": bool(user.password_hash),
        "hashing_algorithm": user.hashing_algorithm,
        "limits": limits.parsed if limits else {},
    }


def read_permission(fields: Fields) -> Permission:
    patterns = [fields.pattern(right) for right in ("configure", "write", "read")]
    return Permission(fields.name("vhost"), fields.name("user"), *patterns)


def show_permission(permission: Permission) -> dict[str, Any]:
    return {name: getattr(permission, name) for name in ("user", "vhost", "configure", "write", "read")}


def read_topic_permission(fields: Fields) -> TopicPermission:
    patterns = [fields.pattern(right) for right in ("write", "read")]
    return TopicPermission(fields.name("vhost"), fields.name("user"), fields.short_text("exchange"), *patterns)


def show_topic_permission(permission: TopicPermission) -> dict[str, Any]:
    return {name: getattr(permission, name) for name in ("user", "vhost", "exchange", "write", "read")}
