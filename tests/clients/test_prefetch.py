"""Basic.Qos. That a limit held is shown by taking the rest of the queue through another member."""

import pytest
from pika.spec import Basic

from tests.support.clients import Consumer, get, numbered, publish, receive, take
from tests.support.wire import connection_error


@pytest.fixture
def backlog(publisher, queue):
    """A queue of ten messages."""
    publish(publisher, queue, numbered(10))
    return queue


@pytest.fixture
def check_held(declarer, backlog):
    """check_held(count, *consumers): they have had that many of the backlog, and the rest is still to be had."""

    def check(count, *consumers):
        receive(count, *consumers)
        rest = take(declarer, backlog, 10 - count)
        assert sorted(rest + [body for consumer in consumers for body in consumer.bodies]) == numbered(10)

    return check


@pytest.mark.parametrize("whole_channel", [False, True], ids=["per consumer", "per channel"])
@pytest.mark.parametrize(
    ("settle", "freed"),
    [
        pytest.param(lambda channel: None, 0, id="nothing"),
        pytest.param(lambda channel: channel.basic_ack(2), 1, id="ack"),
        pytest.param(lambda channel: channel.basic_ack(3, multiple=True), 3, id="ack multiple"),
        pytest.param(lambda channel: channel.basic_reject(1, requeue=False), 1, id="reject"),
    ],
)
def test_each_settlement_makes_room_for_one_more(reader, backlog, check_held, whole_channel, settle, freed):
    reader.basic_qos(prefetch_count=3, global_qos=whole_channel)
    consumer = Consumer(reader, backlog, ack=False)
    receive(3, consumer)
    settle(reader)
    check_held(3 + freed, consumer)


def test_zero_means_no_limit(reader, backlog):
    reader.basic_qos(prefetch_count=1)
    receive(10, Consumer(reader, backlog, prefetch=0, ack=False))


def test_each_consumer_keeps_the_limit_that_it_started_with(reader, backlog, check_held):
    first, second = Consumer(reader, backlog, prefetch=1, ack=False), Consumer(reader, backlog, prefetch=3, ack=False)
    reader.basic_qos(prefetch_count=10)
    check_held(4, first, second)
    assert (len(first.bodies), len(second.bodies)) == (1, 3)


def test_the_limit_counts_the_messages_of_all_members_together(cluster, declarer, reader, queue):
    consumer = Consumer(reader, queue, prefetch=2, ack=False)
    for member in range(3):
        publish(cluster.channel(member), queue, numbered(3, 3 * member))
    receive(2, consumer)
    assert sorted(consumer.bodies + take(declarer, queue, 7)) == numbered(9)


def test_a_channel_limit_is_shared_by_its_consumers(reader, backlog, check_held):
    reader.basic_qos(prefetch_count=3, global_qos=True)
    check_held(3, Consumer(reader, backlog, ack=False), Consumer(reader, backlog, ack=False))


def test_room_under_a_channel_limit_goes_to_another_queue(publisher, reader, new_queue):
    first, second = new_queue(), new_queue()
    reader.basic_qos(prefetch_count=1, global_qos=True)
    served, waiting = Consumer(reader, first, ack=False), Consumer(reader, second, ack=False)
    publish(publisher, first, [b"first"])
    receive(1, served)
    publish(publisher, second, [b"second"])
    receive(0, waiting)
    reader.basic_ack(served.tags[0])
    receive(1, waiting)


def test_a_channel_limit_does_not_reach_other_channels(reader, backlog, check_held):
    channels = reader, reader.connection.channel()
    for channel, limit in zip(channels, (1, 3), strict=True):
        channel.basic_qos(prefetch_count=limit, global_qos=True)
    check_held(4, *(Consumer(channel, backlog, ack=False) for channel in channels))


@pytest.mark.parametrize(("per_consumer", "per_channel", "held"), [(2, 3, 3), (2, 5, 4)])
def test_both_limits_apply_together(reader, backlog, check_held, per_consumer, per_channel, held):
    reader.basic_qos(prefetch_count=per_consumer)
    reader.basic_qos(prefetch_count=per_channel, global_qos=True)
    check_held(held, Consumer(reader, backlog, ack=False), Consumer(reader, backlog, ack=False))


def test_a_channel_limit_reaches_running_consumers_whether_lowered_or_raised(reader, backlog, check_held):
    reader.basic_qos(prefetch_count=3, global_qos=True)
    consumer = Consumer(reader, backlog, ack=False)
    receive(3, consumer)
    reader.basic_qos(prefetch_count=1, global_qos=True)
    reader.basic_ack(1)
    receive(3, consumer)
    reader.basic_qos(prefetch_count=4, global_qos=True)
    check_held(5, consumer)


@pytest.mark.parametrize("whole_channel", [False, True], ids=["per consumer", "per channel"])
def test_a_consumer_without_acknowledgements_has_no_limit(reader, backlog, whole_channel):
    reader.basic_qos(prefetch_count=1, global_qos=whole_channel)
    receive(10, Consumer(reader, backlog, auto_ack=True))


def test_get_is_neither_limited_nor_counted(reader, backlog):
    reader.basic_qos(prefetch_count=1, global_qos=True)
    assert [get(reader, backlog, auto_ack=False).body for _ in range(3)] == numbered(3)
    receive(1, Consumer(reader, backlog, ack=False))


def test_a_limit_in_bytes_is_not_implemented(wire):
    assert wire.refusal_of(Basic.Qos(prefetch_size=1000)) == connection_error(540, Basic.Qos)
