"""Small conveniences over pika's blocking channels."""

import contextlib
from collections.abc import Iterable, Iterator

import pika
import pytest
from pika.adapters.blocking_connection import BlockingChannel
from pika.exceptions import ChannelClosedByBroker, NackError, UnroutableError

from tests.support.waiting import eventually
from tests.support.wire import Delivery


def numbered(count: int, start: int = 0) -> list[bytes]:
    return [b"%d" % n for n in range(start, start + count)]


def publish(channel: BlockingChannel, key: str, bodies: Iterable[bytes], exchange: str = "", **properties) -> None:
    for body in bodies:
        channel.basic_publish(exchange, key, body, pika.BasicProperties(**properties))


def routes(channel: BlockingChannel, exchange: str, key: str = "", **properties) -> bool:
    """Publish one message on a confirming channel, and tell whether any queue took it."""
    try:
        channel.basic_publish(exchange, key, b"probe", pika.BasicProperties(**properties), mandatory=True)
    except UnroutableError:
        return False
    return True


def is_unroutable(channel: BlockingChannel, exchange: str, key: str = "") -> bool:
    """For waiting on a queue to go: a nack, from one that is on its way out, means not yet."""
    try:
        return not routes(channel, exchange, key)
    except NackError:
        return False


def accepts(channel: BlockingChannel, key: str, body: bytes, exchange: str = "") -> bool:
    """Publish one message on a confirming channel, and tell an ack from a nack."""
    try:
        channel.basic_publish(exchange, key, body)
    except NackError:
        return False
    return True


class Consumer:
    """Collects deliveries while `receive` runs. With `prefetch`, it first sets the channel's per-consumer limit."""

    def __init__(self, channel: BlockingChannel, queue: str, prefetch: int | None = None, ack=True, **options) -> None:
        self.channel = channel
        self.deliveries: list[Delivery] = []
        self.cancelled = False
        self._ack = ack and not options.get("auto_ack")
        if prefetch is not None:
            channel.basic_qos(prefetch_count=prefetch)
        channel.add_on_cancel_callback(self._on_cancel)
        self.tag = channel.basic_consume(queue, self._on_message, **options)

    @property
    def bodies(self) -> list[bytes]:
        return [delivery.body for delivery in self.deliveries]

    @property
    def tags(self) -> list[int]:
        return [delivery.method.delivery_tag for delivery in self.deliveries]

    @property
    def redelivered(self) -> list[bool]:
        return [delivery.method.redelivered for delivery in self.deliveries]

    def poll(self) -> "Consumer":
        """Take in what has arrived."""
        self.channel.connection.process_data_events(0)
        return self

    def cancel(self) -> None:
        self.channel.basic_cancel(self.tag)

    def _on_message(self, channel, method, properties, body) -> None:
        self.deliveries.append(Delivery(method, properties, body))
        if self._ack:
            channel.basic_ack(method.delivery_tag)

    def _on_cancel(self, frame) -> None:
        self.cancelled |= frame.method.consumer_tag == self.tag


def receive(count: int, *consumers: Consumer) -> None:
    """Wait until the consumers hold `count` messages between them, and check that a round trip brings no more."""
    __tracebackhide__ = True

    def total() -> int:
        return sum(len(consumer.poll().deliveries) for consumer in consumers)

    with contextlib.suppress(AssertionError):
        eventually(lambda: total() >= count)
    for consumer in consumers:
        round_trip(consumer.channel)
    assert total() == count


def round_trip(channel: BlockingChannel) -> None:
    """Return once the member has handled all that was sent on the channel; raise if that closed it."""
    channel.exchange_declare("amq.direct", passive=True)


def get(channel: BlockingChannel, queue: str, auto_ack: bool = True) -> Delivery:
    """Wait for one message with basic.get."""

    def attempt() -> Delivery | None:
        delivery = Delivery(*channel.basic_get(queue, auto_ack))
        return delivery if delivery.method else None

    return eventually(attempt)


def take(channel: BlockingChannel, queue: str, count: int) -> list[bytes]:
    """Wait for `count` messages with basic.get and return their bodies."""
    return [get(channel, queue).body for _ in range(count)]


def reject(channel: BlockingChannel, queue: str) -> None:
    """Wait for one message and reject it for good."""
    channel.basic_reject(get(channel, queue, auto_ack=False).method.delivery_tag, requeue=False)


def drain(channel: BlockingChannel, queue: str) -> list[bytes]:
    """Take the bodies of all the messages that are ready now."""
    bodies = []
    while (delivery := Delivery(*channel.basic_get(queue, auto_ack=True))).method:
        bodies.append(delivery.body)
    return bodies


def counts(channel: BlockingChannel, queue: str) -> tuple[int, int]:
    """The queue's ready messages and its consumers."""
    method = channel.queue_declare(queue, passive=True).method
    return method.message_count, method.consumer_count


def queue_exists(channel: BlockingChannel, queue: str) -> bool:
    """Asks on another channel of the same connection, so `channel` stays open."""
    try:
        with channel.connection.channel() as probe:
            probe.queue_declare(queue, passive=True)
    except ChannelClosedByBroker as error:
        if error.reply_code not in (404, 405):
            raise
        return error.reply_code == 405
    return True


def exchange_exists(channel: BlockingChannel, exchange: str) -> bool:
    try:
        with channel.connection.channel() as probe:
            probe.exchange_declare(exchange, passive=True)
    except ChannelClosedByBroker as error:
        if error.reply_code != 404:
            raise
        return False
    return True


@contextlib.contextmanager
def refused(code: int, mentioning: str = "") -> Iterator[None]:
    """The block must end with the broker closing the channel with this code."""
    __tracebackhide__ = True
    with pytest.raises(ChannelClosedByBroker) as caught:
        yield
    assert caught.value.reply_code == code, caught.value
    assert mentioning in caught.value.reply_text
