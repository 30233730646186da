"""This member's standing in its cluster: leaving for good, being joined again, and stepping out for a hung disk."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING

from qcluster.config import Address
from qcluster.loop.pending import Pending, after_batches, sleep, spawn
from qcluster.topology import roster
from qcluster.topology.entities import RosterEntry
from qcluster.topology.topology import Update
from qcluster.wire.cluster_methods import Enrol
from qcluster.wire.errors import AmqpError, Reply

if TYPE_CHECKING:
    from qcluster.broker.broker import Broker

log = logging.getLogger(__name__)

POLL_S = 0.02
# A leaving member waits this long for consumers elsewhere to settle its messages, then hands those over too.
SETTLE_GRACE_S = 5.0


class Standing:
    def __init__(self, broker: Broker) -> None:
        # Why clients are turned away, or nothing.
        self.refusal = ""
        self.is_leaving = False
        self.has_left = False
        self._broker = broker
        self._cluster = broker.cluster
        self._loop = broker.loop
        self._config = broker.config
        self._name = broker.config.name
        self._is_disk_hung = False
        self._slow_ticks = 0
        self._is_stopping = False
        self._cluster.on_invitation = self._invited
        broker.topology.watchers.append(self._follow_topology)
        self._cluster.on_tick.append(self._watch_disk)

    def start(self) -> None:
        if self._status() == roster.LEFT and not (self._config.rejoin_after_leave or self._config.join):
            self._stay_out()

    async def stop(self) -> None:
        self._is_stopping = True
        self._turn_clients_away("is shutting down")
        # What the clients gave back reaches its holders before the Leave does.
        await after_batches(self._loop)
        self._cluster.withdraw()

    async def leave(self, force: bool) -> None:
        """Hand every message to the others, then leave the roster."""
        if self.has_left:
            return
        self._check_in_service()
        self.is_leaving = True
        try:
            await self._enrol(self._name, roster.LEAVING, force)
            await self._hand_everything_over(force)
            await self._sign_off()
        except AmqpError:
            if not self._is_stopping:
                self.refusal = ""
            raise
        finally:
            self.is_leaving = False
        self._stay_out()

    async def forget(self, name: str, force: bool) -> None:
        self._check_in_service()
        await self._enrol(name, roster.FORGOTTEN, force)
        log.info("forgot %s", name)

    async def join(self, addresses: list[Address]) -> None:
        """Get into one list with the members at these addresses."""
        self._invited()
        mesh = self._cluster.mesh
        deadline = self._loop.now + self._config.join_timeout_s
        for address in addresses:
            # An earlier refusal says nothing about this attempt.
            mesh.ask(address, invite=True).is_refused = False
        while True:
            seeds = [mesh.ask(address, invite=True) for address in addresses]
            await sleep(self._loop, self._config.tick_s / 4)
            waiting = [seed for seed in seeds if not seed.is_self and not self._cluster.is_listed(seed.name or "")]
            if not waiting and self._broker.is_ready:
                return
            if any(seed.is_refused for seed in waiting) or self._loop.now > deadline:
                problems = [f"{seed.address}: {'not admitted' if seed.name else seed.problem}" for seed in waiting]
                raise AmqpError(Reply.PRECONDITION_FAILED, f"cannot join {'; '.join(problems) or 'in time'}")

    def _check_in_service(self) -> None:
        if self.is_leaving or not self._broker.is_ready:
            why = self.refusal or f"member '{self._name}' is {'leaving' if self.is_leaving else 'not synchronised'}"
            raise AmqpError(Reply.PRECONDITION_FAILED, why)

    def _enrol(self, name: str, status: str, force: bool) -> Pending[None]:
        return self._cluster.requests.submit("", Enrol(name, status, force), propagation="all")

    async def _hand_everything_over(self, force: bool) -> None:
        grace_ends = self._loop.now + SETTLE_GRACE_S
        while True:
            # Whatever the others sent before they knew of the leave is here once they have answered.
            await self._cluster.traffic.propagate("all")
            records = [record for record in self._broker.catalog.all() if not record.owner]
            holders = [record.engine.holder for record in records if record.group is None]
            # A group moves its replica by itself, but only while it has a majority.
            staying = [record for record in records if record.group is not None and not record.group.is_clear()]
            is_late = self._loop.now > grace_ends
            if all(holder.is_empty() for holder in holders) and (not staying or (force and is_late)):
                return
            if is_late and not force and (stuck := [each for each in staying if each.group and each.group.is_stuck()]):
                await self._enrol(self._name, roster.COUNTED, force=True)
                raise AmqpError(Reply.PRECONDITION_FAILED, f"{stuck[0].spec} has no leader to move its replica")
            if not self._has_keepers():
                await self._enrol(self._name, roster.COUNTED, force=True)
                raise AmqpError(Reply.PRECONDITION_FAILED, "the members that were to take the messages have gone")
            if is_late:
                for holder in holders:
                    holder.reclaim_all()
            await sleep(self._loop, POLL_S)

    async def _sign_off(self) -> None:
        """A member that was cut off at the last moment has told only itself, and the others would count it for ever."""
        await self._enrol(self._name, roster.LEFT, force=True)
        deadline = self._loop.now + self._config.join_timeout_s
        while not self._has_keepers():
            if self._loop.now > deadline:
                log.warning("no other member has heard of the leave; run `qcluster forget %s` on one", self._name)
                return
            await sleep(self._loop, POLL_S)
            if self._has_keepers():
                await self._enrol(self._name, roster.LEFT, force=True)

    def _has_keepers(self) -> bool:
        return bool(roster.keepers(self._broker.topology.all(RosterEntry), self._cluster.view.names, but=self._name))

    def _follow_topology(self, updates: list[Update]) -> None:
        # In the turn in which the handover starts, so that what clients give back keeps its place.
        if self.is_leaving and not self.refusal and self._status() == roster.LEAVING:
            log.info("leaving for good; handing messages over")
            self._turn_clients_away("is leaving the cluster")

    def _status(self) -> str:
        entry = self._broker.topology.get(RosterEntry, self._name)
        return entry.status if entry else ""

    def _stay_out(self) -> None:
        self.has_left = True
        self.refusal = f"member '{self._name}' has left its cluster"
        self._cluster.withdraw()
        log.warning("has left its cluster and serves no clients; stop it, or bring it back with `qcluster join`")

    def _invited(self) -> None:
        if self.has_left and not self._is_stopping:
            self.has_left = False
            self._come_back()

    def _come_back(self) -> None:
        self.refusal = ""
        self._cluster.rejoin()

    def _turn_clients_away(self, why: str) -> None:
        self.refusal = f"member '{self._name}' {why}"
        for session in list(self._broker.sessions):
            session.evict(AmqpError(Reply.CONNECTION_FORCED, self.refusal))

    def _watch_disk(self) -> None:
        starts = (self._broker.store.busy_since, self._cluster.keeper.busy_since)
        is_slow = any(at is not None and self._loop.now - at > self._config.disk_timeout_s for at in starts)
        # Several ticks, since after a stall of the whole process the answer may only be waiting for its turn.
        self._slow_ticks = self._slow_ticks + 1 if is_slow else 0
        if self._is_disk_hung and not is_slow and not self._is_stopping:
            log.info("the disk answers again; rejoining")
            self._is_disk_hung = False
            self._come_back()
        elif self._slow_ticks > 2 and not self.refusal and len(self._cluster.view.members) > 1:
            log.error("the disk has not answered for %g s; leaving the list until it does", self._config.disk_timeout_s)
            self._turn_clients_away("has a disk that does not answer")
            spawn(self._step_out())

    async def _step_out(self) -> None:
        await after_batches(self._loop)
        self._is_disk_hung = True
        self._cluster.withdraw()
