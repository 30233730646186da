"""Who is asking, and what the user's tags allow. They mean what they mean in RabbitMQ."""

from __future__ import annotations

import attrs

from qcluster.topology.entities import Permission
from qcluster.topology.topology import Topology


@attrs.frozen
class Caller:
    # None where the route asks for no login.
    user: str | None
    tags: tuple[str, ...]
    _topology: Topology

    @property
    def name(self) -> str:
        assert self.user, "this route asks for no login"
        return self.user

    @property
    def is_administrator(self) -> bool:
        return "administrator" in self.tags

    @property
    def is_monitor(self) -> bool:
        """Sees every virtual host, member and connection, but neither messages nor users."""
        return self.is_administrator or "monitoring" in self.tags

    @property
    def is_policymaker(self) -> bool:
        return self.is_administrator or "policymaker" in self.tags

    @property
    def is_manager(self) -> bool:
        return self.is_monitor or self.is_policymaker or "management" in self.tags

    def may_enter(self, vhost: str) -> bool:
        return self._topology.get(Permission, vhost, self.user) is not None

    def sees(self, vhost: str) -> bool:
        return self.is_monitor or self.may_enter(vhost)

    def governs(self, vhost: str) -> bool:
        """Whether it may set the policies there, and read the parameters."""
        return self.is_administrator or (self.is_policymaker and self.may_enter(vhost))


NOBODY = Caller(None, (), Topology())
