"""Follows the parameters of the component `trace`: taps the queues that they match, and fills their streams."""

from __future__ import annotations

import json
from collections import deque
from functools import partial
from typing import TYPE_CHECKING, Final

from qcluster.broker.access import SYSTEM
from qcluster.broker.catalog import QueueRecord
from qcluster.broker.parameters import TRACE
from qcluster.broker.queue_options import STREAM, queue_type
from qcluster.cluster.lane import Lane
from qcluster.queues.intake import Intake
from qcluster.queues.tap import Recorder, Tap
from qcluster.topology.entities import Parameter
from qcluster.topology.patterns import finds
from qcluster.topology.topology import Update
from qcluster.wire.errors import AmqpError, Reply
from qcluster.wire.fields import encode_shortstr
from qcluster.wire.message import NO_TTL, Message
from qcluster.wire.methods import QueueDeclare
from qcluster.wire.properties import join_properties

if TYPE_CHECKING:
    from qcluster.broker.broker import Broker

VERSION: Final = 1
EVENTS_PER_MESSAGE: Final = 1000
# Beyond what the stream's intake holds.
MAX_UNSENT_BYTES: Final = 2 << 20
RETRY_S: Final = 0.25
STREAM_ARGUMENTS: Final = {"x-queue-type": STREAM, "x-max-length-bytes": 1_000_000_000}
_PROPERTIES: Final = join_properties({"content_type": encode_shortstr("application/json"), "delivery_mode": b"\x02"})


class Tracing:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        # In the order of their names.
        self._traces: dict[Parameter, _Trace] = {}
        broker.topology.watchers.append(self._follow_topology)
        broker.catalog.on_add.append(self._tap)
        broker.catalog.on_remove.append(self._removed)
        broker.cluster.traffic.on_open.append(partial(self._lane_changed, "up"))
        broker.cluster.traffic.on_close.append(partial(self._lane_changed, "down"))

    async def declare_stream(self, parameter: Parameter) -> None:
        """Before the parameter is set, so that whoever sets it hears of a stream that cannot be had."""
        name = parameter.parsed["stream"]
        if (record := self._broker.catalog.named(parameter.vhost, name)) is None:
            session = self._broker.open_session(SYSTEM, parameter.vhost, lambda error: None, is_client=False)
            try:
                await session.declare_queue(QueueDeclare(name, durable=True, arguments=dict(STREAM_ARGUMENTS)))
            finally:
                await session.close()
        elif not record.is_stream:
            raise AmqpError(Reply.PRECONDITION_FAILED, f"{record.spec} is not a stream; give the trace another name")

    def _follow_topology(self, updates: list[Update]) -> None:
        changed = (new or old for old, new in updates if old != new)
        if not any(isinstance(each, Parameter) and each.component == TRACE for each in changed):
            return
        wanted = [each for each in self._broker.topology.all(Parameter) if each.component == TRACE]
        for trace in self._traces.values():
            trace.is_ended = True
        # One trace may take queues from another, so each starts a new run.
        self._traces = {each: _Trace(self._broker, each) for each in sorted(wanted, key=lambda each: each.name)}
        for record in self._broker.catalog.all():
            self._tap(record)
        self._broker.routes.invalidate()

    def _tap(self, record: QueueRecord) -> None:
        trace = next((trace for trace in self._traces.values() if trace.covers(record)), None)
        record.engine.tap = None if trace is None else Tap(trace, record.spec.name, partial(self._keeper, record))

    def _keeper(self, record: QueueRecord) -> str:
        member = record.group.access.leader if record.group else record.owner or record.home
        return "" if member == self._broker.config.name else member

    def _removed(self, record: QueueRecord) -> None:
        if record.engine.tap is not None:
            record.engine.tap.emptied("delete")

    def _lane_changed(self, event: str, lane: Lane) -> None:
        for trace in self._traces.values():
            trace.add(_to_json(event=event, peer=lane.name))


class _Trace(Recorder):
    """One run of one trace. Its messages go straight to the stream's intake, and nothing ever waits for them."""

    def __init__(self, broker: Broker, parameter: Parameter) -> None:
        super().__init__(broker.loop)
        self.is_ended = False
        self._broker = broker
        self._vhost = parameter.vhost
        self._stream: str = parameter.parsed["stream"]
        self._pattern: str = parameter.parsed["pattern"]
        self._address = encode_shortstr("") + encode_shortstr(self._stream)
        head = _to_json(version=VERSION, member=broker.config.name, run=broker.loop.new_id(), vhost=self._vhost)
        self._head = head.removesuffix("}")
        self._unsent: deque[bytes] = deque()
        self._unsent_bytes = 0
        self._missed = 0
        self._missed_since_ms = 0
        self._will_retry = False
        self.add(_to_json(event="start"))

    def covers(self, record: QueueRecord) -> bool:
        spec = record.spec
        return spec.vhost == self._vhost and queue_type(record.arguments) != STREAM and finds(self._pattern, spec.name)

    def flush(self) -> None:
        events, self.events = self.events, []
        intake = self._intake()
        self._send(intake)
        if self._missed and not self._unsent:
            self._keep([_to_json(event="gap", count=self._missed, since=self._missed_since_ms)])
            self._missed = 0
        for at in range(0, len(events), EVENTS_PER_MESSAGE):
            some = events[at : at + EVENTS_PER_MESSAGE]
            if self._missed or self._unsent_bytes >= MAX_UNSENT_BYTES:
                self._missed_since_ms = self._missed_since_ms if self._missed else self.loop.wall_ms
                self._missed += len(some)
            else:
                self._keep(some)
                self._send(intake)
        self._send(intake)
        is_hopeless = self.is_ended and intake is None
        if (self._unsent or self._missed) and not is_hopeless and not self._will_retry:
            self._will_retry = True
            self.loop.call_later(RETRY_S, self._retry)

    def _intake(self) -> Intake | None:
        record = self._broker.catalog.shared(self._vhost, self._stream)
        return record.engine.intake if record is not None and record.is_stream else None

    def _keep(self, events: list[str]) -> None:
        body = f'{self._head},"time":{self.loop.wall_ms},"events":[{",".join(events)}]}}'.encode()
        self._unsent.append(body)
        self._unsent_bytes += len(body)

    def _send(self, intake: Intake | None) -> None:
        while self._unsent and intake is not None and intake.has_credit() and not self._broker.gate.is_closed:
            body = self._unsent.popleft()
            self._unsent_bytes -= len(body)
            intake.add(Message(self._address, _PROPERTIES, body, True, 0, NO_TTL), None)

    def _retry(self) -> None:
        self._will_retry = False
        self.schedule()


def _to_json(**fields: object) -> str:
    return json.dumps(fields, separators=(",", ":"))
