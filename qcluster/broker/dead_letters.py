"""Publishes dead letters. The holder keeps its copy until every target has the new one."""

from __future__ import annotations

from functools import partial

from qcluster.broker.catalog import Catalog, QueueRecord
from qcluster.broker.death import DeadLetter, dead_letter
from qcluster.broker.envelope import read_headers
from qcluster.broker.routes import Route, Routes
from qcluster.loop.loop import Batcher, Loop
from qcluster.storage.receipt import Receipt
from qcluster.wire.message import Message


class DeadLetters(Batcher):
    """Works at the end of the turn, since a queue may dead-letter into itself."""

    def __init__(self, loop: Loop, catalog: Catalog, routes: Routes) -> None:
        super().__init__(loop)
        self._routes = routes
        self._unsent: list[_Burial] = []
        catalog.on_configure.append(self._configure)

    def flush(self) -> None:
        unsent, self._unsent = self._unsent, []
        for burial in unsent:
            letter = burial.letter
            headers = read_headers(letter.message.properties)
            vhost = burial.record.spec.vhost
            burial.route = self._routes.find(vhost, letter.exchange, letter.routing_keys, headers, letter.cycle)
            burial.route.send(letter.message.copy(), burial)
            burial.release(True)

    def send(self, record: QueueRecord, letter: DeadLetter, original: Message | None) -> None:
        self._unsent.append(_Burial(self, record, letter, original))
        self.schedule()

    def _configure(self, record: QueueRecord) -> None:
        has_exchange = "x-dead-letter-exchange" in record.arguments
        record.engine.holder.limits.dead_letter = partial(self._died, record) if has_exchange else None

    def _died(self, record: QueueRecord, message: Message, reason: str, is_in_backlog: bool) -> None:
        letter = dead_letter(message, record.spec.name, record.arguments, reason, self.loop.wall_ms)
        self.send(record, letter, message if is_in_backlog else None)


class _Burial(Receipt):
    def __init__(self, sender: DeadLetters, record: QueueRecord, letter: DeadLetter, original: Message | None) -> None:
        super().__init__()
        self.record = record
        self.letter = letter
        self.route: Route | None = None
        self._sender = sender
        self._original = original

    def finished(self) -> None:
        # A full queue may refuse a dead letter, but a member that went away has not answered at all.
        if not self.accepted and self.route is not None and self.route.has_lost_member():
            self.letter.message.flag_as_copy()
            self._sender.send(self.record, self.letter, self._original)
        elif self._original is not None:
            self.record.engine.holder.limits.buried(self._original)
