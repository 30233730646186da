"""Changes to virtual hosts, users, permissions, policies and parameters, and what each takes with it."""

from __future__ import annotations

import attrs

from qcluster.broker import refusals
from qcluster.broker.catalog import Catalog
from qcluster.broker.homes import rehome, wants_home
from qcluster.broker.parameters import GLOBAL, USER_LIMITS
from qcluster.broker.policy_keys import may_give_home
from qcluster.broker.replicated import ReplicatedQueues
from qcluster.cluster.cluster import Cluster
from qcluster.topology.entities import (
    KINDS,
    Birth,
    Entity,
    Home,
    Key,
    Parameter,
    Permission,
    Policy,
    QueueSpec,
    RosterEntry,
    TopicPermission,
    User,
    VirtualHost,
    birth_key,
    vhost_of,
)
from qcluster.topology.patterns import finds
from qcluster.topology.policies import Policies
from qcluster.topology.state import Edit
from qcluster.wire.cluster_methods import Administer
from qcluster.wire.errors import AmqpError, Reply


def user_of(entity: Entity) -> str:
    """The user that it goes with, if any."""
    if isinstance(entity, Permission | TopicPermission):
        return entity.user
    return entity.name if isinstance(entity, Parameter) and entity.component == USER_LIMITS else ""


class Administration:
    def __init__(self, cluster: Cluster, catalog: Catalog, replicated: ReplicatedQueues) -> None:
        self._cluster = cluster
        self._topology = cluster.topology
        self._catalog = catalog
        self._replicated = replicated

    @property
    def cluster_name(self) -> str:
        """It is the same on every member. A cluster's id starts as its founder's does, so growing keeps the name."""
        named = self._topology.get(Parameter, GLOBAL, "", "cluster_name")
        unique = self._cluster.view.cluster_id or self._cluster.config.identity
        return str(named.parsed) if named else f"qcluster-{unique[:8]}"

    async def put(self, *entities: Entity) -> None:
        """All of them or none. They must be valid in themselves."""
        await self._submit(Edit(list(entities)))

    async def remove(self, *keys: Key) -> None:
        await self._submit(Edit(removes=list(keys)))

    def decide(self, wanted: Edit, creation: str) -> Edit:
        """The leader's part."""
        edit = Edit(removes=self._with_dependants(wanted.removes))
        coming = {entity.key for entity in wanted.puts}
        for entity in wanted.puts:
            self._check_owners(entity, coming)
            current = self._topology.state.get(entity.key)
            if isinstance(entity, User | Permission):
                entity = attrs.evolve(entity, born=current.born if isinstance(current, User | Permission) else creation)
                if current is None:
                    edit.puts.append(Birth(entity.key, creation))
            if isinstance(entity, Permission):
                user = self._topology.get(User, entity.user)
                entity = attrs.evolve(entity, grantee=user.born if user else creation)
            if entity != current:
                edit.puts.append(entity)
        self._check_an_administrator_stays(edit)
        self._follow_policies(edit)
        return edit

    async def _submit(self, edit: Edit) -> None:
        # Whatever the setting: a revocation must have reached every member when it is answered.
        await self._cluster.requests.submit("", Administer(edit.to_table()), propagation="all")

    def _check_owners(self, entity: Entity, coming: set[Key]) -> None:
        vhost, user = vhost_of(entity), user_of(entity)
        if vhost and (VirtualHost.KIND, vhost) not in coming and self._topology.get(VirtualHost, vhost) is None:
            raise refusals.no_vhost(vhost)
        if user and (User.KIND, user) not in coming and self._topology.get(User, user) is None:
            raise refusals.no_user(user)

    def _check_an_administrator_stays(self, edit: Edit) -> None:
        puts = [entity for entity in edit.puts if isinstance(entity, User)]
        touched = {*(user.key for user in puts), *(key for key in edit.removes if key[0] == User.KIND)}
        if not touched:
            return
        staying = [*puts, *(user for user in self._topology.all(User) if user.key not in touched)]
        if not any("administrator" in user.tags for user in staying):
            raise AmqpError(Reply.PRECONDITION_FAILED, "this would leave no user with the administrator tag")

    def _with_dependants(self, keys: list[Key]) -> list[Key]:
        entries = self._topology.state.entries
        vhosts = {key[1] for key in keys if key[0] == VirtualHost.KIND}
        users = {key[1] for key in keys if key[0] == User.KIND}
        removed = dict.fromkeys(keys)
        for kind in KINDS.values() if vhosts else (Permission, TopicPermission, Parameter) if users else ():
            for entity in self._topology.all(kind):
                if vhost_of(entity) in vhosts or user_of(entity) in users:
                    if isinstance(entity, QueueSpec) and entity.group:
                        self._replicated.check_majority(entity, "delete")
                    removed[entity.key] = None
        return [each for key in removed for each in (key, birth_key(key)) if each in entries]

    def _follow_policies(self, edit: Edit) -> None:
        """A policy can give a queue a rule that needs a home, or take the last such rule away."""
        removed = set(edit.removes)
        puts = [entity for entity in edit.puts if isinstance(entity, Policy)]
        touched = {policy.key for policy in puts} | {key for key in removed if key[0] == Policy.KIND}
        if not touched:
            return
        before = self._topology.all(Policy)
        # This is all one turn, so only the queues that could gain or lose a home are worked out.
        vhosts = {each.vhost for each in (*before, *puts) if may_give_home(each)}
        patterns: dict[str, set[str]] = {}
        for each in (*before, *puts):
            if each.key in touched and each.vhost in vhosts:
                patterns.setdefault(each.vhost, set()).add(each.pattern)
        if not patterns:
            return
        policies = Policies([*(each for each in before if each.key not in removed), *puts])
        homeless = []
        for record in self._catalog.all():
            spec = record.spec
            is_affected = any(finds(pattern, spec.name) for pattern in patterns.get(spec.vhost, ()))
            if not is_affected or record.owner or spec.group or spec.key in removed:
                continue
            home, needs_one = self._topology.get(Home, spec.vhost, spec.name), wants_home(spec, policies)
            if needs_one and home is None:
                homeless.append(Home(spec.vhost, spec.name, ""))
            elif home is not None and not needs_one:
                edit.removes.append(home.key)
        homes = [*self._topology.all(Home), *homeless]
        edit.puts += rehome(homes, self._topology.all(RosterEntry), self._cluster.view.names)
