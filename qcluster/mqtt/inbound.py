"""One client's publishes: aliases, routing, and acknowledgements in the order that the messages came."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Final, final

from qcluster.broker.envelope import read_headers
from qcluster.broker.routes import Route
from qcluster.broker.session import Session
from qcluster.mqtt.mapping import PLAIN_QOS_0, PLAIN_QOS_1, to_amqp, ttl_of
from qcluster.mqtt.retained import Retained
from qcluster.mqtt.stream import Stream
from qcluster.mqtt.topics import EXCHANGE, Filters, check_topic, swap
from qcluster.queues.counts import Counts
from qcluster.storage.receipt import Receipt
from qcluster.wire import mqtt_properties as props
from qcluster.wire.errors import AmqpError
from qcluster.wire.message import NO_TTL, Message
from qcluster.wire.mqtt import DUP, PUBACK, PUBCOMP, PUBREC, RETAIN, Fields, is_utf8, write_ack
from qcluster.wire.mqtt_errors import MqttError, Reason, malformed, violation
from qcluster.wire.text import MAX_SHORTSTR_BYTES

RECEIVE_MAXIMUM: Final = 1024
TOPIC_ALIAS_MAXIMUM: Final = 64

_NO_MATCH: Final = int(Reason.NO_MATCHING_SUBSCRIBERS)
_FAILED: Final = int(Reason.UNSPECIFIED_ERROR)


@final
class _Translation:
    """A publisher mostly repeats its flags and properties, so the last ones are kept."""

    def __init__(self, flags: int, raw: bytes, publisher: str, long_topic: bytes) -> None:
        properties = props.decode_properties(raw, props.IN_PUBLISH)
        if props.SUBSCRIPTION_ID in properties.numbers:
            raise violation("a client's PUBLISH has a subscription identifier")
        self.flags = flags
        self.raw = raw
        self.publisher = publisher
        self.alias = properties.numbers.get(props.TOPIC_ALIAS, 0)
        self.is_text = properties.numbers.get(props.PAYLOAD_FORMAT, 0) == 1
        self.ttl_ms = ttl_of(properties)
        self.amqp = to_amqp(properties, flags >> 1, flags & RETAIN != 0, publisher, long_topic)


@final
class _Answer(Receipt):
    def __init__(self, inbound: Inbound, qos: int, packet_id: int, reason: int) -> None:
        super().__init__()
        self.qos = qos
        self.packet_id = packet_id
        self.reason = reason
        self._inbound = inbound

    def finished(self) -> None:
        self._inbound.send_answers()


@final
class Inbound:
    def __init__(
        self,
        stream: Stream,
        session: Session,
        counts: Counts,
        retained: Retained,
        client_id: str,
        filters: Filters,
        fail: Callable[[MqttError], object],
    ) -> None:
        # The QoS 2 messages that have been passed on and not released, each with whether it is safe yet.
        self.unreleased: dict[int, bool] = {}
        self.on_answered: Callable[[], object] | None = None
        self._stream = stream
        self._session = session
        self._counts = counts
        self._retained = retained
        self._client_id = client_id
        self._filters = filters
        self._fail = fail
        self._gate = session.gate
        self._number = session.routes.number_channel()
        # Its own, because a topic permission may name the client id.
        self._routes: dict[bytes, Route] = {}
        self._aliases: dict[int, bytes] = {}
        self._last: _Translation | None = None
        # Only while some are waiting: an empty deque is large.
        self._answers: deque[_Answer] | None = None
        self._is_full = False

    def publish(self, first: int, fields: Fields) -> None:
        qos = first >> 1 & 3
        if qos == 3 or (qos == 0 and first & DUP):
            raise malformed("a PUBLISH has QoS 3, or DUP at QoS 0")
        topic = fields.binary()
        packet_id = fields.packet_id() if qos else 0
        raw = fields.take(fields.varint()) if self._stream.is_v5 else b""
        message = Message(b"", PLAIN_QOS_1 if qos else PLAIN_QOS_0, fields.rest(), qos > 0, 0, NO_TTL)
        if raw or first & 5 or self._filters.no_local_count or len(topic) > MAX_SHORTSTR_BYTES:
            topic = self._translate(first & 7, raw, topic, message)
        if qos == 2 and packet_id in self.unreleased:
            self._answer(qos, packet_id, 0)
            return
        route = self._routes.get(topic)
        if route is None or first & RETAIN:
            self._check_and_send(topic, message, qos, packet_id, first & RETAIN != 0)
        else:
            self._send(route, message, qos, packet_id, False)

    def release(self, packet_id: int) -> None:
        is_known = self.unreleased.pop(packet_id, None) is not None or not self._stream.is_v5
        write_ack(self._stream.out(), PUBCOMP, packet_id, 0 if is_known else int(Reason.PACKET_IDENTIFIER_NOT_FOUND))

    def unanswered(self) -> int:
        return 0 if self._answers is None else len(self._answers)

    def send_answers(self) -> None:
        answers = self._answers
        if answers is None:
            return
        while answers:
            answer: _Answer = answers[0]
            if answer.waiting:
                return
            answers.popleft()
            self._write_answer(answer.qos, answer.packet_id, answer.reason if answer.accepted else _FAILED)
        self._answers = None
        if self._is_full:
            self._is_full = False
            self._stream.release()
        if self.on_answered is not None:
            self.on_answered()

    def _translate(self, flags: int, raw: bytes, topic: bytes, message: Message) -> bytes:
        """Sets the message's properties, and returns its topic."""
        publisher = self._client_id if self._filters.no_local_count else ""
        known = self._last
        if known is None or known.flags != flags or known.raw != raw or known.publisher != publisher:
            known = self._last = _Translation(flags, raw, publisher, b"")
        if known.alias:
            topic = self._resolve(known.alias, topic)
        if len(topic) > MAX_SHORTSTR_BYTES:
            check_topic(topic)
            known = _Translation(flags, raw, publisher, topic)
        if known.is_text and not is_utf8(message.body):
            raise MqttError(Reason.PAYLOAD_FORMAT_INVALID, "a payload that is marked as text is not UTF-8")
        message.properties = known.amqp
        message.ttl_ms = known.ttl_ms
        return topic

    def _resolve(self, alias: int, topic: bytes) -> bytes:
        if alias > TOPIC_ALIAS_MAXIMUM:
            raise MqttError(Reason.TOPIC_ALIAS_INVALID, f"the topic alias {alias} is over {TOPIC_ALIAS_MAXIMUM}")
        if topic:
            self._aliases[alias] = topic
        elif alias not in self._aliases:
            raise violation(f"the topic alias {alias} has not been set")
        return self._aliases[alias]

    def _check_and_send(self, topic: bytes, message: Message, qos: int, packet_id: int, retain: bool) -> None:
        route = self._routes.get(topic)
        if route is None:
            if not topic and self._stream.is_v5:
                raise violation("a PUBLISH has neither a topic nor an alias")
            check_topic(topic)
            try:
                route = self._find_route(topic, message)
            except AmqpError as error:
                self._refuse(qos, packet_id, MqttError(Reason.NOT_AUTHORIZED, error.detail))
                return
        message.address = route.address
        if retain and not self._retained.keep(self._session.vhost, topic, message):
            self._refuse(qos, packet_id, MqttError(Reason.QUOTA_EXCEEDED, self._retained.describe_limit()))
        else:
            self._send(route, message, qos, packet_id, retain)

    def _find_route(self, topic: bytes, message: Message) -> Route:
        keys = [swap(topic).decode()]
        self._session.check_publish(EXCHANGE, keys)
        routes = self._session.routes
        route = routes.find(self._session.vhost, EXCHANGE, keys, {})
        if route.used_headers:
            return routes.find(self._session.vhost, EXCHANGE, keys, read_headers(message.properties))
        if len(topic) <= MAX_SHORTSTR_BYTES:
            routes.remember(self._routes, topic, route)
        return route

    def _refuse(self, qos: int, packet_id: int, error: MqttError) -> None:
        if not qos or not self._stream.is_v5:
            raise error
        self._answer(qos, packet_id, int(error.reason))

    def _send(self, route: Route, message: Message, qos: int, packet_id: int, is_retained: bool) -> None:
        message.address = route.address
        reason = 0 if route.queue_count else _NO_MATCH
        answer: _Answer | None = None
        if qos:
            if self._stream.is_v5 and max(self.unanswered(), len(self.unreleased)) >= RECEIVE_MAXIMUM:
                raise MqttError(Reason.RECEIVE_MAXIMUM_EXCEEDED, f"over {RECEIVE_MAXIMUM} publishes are unfinished")
            if qos == 2:
                self.unreleased[packet_id] = False
            if is_retained or self._answers is not None or route.needs_receipt(message):
                answer = self._queue_answer(qos, packet_id, reason)
                if is_retained:
                    self._retained.hold_until_safe(answer)
        self._counts.published(route.queue_count, False)
        exhausted = route.send(message, answer, self._number)
        if answer is not None:
            answer.release(True)
        elif qos:
            self._write_answer(qos, packet_id, reason)
        if exhausted is not None:
            self._stream.hold()
            exhausted.when_credited(self._stream.release)
        if is_retained and self._retained.is_behind():
            self._stream.hold()
            self._retained.when_caught_up(self._stream.release)
        if self._gate.is_closed:
            self._stream.hold()
            self._look_at_gate()

    def _look_at_gate(self) -> None:
        if self._gate.is_closed:
            self._gate.when_changed(self._look_at_gate)
        else:
            self._stream.release()

    def _answer(self, qos: int, packet_id: int, reason: int) -> None:
        self._queue_answer(qos, packet_id, reason).release(True)

    def _queue_answer(self, qos: int, packet_id: int, reason: int) -> _Answer:
        answer = _Answer(self, qos, packet_id, reason)
        if self._answers is None:
            self._answers = deque()
        self._answers.append(answer)
        # Before MQTT 5 a client cannot be told of a limit, so it is made to wait.
        if len(self._answers) > 4 * RECEIVE_MAXIMUM and not self._is_full:
            self._is_full = True
            self._stream.hold()
        return answer

    def _write_answer(self, qos: int, packet_id: int, reason: int) -> None:
        if reason < _FAILED:
            self._counts.confirmed(1)
            if qos == 2 and packet_id in self.unreleased:
                self.unreleased[packet_id] = True
        elif qos == 2:
            self.unreleased.pop(packet_id, None)
        stream = self._stream
        if reason >= _FAILED and not stream.is_v5:
            self._give_up()
        elif not stream.is_closed:
            write_ack(stream.out(), PUBACK if qos == 1 else PUBREC, packet_id, reason if stream.is_v5 else 0)

    def _give_up(self) -> None:
        """Closing is the only way to make such a client send the message again."""
        error = MqttError(Reason.UNSPECIFIED_ERROR, "a queue refused a message, or its member has gone")
        self._stream.close()
        self._stream.loop.soon(lambda: self._fail(error))
