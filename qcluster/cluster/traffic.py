"""Opens and closes lanes as the list changes, and holds back what arrives until it can take effect."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import attrs

from qcluster.cluster.handshake import decode_method
from qcluster.cluster.lane import Lane
from qcluster.cluster.peer import Peer
from qcluster.cluster.replica import Replica
from qcluster.config import members_needed
from qcluster.loop.pending import Pending, after_batches
from qcluster.wire.cluster_methods import Answer, Ask, Needs, Synch
from qcluster.wire.errors import AmqpError, Reply
from qcluster.wire.method import Method

M = TypeVar("M", bound=Method)
Respond = Callable[[Method | None], None]


@attrs.define
class _Arrivals:
    methods: deque[Method] = attrs.Factory(deque)
    has_synch: bool = False


class Traffic:
    def __init__(
        self,
        replica: Replica,
        propagation: str,
        on_synch: Callable[[], None],
        on_fault: Callable[[Lane, AmqpError], None],
    ) -> None:
        self.lanes: dict[str, Lane] = {}
        # What these send when a lane opens is this member's replay.
        self.on_open: list[Callable[[Lane], None]] = []
        self.on_close: list[Callable[[Lane], None]] = []
        self._replica = replica
        self._propagation = propagation
        self._on_synch = on_synch
        self._on_fault = on_fault
        self._arrivals: dict[str, _Arrivals] = {}
        self._handlers: dict[type[Method], Callable[[Lane, Any], object]] = {}
        self._responders: dict[type[Method], Callable[[Lane, Any, Respond], None]] = {}
        self.on(Ask, self._on_ask)
        self.on(Answer, Lane.answered)
        self.on(Synch, self._synched)

    def on(self, kind: type[M], handler: Callable[[Lane, M], object]) -> None:
        self._handlers[kind] = handler

    def on_ask(self, kind: type[M], responder: Callable[[Lane, M, Respond], None]) -> None:
        self._responders[kind] = responder

    def broadcast(self, method: Method) -> None:
        for lane in self.lanes.values():
            lane.send(method)

    async def propagate(self, propagation: str = "") -> None:
        """Wait until as many members as `propagation` wants have applied what this one has sent."""
        loop = self._replica.loop
        propagation = propagation or self._propagation
        await after_batches(loop)
        missing = members_needed(propagation, len(self.lanes) + 1) - 1
        if missing == 0:
            return
        enough: Pending[None] = Pending(loop)
        answers = {lane: lane.ask(None) for lane in self.lanes.values()}

        def count() -> None:
            # A member that has gone is neither waited for nor counted.
            staying = [answer for lane, answer in answers.items() if lane.is_open]
            if 1 + sum(answer.is_done for answer in staying) >= members_needed(propagation, len(staying) + 1):
                enough.resolve(None)

        for answer in answers.values():
            answer.when_done(count)
        await enough

    def open(self, peer: Peer) -> None:
        lane = self.lanes[peer.name] = Lane(peer, self._replica)
        for replay in self.on_open:
            replay(lane)
        lane.send(Synch())
        self._release(lane)

    def close(self, name: str) -> None:
        self._arrivals.pop(name, None)
        if lane := self.lanes.pop(name, None):
            lane.close()
            for forget in self.on_close:
                forget(lane)

    def receive(self, name: str, method: Method) -> None:
        arrivals = self._arrivals.get(name)
        if arrivals is None:
            arrivals = self._arrivals[name] = _Arrivals()
        if type(method) not in self._handlers and not isinstance(method, Needs):
            raise AmqpError(Reply.COMMAND_INVALID, f"{method.NAME} is not a traffic method")
        arrivals.methods.append(method)
        if not arrivals.has_synch and isinstance(method, Synch):
            arrivals.has_synch = True
        if lane := self.lanes.get(name):
            self._release(lane)

    def topology_advanced(self) -> None:
        for lane in list(self.lanes.values()):
            self._release(lane)

    def _release(self, lane: Lane) -> None:
        arrivals = self._arrivals.get(lane.name)
        if arrivals is None or not arrivals.has_synch:
            return
        methods = arrivals.methods
        while methods and lane.is_open:
            method = methods[0]
            if isinstance(method, Needs):
                if not self._replica.topology.state.has_seen((method.leadership, method.sequence)):
                    return
                methods.popleft()
                continue
            try:
                self._handlers[type(method)](lane, methods.popleft())
            except AmqpError as error:
                # What was held back is released by other members' frames and by timers, which are not at fault.
                self._arrivals.pop(lane.name, None)
                lane.loop.soon(partial(self._on_fault, lane, error))
                return

    def _on_ask(self, lane: Lane, ask: Ask) -> None:
        if not ask.method:
            lane.answer(ask.number, None)
            return
        method = decode_method(ask.method)
        if type(method) not in self._responders:
            raise AmqpError(Reply.COMMAND_INVALID, f"{method.NAME} cannot be asked")
        self._responders[type(method)](lane, method, lambda answer: lane.answer(ask.number, answer))

    def _synched(self, lane: Lane, synch: Synch) -> None:
        lane.is_synched = True
        self._on_synch()
