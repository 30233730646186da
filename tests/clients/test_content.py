"""Properties and bodies cross members unchanged."""

import datetime
import decimal
import random

import pytest
from pika.spec import Basic, BasicProperties

from tests.support.clients import get, publish
from tests.support.wire import BODY, FRAME_MAX, FRAME_OVERHEAD, channel_error, frame, header_frame, method_frame

FULL_FRAME = FRAME_MAX - FRAME_OVERHEAD
MAX_MESSAGE_BYTES = 16 << 20


def noise(size):
    return random.Random(size).randbytes(size)


def test_every_property_arrives(publisher, reader, queue):
    headers = {
        "text": "é",
        "flag": True,
        "small": -1,
        "large": 2**40,
        "decimal": decimal.Decimal("3.14"),
        "time": datetime.datetime(2020, 1, 2, 3, 4, 5, tzinfo=datetime.UTC),
        "void": None,
        "bytes": b"\xff\x00",
        "nested": {"list": [1, "two", {"three": []}]},
    }
    properties = BasicProperties(
        content_type="text/plain",
        content_encoding="utf-8",
        headers=headers,
        delivery_mode=2,
        priority=3,
        correlation_id="correlation",
        reply_to="replies",
        expiration="600000",
        message_id="message",
        timestamp=1_600_000_000,
        type="kind",
        user_id="guest",
        app_id="application",
    )
    publisher.basic_publish("", queue, b"m", properties)
    assert get(reader, queue).properties == properties


def test_a_message_without_properties_gains_none(publisher, reader, queue):
    publish(publisher, queue, [b"m"])
    assert get(reader, queue).properties == BasicProperties()


@pytest.mark.parametrize("size", [0, 1, FULL_FRAME, FULL_FRAME + 1, 2 * FULL_FRAME, 3_000_001])
def test_a_body_arrives_whole_and_so_does_the_next(wire, publisher, queue, size):
    wire.call(Basic.Consume(queue=queue))
    publish(publisher, queue, [noise(size), b"next"])
    assert wire.delivery().body == noise(size)
    assert wire.delivery().body == b"next"


@pytest.mark.parametrize("published_with", [8192, FRAME_MAX])
def test_a_body_is_cut_to_each_consumers_frame_max(cluster, new_exchange, bound_queue, published_with):
    exchange = new_exchange("fanout")
    limits = [8192, 10_000, FRAME_MAX, 20_000]
    consumers = [cluster.wire(at % 3, frame_max=limit) for at, limit in enumerate(limits)]
    for consumer in consumers:
        consumer.call(Basic.Consume(queue=bound_queue(exchange)))
    bodies = [noise(9000), noise(300_001)]
    sender = cluster.wire(0, frame_max=published_with)
    for body in bodies:
        sender.publish(exchange, "", body)
    for consumer in consumers:
        assert [consumer.delivery().body for _ in bodies] == bodies


def test_a_large_body_reaches_a_private_queue_on_another_member(publisher, reader):
    queue = reader.queue_declare("", exclusive=True).method.queue
    publish(publisher, queue, [noise(3_000_001)])
    assert get(reader, queue).body == noise(3_000_001)


def test_a_large_body_is_returned_in_frames_that_fit(cluster, name):
    wire = cluster.wire(0, frame_max=8192)
    wire.publish("", name, noise(50_000), mandatory=True)
    assert wire.delivery(Basic.Return).body == noise(50_000)


def test_body_frames_may_be_tiny_or_empty(wire, publisher, queue):
    parts = [b"a", b"", b"b", b"\xce"]
    wire.write(method_frame(Basic.Publish(routing_key=queue)), header_frame(3), *(frame(BODY, part) for part in parts))
    assert get(publisher, queue).body == b"ab\xce"


def test_the_largest_message_crosses_members(wire, publisher, queue):
    body = noise(4096) * (MAX_MESSAGE_BYTES // 4096)
    wire.call(Basic.Consume(queue=queue, no_ack=True))
    publish(publisher, queue, [body])
    intact = wire.delivery().body == body
    assert intact


def test_a_message_over_the_limit_is_refused_with_406(wire, queue):
    wire.publish("", queue, bytes(MAX_MESSAGE_BYTES + 1))
    assert wire.refusal() == channel_error(406, Basic.Publish)
    assert str(MAX_MESSAGE_BYTES) in wire.reason
