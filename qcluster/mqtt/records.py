"""What every member knows of a session that outlives its connection, or has a will. Its queue holds the rest."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Callable
from typing import Any

import attrs

from qcluster.mqtt.registers import SESSION, Registers
from qcluster.mqtt.topics import SHARE_PREFIX
from qcluster.wire.tables import decode_table, encode_table
from qcluster.wire.text import encode_text

SESSION_QUEUE_PREFIX = "mqtt-subscription-"
SHARE_QUEUE_PREFIX = "mqtt-share-"
NEVER_EXPIRES = 0xFFFFFFFF
MAX_NAME_BYTES = 200

# A virtual host and a client id.
Key = tuple[str, str]


@attrs.frozen
class Will:
    topic: bytes
    # As AMQP has them.
    properties: bytes
    body: bytes
    qos: int
    retain: bool
    ttl_ms: int
    delay_s: int


@attrs.frozen
class SessionRecord:
    user: str
    # The member that had it last, and that process of it.
    member: str
    incarnation: str
    expiry_s: int
    # 0 while it is connected.
    left_ms: int
    will: Will | None
    # The text, options and identifier of each shared subscription.
    shares: list[list[Any]]
    # The packet identifiers of the client's QoS 2 messages that it has yet to release.
    unreleased: list[int]
    # Of messages to the client. See `exchanges`.
    unfinished: list[list[Any]]

    def ends_ms(self) -> int | None:
        return self.left_ms + self.expiry_s * 1000 if self.left_ms and self.expiry_s != NEVER_EXPIRES else None

    def will_ms(self) -> int | None:
        """When the will is due."""
        return self.left_ms + min(self.will.delay_s, self.expiry_s) * 1000 if self.will and self.left_ms else None


class Records:
    def __init__(self, registers: Registers) -> None:
        self.keys: dict[Key, None] = {}
        # How many sessions have a part in each shared subscription, by its virtual host and queue.
        self.sharers: Counter[tuple[str, str]] = Counter()
        self.watchers: list[Callable[[Key, SessionRecord | None], None]] = []
        self._registers = registers
        registers.watchers[SESSION] = self._changed

    def get(self, key: Key) -> SessionRecord | None:
        return _decode(self._registers.get(SESSION, key[0], key[1].encode()))

    def served_by(self, vhost: str, queue: str) -> list[Key]:
        client_id = queue.removeprefix(SESSION_QUEUE_PREFIX)
        if len(encode_text(client_id)) < MAX_NAME_BYTES:
            return [(vhost, client_id)] if (vhost, client_id) in self.keys else []
        return [key for key in self.keys if key[0] == vhost and session_queue(key[1]) == queue]

    def put(self, key: Key, record: SessionRecord | None) -> None:
        if record is not None or key in self.keys:
            self._registers.put(SESSION, key[0], key[1].encode(), encode_table(attrs.asdict(record)) if record else b"")

    def _changed(self, vhost: str, name: bytes, old: bytes, new: bytes) -> None:
        key, record = (vhost, name.decode()), _decode(new)
        for change, each in ((1, record), (-1, _decode(old))):
            for text, _, _ in each.shares if each else ():
                group = vhost, share_queue(text)
                self.sharers[group] += change
                if not self.sharers[group]:
                    del self.sharers[group]
        if record is None:
            del self.keys[key]
        else:
            self.keys[key] = None
        for watcher in self.watchers:
            watcher(key, record)


def session_queue(client_id: str) -> str:
    return SESSION_QUEUE_PREFIX + _fitted(client_id.encode())


def share_queue(text: bytes) -> str:
    return SHARE_QUEUE_PREFIX + _fitted(text.removeprefix(SHARE_PREFIX))


def _fitted(name: bytes) -> str:
    if len(name) < MAX_NAME_BYTES:
        return name.decode()
    # Longer than any name that is kept whole, so it cannot be one.
    start = name[: MAX_NAME_BYTES - 32].decode(errors="ignore")
    return start + hashlib.sha256(name).hexdigest()[:40]


def _decode(value: bytes) -> SessionRecord | None:
    if not value:
        return None
    table = decode_table(value)
    table["will"] = table["will"] and Will(**table["will"])
    return SessionRecord(**table)
