"""Clients on different members must not be able to tell that they face more than one broker."""

import concurrent.futures

import pytest
from pika.exceptions import ChannelClosedByBroker

from tests.support.clients import Consumer, counts, get, numbered, publish, queue_exists, receive, routes
from tests.support.waiting import eventually


@pytest.fixture
def channels(cluster):
    return [cluster.channel(member) for member in range(3)]


def race(channels, attempt):
    """Run attempt(channel, member) on all members at once; return the reply codes, 200 for success, sorted."""

    def outcome(member):
        try:
            attempt(channels[member].connection.channel(), member)
        except ChannelClosedByBroker as error:
            return error.reply_code
        return 200

    with concurrent.futures.ThreadPoolExecutor(len(channels)) as pool:
        return sorted(pool.map(outcome, range(len(channels))))


def test_a_backlog_left_on_every_member_reaches_one_late_consumer(channels, queue):
    for member, channel in enumerate(channels):
        publish(channel, queue, numbered(30, 100 * member))
    consumer = Consumer(channels[1], queue, prefetch=5)
    receive(90, consumer)
    for member in range(3):
        assert [body for body in consumer.bodies if int(body) // 100 == member] == numbered(30, 100 * member)


def test_consumers_take_turns_whichever_member_they_are_on(cluster, publisher, queue):
    consumers = [Consumer(cluster.channel(member), queue, prefetch=200) for member in (0, 1, 1, 2)]
    publish(publisher, queue, numbered(200))
    receive(200, *consumers)
    assert all(45 <= len(consumer.bodies) <= 55 for consumer in consumers)


def test_each_message_from_every_member_goes_to_exactly_one_consumer(cluster, queue):
    consumers = [Consumer(cluster.channel(member), queue, prefetch=20) for member in range(3)]
    wires = [cluster.wire(member) for member in range(3)]
    for n, body in enumerate(numbered(900)):
        wires[n % 3].publish("", queue, body)
    receive(900, *consumers)
    assert sorted((body for consumer in consumers for body in consumer.bodies), key=int) == numbered(900)
    assert not any(flag for consumer in consumers for flag in consumer.redelivered)


def test_nothing_waits_behind_a_busy_consumer(channels, queue):
    busy, idle = Consumer(channels[1], queue, prefetch=1, ack=False), Consumer(channels[2], queue, prefetch=1)
    for channel in channels:
        publish(channel, queue, numbered(15))
    receive(45, busy, idle)
    assert len(busy.bodies) == 1
    assert not any(idle.redelivered)


def test_count_get_purge_and_delete_see_the_whole_queue(channels, queue):
    publish(channels[0], queue, numbered(3))
    publish(channels[1], queue, numbered(4))
    assert counts(channels[2], queue) == (7, 0)
    first = get(channels[2], queue)
    assert (first.body, first.method.message_count) == (b"0", 6)
    assert channels[2].queue_purge(queue).method.message_count == 6
    publish(channels[0], queue, numbered(2))
    publish(channels[2], queue, numbered(1))
    assert channels[1].queue_delete(queue).method.message_count == 3


def test_count_and_purge_see_what_waits_for_a_full_consumer(channels, queue):
    consumer = Consumer(channels[2], queue, prefetch=1, ack=False)
    for channel in channels:
        publish(channel, queue, numbered(3))
    receive(1, consumer)
    eventually(lambda: counts(channels[1], queue), (8, 1))
    assert channels[1].queue_purge(queue).method.message_count == 8
    channels[2].basic_ack(consumer.tags[0])
    publish(channels[0], queue, [b"marker"])
    receive(2, consumer)
    assert consumer.bodies[1] == b"marker"


def test_an_auto_delete_queue_lasts_until_the_last_consumer_anywhere(channels, new_queue):
    queue = new_queue(auto_delete=True)
    Consumer(channels[1], queue)
    Consumer(channels[2], queue)
    channels[1].connection.close()
    eventually(lambda: counts(channels[0], queue), (0, 1))
    channels[2].connection.close()
    eventually(lambda: queue_exists(channels[0], queue), False)


def test_of_conflicting_declares_on_three_members_exactly_one_wins(channels, new_name):
    kinds = ["direct", "topic", "fanout"]
    for name in [new_name() for _ in range(10)]:
        codes = race(channels, lambda channel, member, name=name: channel.exchange_declare(name, kinds[member]))
        assert codes == [200, 406, 406]


def test_equal_declares_on_three_members_all_succeed(channels, new_name):
    for name in [new_name() for _ in range(10)]:
        assert race(channels, lambda channel, _, name=name: channel.queue_declare(name, durable=True)) == [200] * 3


def test_of_three_claims_to_a_private_name_exactly_one_wins(channels, new_name):
    for name in [new_name() for _ in range(10)]:
        codes = race(channels, lambda channel, _, name=name: channel.queue_declare(name, exclusive=True))
        assert codes == [200, 405, 405]


def test_of_three_exclusive_consumers_exactly_one_wins(channels, new_queue):
    for queue in [new_queue() for _ in range(10)]:
        codes = race(channels, lambda channel, _, queue=queue: Consumer(channel, queue, exclusive=True))
        assert codes == [200, 403, 403]


def test_a_confirmed_binding_routes_at_once_on_every_member(channels, new_exchange, queue):
    exchange = new_exchange("direct")
    for n in range(100):
        channels[n % 3].queue_bind(queue, exchange, str(n))
        assert routes(channels[(n + 1) % 3], exchange, str(n))
    assert counts(channels[0], queue) == (100, 0)
