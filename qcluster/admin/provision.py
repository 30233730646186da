"""What a member sets up at start, before it calls itself ready: the first administrator, and a definitions file."""

from __future__ import annotations

import logging
from typing import Any

import attrs

from qcluster.admin.fields import InvalidInput
from qcluster.admin.importing import import_definitions
from qcluster.broker.broker import Broker
from qcluster.loop.pending import spawn
from qcluster.topology.defaults import GUEST
from qcluster.topology.entities import Permission, User, VirtualHost
from qcluster.topology.state import DEFAULT_STAMP
from qcluster.wire.errors import AmqpError

log = logging.getLogger(__name__)


@attrs.frozen(kw_only=True)
class Provisions:
    # A name and a password.
    administrator: tuple[str, str] | None = attrs.field(default=None, repr=False)
    # Whether to set that user whatever the cluster holds, for an operator who is locked out.
    resets_administrator: bool = False
    # Where they are from, and what they say.
    definitions: tuple[str, dict[str, Any]] | None = attrs.field(default=None, repr=False)


def provision(broker: Broker, provisions: Provisions) -> None:
    if provisions != Provisions():
        broker.is_provisioning = True
        spawn(_provision(broker, provisions))


async def _provision(broker: Broker, provisions: Provisions) -> None:
    await broker.cluster.readiness.ready()
    if provisions.administrator and provisions.resets_administrator:
        name, password = provisions.administrator
        await broker.administration.put(User(name, *await broker.logins.hash(password), ("administrator",)))
        log.warning("reset the password and tags of %r; start without reset-admin from now on", name)
    elif provisions.administrator:
        await _replace_guest(broker, *provisions.administrator)
    if provisions.definitions:
        source, document = provisions.definitions
        try:
            for warning in await import_definitions(broker, document):
                log.warning("%s: %s", source, warning)
        except (InvalidInput, AmqpError) as error:
            broker.failure.resolve(f"{source}: {error}")
            return
        log.info("imported %s", source)
    broker.is_provisioning = False


async def _replace_guest(broker: Broker, name: str, password: str) -> None:
    """Only while guest is as a new cluster has it, so that a later change of the password outlasts a restart."""
    topology, guest = broker.topology, (User.KIND, GUEST)
    secret = await broker.logins.hash(password) if DEFAULT_STAMP in topology.state.entries.get(guest, {}) else None
    if secret is None or any(user.name not in (GUEST, name) for user in topology.all(User)):
        return
    permissions = [Permission(vhost.name, name, ".*", ".*", ".*") for vhost in topology.all(VirtualHost)]
    await broker.administration.put(User(name, *secret, ("administrator",)), *permissions)
    if name != GUEST:
        await broker.administration.remove(guest)
    log.info("%r is the first administrator", name)
