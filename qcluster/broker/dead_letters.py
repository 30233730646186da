"""Publishes dead letters. The holder keeps its copy until every target has the new one."""

from __future__ import annotations

from functools import partial

from qcluster.broker.catalog import Catalog, QueueRecord
from qcluster.broker.death import DeadLetter, dead_letter
from qcluster.broker.envelope import read_headers
from qcluster.broker.routes import Route, Routes
from qcluster.loop.loop import Batcher, Loop
from qcluster.replication.dealer import DELIVERY_COUNT_HEADER
from qcluster.storage.receipt import Receipt
from qcluster.wire.headers import without_header
from qcluster.wire.message import Message

# For a dead letter that must arrive, and that no queue would take.
RETRY_S = 1.0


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

    def send(self, record: QueueRecord, letter: DeadLetter, original: Message | None, generation: int) -> None:
        self._unsent.append(_Burial(self, record, letter, original, generation))
        self.schedule()

    def _configure(self, record: QueueRecord) -> None:
        has_exchange = "x-dead-letter-exchange" in record.arguments
        record.engine.holder.limits.dead_letter = partial(self._died, record) if has_exchange else None

    def _died(self, record: QueueRecord, message: Message, reason: str, is_in_backlog: bool) -> None:
        custody = record.engine.holder.custody
        if custody is not None and is_in_backlog and message.seq < custody.inherited_end:
            message.may_be_copy = True
        if custody is not None and message.redelivered:
            message.properties = without_header(message.properties, DELIVERY_COUNT_HEADER.decode())
        letter = dead_letter(message, record.spec.name, record.arguments, reason, self.loop.wall_ms)
        self.send(record, letter, message if is_in_backlog else None, record.engine.holder.backlog.generation)


class _Burial(Receipt):
    def __init__(
        self, sender: DeadLetters, record: QueueRecord, letter: DeadLetter, original: Message | None, generation: int
    ) -> None:
        super().__init__()
        self.record = record
        self.letter = letter
        self.route: Route | None = None
        self._sender = sender
        self._original = original
        self._generation = generation

    def finished(self) -> None:
        assert self.route is not None
        again = partial(self._sender.send, self.record, self.letter, self._original, self._generation)
        is_unplaced = not self.accepted or (self.route.is_empty() and not self.route.is_cycle)
        # A full queue may refuse a dead letter, but a member that went away has not answered at all.
        if not self.accepted and self.route.has_lost_member():
            self.letter.message.flag_as_copy()
            again()
        elif is_unplaced and self._must_arrive():
            if not self.accepted and len(self.route.targets.queues) + len(self.route.proxies) > 1:
                self.letter.message.flag_as_copy()
            self._sender.loop.call_later(RETRY_S, again)
        elif self._original is not None:
            self.record.engine.holder.limits.buried(self._original, self._generation)

    def _must_arrive(self) -> bool:
        is_held = self._original is not None and self._generation == self.record.engine.holder.backlog.generation
        return is_held and self.record.arguments.get("x-dead-letter-strategy") == "at-least-once"
