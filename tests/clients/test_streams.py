import datetime

import pytest
from pika.exceptions import ConnectionClosedByBroker

from tests.support.clients import Consumer, counts, numbered, publish, receive, refused
from tests.support.waiting import eventually


@pytest.fixture
def new_stream(new_queue):
    return lambda more=None: new_queue(arguments={"x-queue-type": "stream"} | (more or {}))


@pytest.fixture
def stream(new_stream, publisher):
    """It has the messages 0 to 4."""
    name = new_stream()
    publish(publisher, name, numbered(5), headers={"mine": "kept"}, content_type="text/plain")
    return name


def reading(channel, stream, offset, prefetch=10, **options):
    return Consumer(
        channel, stream, prefetch, arguments={} if offset is None else {"x-stream-offset": offset}, **options
    )


def offsets(consumer):
    return [delivery.properties.headers["x-stream-offset"] for delivery in consumer.deliveries]


@pytest.mark.parametrize(
    ("offset", "first"),
    [
        ("first", 0),
        ("last", 4),
        ("next", 5),
        (None, 5),
        (3, 3),
        (-1, 0),
        (6, 6),
        ("1D", 0),
        (datetime.datetime(2020, 1, 1), 0),
        (datetime.datetime(2100, 1, 1), 5),
    ],
)
def test_a_consumer_starts_at_its_offset_and_follows_the_end(stream, publisher, reader, offset, first):
    consumer = reading(reader, stream, offset)
    publish(publisher, stream, numbered(2, 5))
    receive(7 - first, consumer)
    assert consumer.bodies == numbered(7)[first:] and offsets(consumer) == list(range(first, 7))


def test_every_member_reads_every_message_with_its_properties(cluster, stream):
    consumers = [reading(cluster.channel(member), stream, "first", prefetch=2) for member in range(3)]
    receive(15, *consumers)
    for consumer in consumers:
        properties = consumer.deliveries[3].properties
        assert consumer.bodies == numbered(5)
        assert (properties.content_type, properties.headers) == ("text/plain", {"mine": "kept", "x-stream-offset": 3})


@pytest.mark.qcluster_only
def test_members_without_a_replica_read_from_one_that_has(cluster, new_stream, publisher):
    stream = new_stream({"x-initial-cluster-size": 1})
    publish(publisher, stream, numbered(3))
    consumers = [reading(cluster.channel(member), stream, "first") for member in range(3)]
    receive(9, *consumers)
    publish(publisher, stream, numbered(3, 3))
    receive(18, *consumers)
    assert [consumer.bodies for consumer in consumers] == [numbered(6)] * 3


def test_a_republished_message_gets_its_new_offset(new_stream, publisher, reader):
    stream = new_stream()
    publish(publisher, stream, [b"m"], headers={"x-stream-offset": 77})
    consumer = reading(reader, stream, "first")
    receive(1, consumer)
    assert offsets(consumer) == [0]


def test_prefetch_holds_and_a_nack_only_makes_room(stream, reader):
    consumer = reading(reader, stream, "first", prefetch=2, ack=False)
    receive(2, consumer)
    reader.basic_nack(consumer.tags[-1], multiple=True)
    receive(4, consumer)
    assert consumer.bodies == numbered(4)


@pytest.mark.qcluster_only
@pytest.mark.parametrize(("limit", "left"), [({"x-max-length-bytes": 3000}, 3), ({"x-max-age": "1s"}, 0)])
def test_retention_drops_the_oldest_and_offsets_go_on(new_stream, publisher, reader, limit, left):
    stream = new_stream(limit)
    publish(publisher, stream, [b"." * 200_000] * 3 + [b"." * 1000] * 3)
    eventually(lambda: counts(reader, stream)[0] == left)
    consumer = reading(reader, stream, 0)
    publish(publisher, stream, [b"new"])
    receive(left + 1, consumer)
    assert offsets(consumer) == list(range(6 - left, 7))


def test_deleting_a_stream_cancels_its_consumers(stream, declarer, reader):
    consumer = reading(reader, stream, "next")
    declarer.queue_delete(stream)
    eventually(lambda: consumer.poll().cancelled)


def test_a_consumer_needs_a_prefetch(stream, reader):
    with refused(406, "prefetch"):
        reading(reader, stream, "first", prefetch=0)


@pytest.mark.qcluster_only
@pytest.mark.parametrize("offset", ["soon", True, ["first"]])
def test_a_bad_offset_is_refused_by_name(stream, reader, offset):
    with refused(406, "x-stream-offset"):
        reading(reader, stream, offset)


@pytest.mark.parametrize(
    "operation",
    [
        lambda channel, stream: channel.basic_get(stream),
        lambda channel, stream: channel.queue_purge(stream),
        lambda channel, stream: reading(channel, stream, "first", auto_ack=True),
    ],
    ids=["get", "purge", "no-ack"],
)
def test_what_would_consume_a_message_is_not_implemented(stream, reader, operation):
    with pytest.raises(ConnectionClosedByBroker, match=r"540.*stream"):
        operation(reader, stream)
    assert reader.is_closed
