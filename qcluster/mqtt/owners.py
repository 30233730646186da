"""Keeps a client id to one connection in the whole list.

A newcomer asks every member to end whatever has that id there, and waits until it has let go. Of two that ask at once,
the later stamp wins: lanes keep their order, so each is still asking when it hears of the other. When lists merge, the
members tell each other their client ids, and again the later stamp wins.
"""

from __future__ import annotations

from typing import Protocol

import attrs

from qcluster.cluster.cluster import Cluster
from qcluster.cluster.lane import Lane
from qcluster.cluster.traffic import Respond
from qcluster.loop.pending import Pending, spawn
from qcluster.mqtt.records import Key
from qcluster.wire.cluster_methods import Conflict, Occupy

# The stamp of a claim that gives way to any client.
MEEK = 0


class Occupant(Protocol):
    def give_way(self, is_stale: bool) -> None:
        """End, and in time call `Owners.release`. With `is_stale`, a later connection has gone on without it."""


@attrs.define(eq=False)
class Claim:
    key: Key
    stamp: int
    occupant: Occupant
    released: Pending[None]
    is_granted: bool = False
    is_lost: bool = False


class Owners:
    def __init__(self, cluster: Cluster) -> None:
        self._loop = cluster.loop
        self._me = cluster.config.name
        self._traffic = cluster.traffic
        self._stamp = 0
        self._claims: dict[Key, list[Claim]] = {}
        self._traffic.on_ask(Occupy, self._on_ask)
        self._traffic.on(Occupy, self._on_replay)
        self._traffic.on_open.append(self._replay)

    def occupant(self, key: Key) -> Occupant | None:
        return next((claim.occupant for claim in self._claims.get(key, ()) if claim.is_granted), None)

    async def acquire(self, key: Key, occupant: Occupant, is_meek: bool = False) -> Claim | None:
        """None if another has won."""
        self._stamp = max(self._stamp + 1, self._loop.wall_ms * 1000)
        claim = Claim(key, MEEK if is_meek else self._stamp, occupant, Pending(self._loop))
        earlier = self._contest(key, claim.stamp, self._me)
        if earlier is None:
            return None
        self._claims.setdefault(key, []).append(claim)
        for answer in [lane.ask(_occupy(claim)) for lane in self._traffic.lanes.values()]:
            if await answer is not None:
                claim.is_lost = True
        for released in earlier:
            await released
        if claim.is_lost:
            self.release(claim)
            return None
        claim.is_granted = True
        return claim

    def release(self, claim: Claim) -> None:
        self._claims[claim.key].remove(claim)
        if not self._claims[claim.key]:
            del self._claims[claim.key]
        claim.released.resolve(None)

    def _contest(self, key: Key, stamp: int, member: str) -> list[Pending[None]] | None:
        """What the challenger must wait for, or None if it loses."""
        claims = self._claims.get(key, []).copy()
        if any(stamp == MEEK or (not each.is_granted and (each.stamp, self._me) > (stamp, member)) for each in claims):
            return None
        for claim in claims:
            self._oust(claim, is_stale=False)
        return [claim.released for claim in claims if claim.is_granted]

    def _oust(self, claim: Claim, is_stale: bool) -> None:
        claim.is_lost = True
        if claim.is_granted:
            claim.occupant.give_way(is_stale)

    def _on_ask(self, lane: Lane, occupy: Occupy, respond: Respond) -> None:
        self._stamp = max(self._stamp, occupy.stamp)
        earlier = self._contest((occupy.vhost, occupy.client_id.decode()), occupy.stamp, lane.name)

        async def answer() -> None:
            for released in earlier or ():
                await released
            respond(Conflict() if earlier is None else None)

        spawn(answer())

    def _replay(self, lane: Lane) -> None:
        for claims in self._claims.values():
            for claim in claims:
                if not claim.is_lost:
                    lane.send(_occupy(claim))

    def _on_replay(self, lane: Lane, occupy: Occupy) -> None:
        self._stamp = max(self._stamp, occupy.stamp)
        for claim in self._claims.get((occupy.vhost, occupy.client_id.decode()), []).copy():
            if (claim.stamp, self._me) < (occupy.stamp, lane.name):
                self._oust(claim, is_stale=True)


def _occupy(claim: Claim) -> Occupy:
    return Occupy(claim.key[0], claim.key[1].encode(), claim.stamp)
