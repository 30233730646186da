"""One connection's worth of a link's life."""

from __future__ import annotations

from collections.abc import Callable
from typing import NoReturn

from qcluster.broker.broker import Broker
from qcluster.broker.session import Session
from qcluster.broker.upstreams import Plan
from qcluster.broker.uris import Uri
from qcluster.federation.bindings import Interests
from qcluster.federation.buffer import Buffer
from qcluster.federation.connection import Connection, LinkError
from qcluster.federation.forwarder import Forwarder
from qcluster.federation.pulling import pull
from qcluster.federation.stamper import Stamper
from qcluster.topology.entities import Exchange
from qcluster.topology.hops import HopRule

# Deleting the upstream's exchange drops the link's bindings without a word, so it repeats them this often.
REPEAT_S = 10.0
REPEATED_BINDINGS_PER_S = 100


class Attempt:
    """Follow it with `close`. Its coroutines raise LinkError, or AmqpError for what this cluster refuses."""

    def __init__(self, broker: Broker, plan: Plan, uri: Uri, has_hop_rules: bool = True) -> None:
        self.plan = plan
        self.connection = Connection(broker, uri)
        self.buffer = Buffer(self.connection, plan, has_hop_rules)
        self._broker = broker
        self._session: Session | None = None
        self._must_switch = False

    async def run(self, on_running: Callable[[], None]) -> NoReturn:
        await self._open()
        forwarder = self._start_forwarding()
        if self.plan.home.type != Exchange.KIND:
            await pull(self._broker, self.connection, forwarder, self.plan, on_running)
        connection, router = self.connection, self._broker.topology.router
        key = (Exchange.KIND, self.plan.home.vhost, self.plan.home.name)
        interests = Interests(self.plan, connection.cluster_name, connection.uri.vhost, connection.nudge)
        for binding in router.bindings_from(key):
            interests.follow(binding, True)
        router.watchers.setdefault(key, []).append(interests.follow)
        try:
            await self.buffer.set_up(interests)
            on_running()
            await self._keep_bindings(interests)
        finally:
            router.watchers[key].remove(interests.follow)
            if not router.watchers[key]:
                del router.watchers[key]

    async def clean_up(self, keeps_messages: bool) -> None:
        """Remove what an exchange's link made upstream."""
        await self._open()
        if keeps_messages:
            self._start_forwarding()
        await self.buffer.remove(keeps_messages)

    def assert_bindings(self) -> None:
        self._must_switch = True
        self.connection.nudge()

    async def close(self) -> None:
        await self.connection.close()
        if self._session is not None:
            await self._session.close()

    async def _open(self) -> None:
        await self.connection.open(f"Federation link to {self.plan.node_name}, upstream {self.plan.home.upstream}")

    def _start_forwarding(self) -> Forwarder:
        broker, connection, plan, home = self._broker, self.connection, self.plan, self.plan.home
        session = self._session = broker.open_session(
            plan.user, home.vhost, lambda error: self._evict(str(error)), is_client=False
        )
        is_exchange = home.type == Exchange.KIND
        session.check_publish(home.name if is_exchange else "", [])
        origin = {"uri": connection.uri.public, home.type: home.source, "vhost": connection.uri.vhost}
        if connection.cluster_name is not None:
            origin["cluster-name"] = connection.cluster_name
        rule = HopRule(plan.max_hops, plan.cluster_name, home.vhost) if is_exchange else None
        stamper = Stamper(origin, rule, plan.trusts_user_id)
        connection.forwarder = Forwarder(
            broker.loop, connection.socket, session, plan, stamper, broker.config.max_message_bytes, connection.process
        )
        return connection.forwarder

    def _evict(self, reason: str) -> None:
        if self.connection.forwarder is not None:
            self.connection.forwarder.is_stopped = True
        self.connection.interrupt(LinkError(reason))

    async def _keep_bindings(self, interests: Interests) -> NoReturn:
        loop = self._broker.loop
        repeated_at = loop.now
        while True:
            repeat_at = repeated_at + max(REPEAT_S, len(interests.wanted) / REPEATED_BINDINGS_PER_S)
            if self._must_switch:
                self._must_switch = False
                await self.buffer.switch(interests, self.buffer.queue)
            elif changes := interests.take_changes():
                await self.buffer.update(interests, changes)
            elif loop.now < repeat_at:
                await self.connection.wait(repeat_at - loop.now)
            else:
                await self.buffer.update(interests, [(interest, True) for interest in interests.wanted])
                repeated_at = loop.now
