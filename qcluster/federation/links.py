"""Runs the links whose home the leader has made this member."""

from __future__ import annotations

import attrs

from qcluster.broker.broker import Broker
from qcluster.broker.upstreams import plan_of
from qcluster.cluster.view import View
from qcluster.federation.link import Link
from qcluster.federation.metrics import measure
from qcluster.loop.pending import spawn
from qcluster.topology.entities import Key, LinkHome, VirtualHost
from qcluster.topology.topology import Update


class Links:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._links: dict[Key, Link] = {}
        broker.topology.watchers.append(self._follow_topology)
        broker.cluster.on_view.append(self._view_changed)
        broker.meters.sources.append(lambda: measure(broker.link_board))
        self._follow_topology([(None, home) for home in broker.topology.all(LinkHome)])

    def _follow_topology(self, updates: list[Update]) -> None:
        for old, new in updates:
            home = new or old
            if not isinstance(home, LinkHome) or old == new:
                continue
            if link := self._links.get(home.key):
                link.follow(self._own(home.key) or self._orphan(home))
            else:
                self._start(home.key)

    def _own(self, key: Key) -> LinkHome | None:
        home = self._broker.topology.get(LinkHome, *key[1:])
        return home if home is not None and home.member == self._broker.config.name else None

    def _orphan(self, home: LinkHome) -> LinkHome | None:
        """A link that went with its virtual host has still to clean up."""
        if self._broker.topology.get(VirtualHost, home.vhost) or plan_of(home).leaves_upstream_alone:
            return None
        return attrs.evolve(home, is_retired=True)

    def _start(self, key: Key) -> None:
        if home := self._own(key):
            link = self._links[key] = self._broker.link_board.local[home.id] = Link(self._broker, home)
            # Not from inside a change of topology.
            self._broker.loop.soon(lambda: spawn(self._run(home, link)))

    async def _run(self, home: LinkHome, link: Link) -> None:
        await link.run()
        del self._links[home.key], self._broker.link_board.local[home.id]

    def _view_changed(self, previous: View, view: View) -> None:
        if set(view.members) - set(previous.members):
            # The newcomers may have been running the same links, on the other side of a partition.
            self._broker.cluster.readiness.ready().when_done(self._assert_bindings)

    def _assert_bindings(self) -> None:
        for link in self._links.values():
            link.assert_bindings()
