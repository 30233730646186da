"""A publisher and a consumer that reconnect to their own member for as long as the run lasts."""

import time
from collections.abc import Callable
from functools import partial

import pika
from pika.adapters.select_connection import IOLoop
from pika.channel import Channel

from qcluster.testing import Member

RECONNECT_S = 0.05
PUBLISH_EVERY_S = 0.01
# The most publishes that wait for a confirm. It bounds what piles up for a frozen member.
WINDOW = 500
PREFETCH = 50
BODY_BYTES = 100
OFFSET = "x-stream-offset"
PERSISTENT = pika.BasicProperties(delivery_mode=2)

Record = Callable[..., None]


class Client:
    def __init__(self, name: str, member: Member, queues: list[str], loop: IOLoop, record: Record) -> None:
        self.name = name
        self._queues = queues
        self._loop = loop
        self._record = partial(record, member=member.name)
        self._parameters = pika.URLParameters(member.amqp_url)
        self._channel: Channel | None = None
        # Counts this client's channels. Each connection has one.
        self._channels = 0

    def connect(self) -> None:
        pika.SelectConnection(
            self._parameters,
            on_open_callback=lambda connection: connection.channel(on_open_callback=self._on_channel),
            on_open_error_callback=self._connect_later,
            on_close_callback=self._connect_later,
            custom_ioloop=self._loop,
        )

    def _connect_later(self, *_: object) -> None:
        self._loop.call_later(RECONNECT_S, self.connect)

    def _on_channel(self, channel: Channel) -> None:
        self._channel = channel
        self._channels += 1
        self._record("connect", client=self.name, channel=self._channels)
        channel.add_on_close_callback(self._on_channel_closed)
        self._begin(channel)

    def _on_channel_closed(self, channel: Channel, reason: Exception) -> None:
        self._channel = None
        self._record("disconnect", client=self.name, channel=self._channels, reason=repr(reason))
        # Later, because this may be one step of the connection's own closing.
        self._loop.call_later(0, lambda: channel.connection.is_open and channel.connection.close())

    def _begin(self, channel: Channel) -> None:
        raise NotImplementedError


class Publisher(Client):
    """Sends numbered messages to its queues in turn. It never sends one twice, so every repeat is the broker's."""

    def __init__(self, *arguments, rate: float) -> None:
        super().__init__(*arguments)
        self.is_publishing = True
        self._rate = rate
        self._number = 0
        self._tag = 0
        self._unconfirmed: dict[int, dict[str, object]] = {}

    @property
    def is_waiting(self) -> bool:
        return self._channel is not None and bool(self._unconfirmed)

    def _begin(self, channel: Channel) -> None:
        self._tag, self._unconfirmed = 0, {}
        channel.confirm_delivery(self._on_confirm, lambda _: self._publish(channel, time.monotonic()))

    def _publish(self, channel: Channel, due: float) -> None:
        if not channel.is_open or not self.is_publishing:
            return
        now = time.monotonic()
        while due <= now and len(self._unconfirmed) < WINDOW:
            due += 1 / self._rate
            self._number += 1
            self._tag += 1
            queue = self._queues[self._number % len(self._queues)]
            fields = self._unconfirmed[self._tag] = {"publisher": self.name, "number": self._number, "queue": queue}
            self._record("publish", **fields, channel=self._channels)
            channel.basic_publish("", queue, f"{self.name} {self._number}".ljust(BODY_BYTES), PERSISTENT)
        self._loop.call_later(PUBLISH_EVERY_S, partial(self._publish, channel, max(due, now)))

    def _on_confirm(self, frame: pika.frame.Method) -> None:
        method = frame.method
        last = method.delivery_tag
        for tag in [tag for tag in self._unconfirmed if tag <= last] if method.multiple else [last]:
            self._record("confirm" if isinstance(method, pika.spec.Basic.Ack) else "nack", **self._unconfirmed.pop(tag))


class Consumer(Client):
    def _begin(self, channel: Channel) -> None:
        channel.add_on_cancel_callback(lambda _: channel.is_open and channel.close(reply_text="consumer cancelled"))
        channel.basic_qos(prefetch_count=PREFETCH)
        for queue in self._queues:
            channel.basic_consume(queue, partial(self._on_message, queue), arguments=self._arguments(queue))

    def _arguments(self, queue: str) -> dict[str, object]:
        return {}

    def _note_place(self, queue: str, properties: pika.BasicProperties) -> dict[str, int]:
        return {}

    def _on_message(
        self, queue: str, channel: Channel, method: pika.spec.Basic.Deliver, properties, body: bytes
    ) -> None:
        publisher, number = body.decode().split()
        fields = {"consumer": self.name, "publisher": publisher, "number": int(number), "queue": queue}
        self._record("deliver", **fields, redelivered=method.redelivered, **self._note_place(queue, properties))
        if channel.is_open:
            channel.basic_ack(method.delivery_tag)
            self._record("ack", **fields)


class StreamConsumer(Consumer):
    """Reads each stream from its start, and after a reconnect goes on where it was."""

    def __init__(self, *arguments) -> None:
        super().__init__(*arguments)
        self._next = dict.fromkeys(self._queues, 0)

    def _arguments(self, queue: str) -> dict[str, object]:
        return {OFFSET: self._next[queue]}

    def _note_place(self, queue: str, properties: pika.BasicProperties) -> dict[str, int]:
        offset = properties.headers[OFFSET]
        self._next[queue] = offset + 1
        return {"offset": offset}
