"""One link, for as long as this member is its home: it connects, retries, follows its settings and cleans up."""

from __future__ import annotations

import logging

import attrs

from qcluster.broker.broker import Broker
from qcluster.broker.link_board import RUNNING, SHUTDOWN, STARTING, LinkState
from qcluster.broker.upstreams import Plan, plan_of
from qcluster.broker.uris import Uri
from qcluster.federation.attempt import Attempt
from qcluster.federation.buffer import queue_name
from qcluster.federation.connection import LinkError
from qcluster.loop.pending import Pending, spawn
from qcluster.topology.entities import LinkHome
from qcluster.wire.errors import AmqpError

log = logging.getLogger(__name__)

MIN_DELAY_S = 0.05
# The delay doubles up to this, unless it is longer to begin with.
MAX_BACKOFF_S = 5.0
READY_POLL_S = 0.05
# How long a link that has been removed keeps trying to clean up.
CLEAN_UP_S = 600.0


class Link:
    def __init__(self, broker: Broker, home: LinkHome) -> None:
        # None once it is no longer this member's.
        self._plan: Plan | None = plan_of(home)
        self._broker = broker
        self._loop = broker.loop
        self._state = LinkState(since_ms=broker.loop.wall_ms)
        self._attempt: Attempt | None = None
        self._changed: Pending[None] = Pending(broker.loop)
        self._delay_s = 0.0
        self._has_hop_rules = True
        # Where it last ran.
        self._place: tuple[Plan, Uri] | None = None

    async def run(self) -> None:
        while (plan := self._plan) is not None:
            self._changed = Pending(self._loop)
            if not self._broker.is_ready:
                await self._rest(READY_POLL_S)
            elif plan.home.is_retired:
                await self._retire(plan)
            else:
                await self._try_each_uri(plan)
                await self._back_off(plan)

    def follow(self, home: LinkHome | None) -> None:
        self._plan = None if home is None else plan_of(home)
        self.restart()

    def restart(self) -> None:
        self._delay_s = 0.0
        self._has_hop_rules = True
        self._report(STARTING, "")
        self._changed.resolve(None)
        if self._attempt is not None:
            self._attempt.connection.interrupt(LinkError("restarted"))

    def assert_bindings(self) -> None:
        if self._attempt is not None:
            self._attempt.assert_bindings()

    def state(self) -> LinkState:
        forwarder = self._attempt.connection.forwarder if self._attempt else None
        if forwarder is None:
            return self._state
        return attrs.evolve(
            self._state,
            forwarded=self._state.forwarded + forwarder.forwarded,
            last_message_ms=forwarder.last_message_ms or self._state.last_message_ms,
            in_flight=forwarder.in_flight(),
            is_blocked=forwarder.holds > 0,
        )

    async def _try_each_uri(self, plan: Plan) -> None:
        """Until one has worked, and failed again."""
        for uri in self._loop.random.sample(plan.uris, len(plan.uris)):
            attempt = self._attempt = Attempt(self._broker, plan, uri, self._has_hop_rules)
            try:
                await attempt.run(self._running)
            except (LinkError, AmqpError) as error:
                has_run = self._state.status == RUNNING
                if not self._changed.is_done:
                    self._has_hop_rules = attempt.buffer.has_hop_rules
                    if (str(error), uri.public) != (self._state.error, self._state.uri):
                        log.warning("%s is down at %s: %s", plan.home, uri.public, error)
                    self._report(SHUTDOWN, uri.public, str(error))
            await self._close(attempt)
            if has_run or self._changed.is_done:
                return

    async def _close(self, attempt: Attempt) -> None:
        await attempt.close()
        self._state = attrs.evolve(self.state(), in_flight=0, is_blocked=False)
        self._attempt = None

    def _running(self) -> None:
        assert self._attempt is not None
        plan, uri = self._attempt.plan, self._attempt.connection.uri
        log.info("%s is running, from %s", plan.home, uri.public)
        self._delay_s = 0.0
        self._report(RUNNING, uri.public)
        if self._place is not None and not plan.leaves_upstream_alone:
            old_plan, old_uri = self._place
            is_renamed = queue_name(old_plan, old_uri.vhost) != queue_name(plan, uri.vhost)
            if is_renamed or all(old_uri.public != each.public for each in plan.uris):
                spawn(self._wind_up(old_plan, old_uri))
        self._place = (plan, uri)

    async def _wind_up(self, plan: Plan, uri: Uri) -> None:
        """New settings have taken the link to another queue. Bring in what the old one has, and delete it."""
        attempt = Attempt(self._broker, plan, uri)
        try:
            await attempt.clean_up(keeps_messages=True)
        except (LinkError, AmqpError) as error:
            _warn_of_leftovers(attempt, error)
        await attempt.close()

    async def _retire(self, plan: Plan) -> None:
        deadline = self._loop.now + CLEAN_UP_S
        while not await self._has_cleaned_up(plan, is_last_try=self._loop.now > deadline):
            await self._back_off(plan)
            if self._changed.is_done:
                return
        if self._changed.is_done:
            return
        self._plan = self._place = None
        if self._broker.topology.state.get(plan.home.key) == plan.home:
            await self._broker.administration.remove(plan.home.key)

    async def _has_cleaned_up(self, plan: Plan, is_last_try: bool) -> bool:
        attempt = self._attempt = Attempt(self._broker, plan, self._loop.random.choice(plan.uris))
        is_done = True
        try:
            await attempt.clean_up(keeps_messages=False)
        except (LinkError, AmqpError) as error:
            # A login or a permission that is refused stays so, and repeating it could lock the user out.
            is_done = is_last_try or (isinstance(error, LinkError) and error.is_forbidden)
            if is_done:
                _warn_of_leftovers(attempt, error)
        await self._close(attempt)
        return is_done

    async def _back_off(self, plan: Plan) -> None:
        if not self._changed.is_done:
            self._delay_s = max(plan.reconnect_delay_s, MIN_DELAY_S, min(2 * self._delay_s, MAX_BACKOFF_S))
            await self._rest(self._delay_s)

    async def _rest(self, delay_s: float) -> None:
        """A change ends it early."""
        woken: Pending[None] = Pending(self._loop)
        timer = self._loop.call_later(delay_s, lambda: woken.resolve(None))
        self._changed.when_done(lambda: woken.resolve(None))
        await woken
        timer.cancel()

    def _report(self, status: str, uri: str, error: str = "") -> None:
        since_ms = self._state.since_ms if status == self._state.status else self._loop.wall_ms
        self._state = attrs.evolve(self._state, status=status, since_ms=since_ms, uri=uri, error=error)


def _warn_of_leftovers(attempt: Attempt, error: Exception) -> None:
    queue, uri = attempt.buffer.queue, attempt.connection.uri.public
    log.warning("%s could not delete its queue %r at %s, if it has one: %s", attempt.plan.home, queue, uri, error)
