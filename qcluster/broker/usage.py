"""Counts connections and channels against the limits of virtual hosts and users.

Members tell each other only the counts that have a limit, and do not wait, so connections that open on several
members within one link's delay can pass it.
"""

from __future__ import annotations

from qcluster.broker.parameters import USER_LIMITS, VHOST_LIMITS, limit_of
from qcluster.broker.refusals import check_room
from qcluster.cluster.cluster import Cluster
from qcluster.cluster.lane import Lane
from qcluster.topology.entities import Parameter
from qcluster.topology.topology import Update
from qcluster.wire.cluster_methods import Headcount
from qcluster.wire.errors import AmqpError, Reply

# A component, a virtual host or user, and the limit's name.
Subject = tuple[str, str, str]


class Usage:
    def __init__(self, cluster: Cluster) -> None:
        self.connections = 0
        self._max_connections = cluster.config.max_connections
        self._topology = cluster.topology
        self._traffic = cluster.traffic
        self._own: dict[Subject, int] = {}
        self._told: dict[Subject, None] = {}
        self._others: dict[str, dict[Subject, int]] = {}
        self._traffic.on(Headcount, self._on_headcount)
        self._traffic.on_open.append(self._replay)
        self._traffic.on_close.append(self._forget)
        self._topology.watchers.append(self._follow_topology)

    def connect(self, user: str, vhost: str) -> None:
        check_room(self.connections, self._max_connections, "connections", "this member", Reply.NOT_ALLOWED)
        of_vhost, of_user = _connections(user, vhost)
        self._check(of_vhost, f"access to vhost '{vhost}' refused for user '{user}': connection limit")
        self._check(of_user, f"connection refused for user '{user}': user connection limit")
        self.connections += 1
        self._add(of_vhost, 1)
        self._add(of_user, 1)

    def disconnect(self, user: str, vhost: str) -> None:
        self.connections -= 1
        for subject in _connections(user, vhost):
            self._add(subject, -1)

    def open_channel(self, user: str) -> None:
        self._check((USER_LIMITS, user, "max-channels"), f"channel refused for user '{user}': user channel limit")
        self._add((USER_LIMITS, user, "max-channels"), 1)

    def close_channels(self, user: str, count: int) -> None:
        self._add((USER_LIMITS, user, "max-channels"), -count)

    def _check(self, subject: Subject, refusal: str) -> None:
        limit = limit_of(self._topology, *subject)
        if limit is not None and sum(each.get(subject, 0) for each in (self._own, *self._others.values())) >= limit:
            raise AmqpError(Reply.NOT_ALLOWED, f"{refusal} ({limit}) is reached")

    def _add(self, subject: Subject, change: int) -> None:
        count = self._own.pop(subject, 0) + change
        if count:
            self._own[subject] = count
        if subject in self._told or limit_of(self._topology, *subject) is not None:
            self._traffic.broadcast(Headcount(*subject, count))
            self._told[subject] = None
            if not count:
                del self._told[subject]

    def _on_headcount(self, lane: Lane, headcount: Headcount) -> None:
        counts = self._others.setdefault(lane.name, {})
        subject = (headcount.component, headcount.subject, headcount.limit)
        counts[subject] = headcount.count
        if not headcount.count:
            del counts[subject]

    def _replay(self, lane: Lane) -> None:
        for subject in self._told:
            lane.send(Headcount(*subject, self._own[subject]))

    def _forget(self, lane: Lane) -> None:
        self._others.pop(lane.name, None)

    def _follow_topology(self, updates: list[Update]) -> None:
        if any(isinstance(new, Parameter) and new.component in (USER_LIMITS, VHOST_LIMITS) for _, new in updates):
            for subject in list(self._own):
                self._add(subject, 0)


def _connections(user: str, vhost: str) -> tuple[Subject, Subject]:
    return (VHOST_LIMITS, vhost, "max-connections"), (USER_LIMITS, user, "max-connections")
