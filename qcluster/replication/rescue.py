"""Replaces a group that can never elect a leader again, because half its voters or more are damaged or lost for good.

The cluster's leader does this, and only once every member of the roster has said what it has. So no replica that
is further on can be overlooked.
"""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING

from qcluster.cluster.cluster import Cluster
from qcluster.cluster.lane import Lane
from qcluster.cluster.traffic import Respond
from qcluster.loop.pending import spawn
from qcluster.wire.cluster_methods import Inspect, Inspected, Refound
from qcluster.wire.errors import AmqpError

if TYPE_CHECKING:
    from qcluster.replication.group import Group

log = logging.getLogger(__name__)

PATIENCE_S = 1.0


class Rescue:
    def __init__(self, cluster: Cluster, groups: dict[str, Group]) -> None:
        self._cluster = cluster
        self._groups = groups
        # Groups without a leader, and when to look at each next.
        self._due: dict[str, float] = {}
        self._running: set[str] = set()
        cluster.on_tick.append(self._tick)
        cluster.traffic.on_ask(Inspect, self._on_inspect)

    def watch(self, group: Group) -> None:
        if group.access.leader:
            self._due.pop(group.id, None)
        else:
            self._due.setdefault(group.id, self._cluster.loop.now + PATIENCE_S)

    def forget(self, group: Group) -> None:
        self._due.pop(group.id, None)

    def _tick(self) -> None:
        if not self._due or not self._cluster.sequencer.is_ordering or not self._has_everyone():
            return
        now = self._cluster.loop.now
        for group_id, due in list(self._due.items()):
            if group_id in self._due and due <= now and group_id not in self._running:
                self._due[group_id] = now + PATIENCE_S
                self._running.add(group_id)
                spawn(self._examine(self._groups[group_id]))

    def _has_everyone(self) -> bool:
        cluster = self._cluster
        return not cluster.absent() and len(cluster.traffic.lanes) + 1 == len(cluster.view.members)

    async def _examine(self, group: Group) -> None:
        cluster = self._cluster
        view = cluster.view
        asked = {lane: lane.ask(Inspect(group.id)) for lane in cluster.traffic.lanes.values()}
        answers = {cluster.config.name: _inspect(group)} | {lane.name: await answer for lane, answer in asked.items()}
        found = {name: answer for name, answer in answers.items() if isinstance(answer, Inspected)}
        is_whole = cluster.view == view and self._has_everyone() and all(lane.is_open for lane in asked)
        try:
            if is_whole and not group.access.leader and (heir := _heir(found)) is not None:
                if heir:
                    log.warning(
                        "%s has lost half its replicas or more; rebuilding it from %s", group.charter.subject, heir
                    )
                else:
                    log.error("%s has lost all its replicas; it starts again empty", group.charter.subject)
                await cluster.requests.submit(
                    "", Refound(group.queue.id, group.id, heir, found[heir].replica if heir else "")
                )
        except AmqpError:
            pass  # It is looked at again.
        finally:
            self._running.discard(group.id)

    def _on_inspect(self, lane: Lane, inspect: Inspect, respond: Respond) -> None:
        group = self._groups.get(inspect.group)
        respond(_inspect(group) if group else None)


def _inspect(group: Group) -> Inspected | None:
    if group.log is None:
        return None
    voters = group.raft.lineup.voters if group.raft else {}
    return Inspected(group.log.replica, group.log.last_index, group.log.last_term, voters, group.raft is None)


def _heir(found: dict[str, Inspected]) -> str | None:
    """The member to rebuild from, nothing if there is none, or None if the group can still elect a leader."""
    sound = {name: each for name, each in found.items() if not each.damaged}
    for name, each in sound.items():
        position = (each.last_term, each.last_index)
        supporters = [
            voter
            for voter, replica in each.voters.items()
            if voter in sound and sound[voter].replica == replica
            if (sound[voter].last_term, sound[voter].last_index) <= position
        ]
        if name in supporters and 2 * len(supporters) > len(each.voters):
            return None
    # A sound voter has everything that was committed, if any replica does. A learner may have next to nothing.
    voters = {name: each for name, each in sound.items() if each.voters.get(name) == each.replica}
    return max(found, key=lambda name: (name in voters, found[name].last_term, found[name].last_index), default="")
