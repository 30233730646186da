"""Turns what happens to a traced queue's messages into events. docs/audit.md has their format."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Final, final

from mypy_extensions import mypyc_attr

from qcluster.loop.loop import Batcher, Loop
from qcluster.storage.receipt import Receipt
from qcluster.wire.message import Message
from qcluster.wire.tables import decode_table, encode_table

# The note that holds a message's id.
_NOTE: Final = "trace"
# How a table of notes goes on after its length, if that note is its only one.
_ONLY_NOTE: Final = b"\x05traceS"
_ID_AT: Final = 15
# By outcome. A message that is only returned has not reached a consumer.
_SETTLEMENTS: Final = ("ack", "reject", "requeue")


@mypyc_attr(allow_interpreted_subclasses=True)
class Recorder(Batcher):
    """Collects a turn's events, as JSON objects, for `flush`."""

    def __init__(self, loop: Loop) -> None:
        super().__init__(loop)
        self.events: list[str] = []

    def add(self, event: str) -> None:
        self.events.append(event)
        self.schedule()


class Tappable(Batcher):
    def __init__(self, loop: Loop) -> None:
        super().__init__(loop)
        # Set while it is traced.
        self.tap: Tap | None = None


@final
class Tap:
    """Of one queue. Messages without an id were published before the trace began, and are passed over."""

    def __init__(self, recorder: Recorder, queue: str, keeper: Callable[[], str]) -> None:
        self.recorder = recorder
        # The other member that publishes go to now, if any.
        self.keeper = keeper
        self._queue = json.dumps(queue)

    def record(self, event: str, message_id: str, more: str = "") -> None:
        if message_id:
            self.recorder.add(f'{{"event":"{event}","queue":{self._queue},"id":"{message_id}"{more}}}')

    def emptied(self, event: str) -> None:
        self.recorder.add(f'{{"event":"{event}","queue":{self._queue}}}')

    def relayed(self, messages: list[Message], peer: str) -> None:
        more = _peer_field(peer)
        for message in messages:
            self.record("relay", id_of(message), more)

    def delivered(self, message: Message, consumer: str, no_ack: bool) -> str:
        """Returns the id to settle it by."""
        message_id = id_of(message)
        flag = "true" if message.redelivered else "false"
        self.record("deliver", message_id, f',"consumer":{json.dumps(consumer)},"redelivered":{flag}')
        if no_ack:
            self.record("ack", message_id)
        return message_id

    def settled(self, message_id: str, outcome: int) -> None:
        self.record(_SETTLEMENTS[outcome], message_id)

    def dropped(self, message: Message, reason: str, is_dead_lettered: bool) -> None:
        self.record("dead-letter" if is_dead_lettered else "drop", id_of(message), f',"reason":"{reason}"')


@final
class Ids:
    """Names the traced messages that are published on this member."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._prefix = ""
        self._issued = 0

    def stamp(self, message: Message) -> str:
        if not self._prefix:
            self._prefix = self._loop.new_id()
        self._issued += 1
        message_id = f"{self._prefix}:{self._issued}"
        if message.notes:
            message.notes = encode_table(decode_table(message.notes) | {_NOTE: message_id})
        else:
            note = _ONLY_NOTE + len(message_id).to_bytes(4, "big") + message_id.encode()
            message.notes = len(note).to_bytes(4, "big") + note
        return message_id


@final
class RouteTap:
    """Of the traced queues that one route leads to."""

    def __init__(self, ids: Ids, taps: list[Tap]) -> None:
        self._ids = ids
        self._taps = taps

    def publish(self, message: Message, receipt: Receipt | None, channel: int) -> Receipt:
        """Returns the receipt to send it with, which the caller must release. It stands in for `receipt`."""
        parent = id_of(message)
        more = f',"channel":{channel},"priority":{message.priority}' + (f',"parent":"{parent}"' if parent else "")
        message_id = self._ids.stamp(message)
        for tap in self._taps:
            tap.record("publish", message_id, more)
            peer = tap.keeper()
            if peer:
                tap.record("relay", message_id, _peer_field(peer))
        return _TracedReceipt(self._taps, message_id, receipt)


@final
class _TracedReceipt(Receipt):
    def __init__(self, taps: list[Tap], message_id: str, publishers: Receipt | None) -> None:
        super().__init__()
        self._taps = taps
        self._message_id = message_id
        self._publishers = publishers
        if publishers is not None:
            publishers.hold()

    def finished(self) -> None:
        for tap in self._taps:
            tap.record("confirm" if self.accepted else "nack", self._message_id)
        if self._publishers is not None:
            self._publishers.release(self.accepted)


def id_of(message: Message) -> str:
    notes = message.notes
    if not notes:
        return ""
    if notes[4:11] == _ONLY_NOTE and len(notes) == _ID_AT + notes[_ID_AT - 1]:
        return notes[_ID_AT:].decode()
    return str(decode_table(notes).get(_NOTE, ""))


def _peer_field(peer: str) -> str:
    return f',"peer":{json.dumps(peer)}'
