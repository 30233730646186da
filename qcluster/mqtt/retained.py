"""Retained messages: one register for each topic, and the topics in order, so that a filter reads only its range."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Callable, Iterator

from qcluster.config import MemberConfig
from qcluster.mqtt.mapping import from_amqp
from qcluster.mqtt.outbound import Flight
from qcluster.mqtt.registers import RETAINED, Registers
from qcluster.mqtt.topics import Filter
from qcluster.storage.receipt import Receipt
from qcluster.wire.message import NO_TTL, Message, pack_messages, unpack_messages
from qcluster.wire.mqtt import RETAIN

TOPICS_PER_TURN = 1000
# After this much, publishers wait for the disk and the other members, since a register's writes have no credit.
PACE_BYTES = 8 << 20


class Retained:
    def __init__(self, registers: Registers, config: MemberConfig) -> None:
        self.count = 0
        self.bytes = 0
        self._registers = registers
        self._loop = registers.loop
        self._config = config
        self._topics: dict[str, list[bytes]] = {}
        self._unpaced_bytes = 0
        registers.watchers[RETAINED] = self._changed

    def keep(self, vhost: str, topic: bytes, message: Message) -> bool:
        """An empty message deletes. Returns False if there is no room for it."""
        self._unpaced_bytes += len(topic) + len(message.properties) + len(message.body)
        if not message.body:
            # Even if there is none here: the other side of a partition may have one.
            self._registers.put(RETAINED, vhost, topic, b"")
            return True
        message.arrived_ms = self._loop.wall_ms
        old, new = self._registers.get(RETAINED, vhost, topic), pack_messages([message])
        growth = _size(topic, new) - _size(topic, old)
        if not old and self.count >= self._config.mqtt_max_retained:
            return False
        if growth > 0 and self.bytes + growth > self._config.mqtt_max_retained_bytes:
            return False
        expires_ms = 0 if message.ttl_ms == NO_TTL else message.arrived_ms + message.ttl_ms
        self._registers.put(RETAINED, vhost, topic, new, expires_ms)
        return True

    def hold_until_safe(self, receipt: Receipt) -> None:
        receipt.hold()
        self._registers.safe().when_done(lambda: receipt.release(True))

    def is_behind(self) -> bool:
        return self._unpaced_bytes > PACE_BYTES

    def when_caught_up(self, resume: Callable[[], object]) -> None:
        def caught_up() -> None:
            self._unpaced_bytes = 0
            resume()

        self._registers.safe().when_done(caught_up)

    def describe_limit(self) -> str:
        count, size = self._config.mqtt_max_retained, self._config.mqtt_max_retained_bytes
        return f"there is no room for this retained message; the limits are {count} messages and {size} bytes"

    def find(self, vhost: str, wanted: Filter) -> Iterator[Flight | None]:
        """Each is read only when it is asked for. None is a good moment to let others run."""
        literal = next((at for at, level in enumerate(wanted.levels) if level in (b"+", b"#")), len(wanted.levels))
        prefix = cursor = b"/".join(wanted.levels[:literal])
        end = prefix + (b"\0" if wanted.is_exact else b"0" if literal else b"\xff")
        looked_at = 0
        while (at := bisect_left(topics := self._topics.get(vhost, []), cursor)) < len(topics) and topics[at] < end:
            topic = topics[at]
            levels = topic.split(b"/")
            cursor = max(topic + b"\0", _next_chance(wanted.levels, levels, topic))
            if wanted.matches(levels) and (flight := self._flight(vhost, topic, wanted)):
                yield flight
            looked_at += 1
            if looked_at % TOPICS_PER_TURN == 0:
                yield None

    def _flight(self, vhost: str, topic: bytes, wanted: Filter) -> Flight | None:
        (message,) = unpack_messages(self._registers.get(RETAINED, vhost, topic))
        if message.ttl_ms != NO_TTL and message.arrived_ms + message.ttl_ms <= self._loop.wall_ms:
            return None
        remarks = from_amqp(message.properties)
        flags = min(remarks.qos, wanted.qos) << 1 | RETAIN
        return Flight(message, topic, flags, remarks.properties + wanted.identifier_property)

    def _changed(self, vhost: str, topic: bytes, old: bytes, new: bytes) -> None:
        self.count += bool(new) - bool(old)
        self.bytes += _size(topic, new) - _size(topic, old)
        topics = self._topics.setdefault(vhost, [])
        if not old:
            insort(topics, topic)
        elif not new:
            del topics[bisect_left(topics, topic)]


def _size(topic: bytes, value: bytes) -> int:
    return len(topic) + len(value) if value else 0


def _next_chance(wanted: list[bytes], levels: list[bytes], topic: bytes) -> bytes:
    """No topic between this one and the result can match. "0" follows "/" in order."""
    for at, (want, level) in enumerate(zip(wanted, levels, strict=False)):
        if want == b"#":
            break
        if want not in (b"+", level):
            start = b"/".join([*levels[:at], want])
            if topic < start + b"/":
                return start if topic < start else start + b"/"
            return b"/".join(levels[:at]) + b"0" if at else b"\xff"
    return topic
