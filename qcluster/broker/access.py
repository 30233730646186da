"""What a user may do in a virtual host. The rules are RabbitMQ's."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Literal, Protocol

from qcluster.loop.loop import Batcher, Loop
from qcluster.topology.entities import Birth, Permission, TopicPermission, User, VirtualHost, birth_key, describe
from qcluster.topology.patterns import finds
from qcluster.topology.topology import Topology, Update
from qcluster.wire import methods
from qcluster.wire.errors import AmqpError, Reply
from qcluster.wire.method import Method

# The broker itself. No user can have this name.
SYSTEM = ""
DEFAULT_EXCHANGE_NAME = "amq.default"
_VARIABLE = re.compile(r"\{(username|vhost|client_id)\}")

Right = Literal["configure", "write", "read"]


class Rights:
    """Every check reads the topology as it is now."""

    def __init__(self, topology: Topology, user: str, vhost: str) -> None:
        self.user = user
        self.vhost = vhost
        # What stands for each {name} in a topic permission.
        self.variables = {"username": user, "vhost": vhost}
        self._topology = topology
        self._account = topology.get(User, user)

    def has_tag(self, tag: str) -> bool:
        account = self._topology.get(User, self.user)
        return self.user == SYSTEM or (account is not None and tag in account.tags)

    def may_enter(self) -> bool:
        return self.user == SYSTEM or self._topology.get(Permission, self.vhost, self.user) is not None

    def may(self, right: Right, name: str) -> bool:
        permission = self._topology.get(Permission, self.vhost, self.user)
        return self.user == SYSTEM or (permission is not None and _allows(getattr(permission, right), name))

    def check_vhost(self) -> None:
        if self._topology.get(VirtualHost, self.vhost) is None:
            raise AmqpError(Reply.NOT_ALLOWED, f"vhost {self.vhost} not found")
        if not self.may_enter():
            raise AmqpError(Reply.NOT_ALLOWED, f"access to vhost '{self.vhost}' refused for user '{self.user}'")

    def check_same_user(self) -> None:
        """A merge can bring a user's delete and a later user of that name in one step."""
        if self._account is not None:
            births = self._topology.state.entries.get(birth_key(self._account.key), {}).values()
            if Birth(self._account.key, self._account.born) not in births:
                raise AmqpError(Reply.NOT_ALLOWED, f"user '{self.user}' was deleted")

    def check_configure(self, kind: str, name: str) -> None:
        self._check("configure", kind, name)

    def check_write(self, kind: str, name: str) -> None:
        self._check("write", kind, name)

    def check_read(self, kind: str, name: str) -> None:
        self._check("read", kind, name)

    def check_topic(self, right: Right, exchange: str, routing_key: str) -> None:
        permission = self._topology.get(TopicPermission, self.vhost, self.user, exchange)
        if permission is None:
            return
        source = self._topology.router.exchange(self.vhost, exchange)
        pattern = _VARIABLE.sub(self._expand, getattr(permission, right))
        if source is not None and source.type == "topic" and not _allows(pattern, routing_key):
            raise self._refusal(right, f"topic '{routing_key}' in {source}")

    def check_change(self, method: Method) -> None:
        match method:
            case methods.ExchangeDeclare():
                self.check_configure("exchange", method.exchange)
                self._check_outlet("exchange", method.exchange, method.arguments.get("alternate-exchange"))
            case methods.QueueDeclare():
                self.check_configure("queue", method.queue)
                self._check_outlet("queue", method.queue, method.arguments.get("x-dead-letter-exchange"))
            case methods.ExchangeDelete():
                self.check_configure("exchange", method.exchange)
            case methods.QueueDelete():
                self.check_configure("queue", method.queue)
            case methods.QueueBind() | methods.QueueUnbind():
                self.check_write("queue", method.queue)
                self.check_read("exchange", method.exchange)
                self.check_topic("read", method.exchange, method.routing_key)
            case methods.ExchangeBind() | methods.ExchangeUnbind():
                self.check_write("exchange", method.destination)
                self.check_read("exchange", method.source)
                self.check_topic("read", method.source, method.routing_key)

    def _check_outlet(self, kind: str, name: str, exchange: object) -> None:
        if isinstance(exchange, str):
            self.check_read(kind, name)
            self.check_write("exchange", exchange)

    def _check(self, right: Right, kind: str, name: str) -> None:
        if kind == "exchange":
            name = name or DEFAULT_EXCHANGE_NAME
        if not self.may(right, name):
            raise self._refusal(right, describe(kind, self.vhost, name))

    def _expand(self, variable: re.Match[str]) -> str:
        # A group, so that a name can be neither a pattern nor part of a repeat count.
        return f"(?:{re.escape(self.variables[variable[1]])})" if variable[1] in self.variables else variable[0]

    def _refusal(self, right: Right, subject: str) -> AmqpError:
        return AmqpError(Reply.ACCESS_REFUSED, f"{right} access to {subject} refused for user '{self.user}'")


class RightsHolder(Protocol):
    user: str
    vhost: str

    def review_rights(self) -> None: ...


class Access(Batcher):
    """Hands out rights, and has open sessions review theirs after a change."""

    def __init__(self, loop: Loop, topology: Topology, sessions: Iterable[RightsHolder]) -> None:
        super().__init__(loop)
        self._topology = topology
        self._sessions = sessions
        self._changed_users: set[str] = set()
        self._deleted_vhosts: set[str] = set()
        topology.watchers.append(self._follow_topology)

    def rights(self, user: str, vhost: str) -> Rights:
        return Rights(self._topology, user, vhost)

    def flush(self) -> None:
        users, vhosts = self._changed_users, self._deleted_vhosts
        self._changed_users, self._deleted_vhosts = set(), set()
        for session in [each for each in self._sessions if each.user in users or each.vhost in vhosts]:
            session.review_rights()

    def _follow_topology(self, updates: list[Update]) -> None:
        # A user's permissions go with the user.
        for old, new in updates:
            if isinstance(old, Permission) and old != new:
                self._changed_users.add(old.user)
                self.schedule()
            elif isinstance(old, Birth) and old.subject[0] == User.KIND:
                self._changed_users.add(old.subject[1])
                self.schedule()
            elif isinstance(old, VirtualHost) and new is None:
                self._deleted_vhosts.add(old.name)
                self.schedule()


def _allows(pattern: str, name: str) -> bool:
    return finds(pattern or "^$", name)
