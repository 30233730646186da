"""Priorities of messages, and of consumers."""

import pytest

from tests.support.clients import Consumer, counts, drain, get, numbered, publish, receive, refused
from tests.support.waiting import eventually


@pytest.fixture
def ranked(new_queue):
    return new_queue(arguments={"x-max-priority": 5})


def test_high_goes_before_low_and_each_level_keeps_its_order_across_members(publisher, declarer, reader, ranked):
    sent = [(b"low-1", 1), (b"zero", 0), (b"none", None), (b"high-1", 5), (b"low-2", 1), (b"high-2", 5)]
    for n, (body, priority) in enumerate(sent):
        publish((publisher, declarer, reader)[n % 3], ranked, [body], priority=priority)
    consumer = Consumer(reader, ranked)
    receive(6, consumer)
    assert consumer.bodies == [b"high-1", b"high-2", b"low-1", b"low-2", b"zero", b"none"]
    assert not any(consumer.redelivered)


def test_a_priority_above_the_maximum_ranks_as_the_maximum_and_arrives_unchanged(publisher, reader, ranked):
    for priority in (4, 5, 200, 5):
        publish(publisher, ranked, [b"m"], priority=priority)
    assert [get(reader, ranked).properties.priority for _ in range(4)] == [5, 200, 5, 4]


def test_an_ordinary_queue_ignores_priorities(publisher, reader, queue):
    for priority in range(3):
        publish(publisher, queue, numbered(1, priority), priority=priority)
    assert drain(reader, queue) == numbered(3)


def test_a_late_urgent_message_overtakes_all_that_wait_for_a_full_consumer(publisher, reader, ranked):
    consumer = Consumer(reader, ranked, prefetch=1, ack=False)
    publish(publisher, ranked, numbered(5))
    receive(1, consumer)
    publish(publisher, ranked, [b"urgent"], priority=5)
    reader.basic_ack(consumer.tags[0])
    receive(2, consumer)
    assert consumer.bodies == [b"0", b"urgent"]


def test_a_requeued_message_returns_to_its_place_in_its_level(publisher, reader, ranked):
    publish(publisher, ranked, [b"first", b"second"], priority=1)
    tag = get(reader, ranked, auto_ack=False).method.delivery_tag
    publish(publisher, ranked, [b"urgent"], priority=5)
    reader.basic_reject(tag, requeue=True)
    eventually(lambda: counts(reader, ranked), (3, 0))
    assert drain(reader, ranked) == [b"urgent", b"first", b"second"]


def test_count_and_purge_see_every_level(publisher, reader, ranked):
    for priority in range(6):
        publish(publisher, ranked, [b"m"], priority=priority)
    assert counts(reader, ranked) == (6, 0)
    assert reader.queue_purge(ranked).method.message_count == 6


def test_a_consumer_is_served_only_while_those_above_it_are_full(cluster, publisher, queue):
    low, default, high = (
        Consumer(cluster.channel(2), queue, prefetch=2, ack=False, arguments=arguments)
        for arguments in ({"x-priority": -1}, None, {"x-priority": 5})
    )
    publish(publisher, queue, numbered(6))
    receive(6, low, default, high)
    assert [high.bodies, default.bodies, low.bodies] == [numbered(2), numbered(2, 2), numbered(2, 4)]


def test_consumers_of_equal_priority_take_turns(cluster, publisher, queue):
    consumers = [Consumer(cluster.channel(2), queue, arguments={"x-priority": priority}) for priority in (3, 1, 3)]
    publish(publisher, queue, numbered(10))
    receive(10, *consumers)
    assert [len(consumer.bodies) for consumer in consumers] == [5, 0, 5]


def test_a_standby_on_another_member_is_served_once_the_preferred_consumer_leaves(publisher, declarer, reader, queue):
    standby = Consumer(declarer, queue)
    preferred = Consumer(reader, queue, arguments={"x-priority": 1})
    publish(publisher, queue, numbered(5))
    receive(5, standby, preferred)
    assert preferred.bodies == numbered(5)
    preferred.cancel()
    publish(publisher, queue, numbered(2))
    receive(2, standby)


def test_nothing_waits_for_a_full_preferred_consumer_on_another_member(publisher, declarer, reader, queue):
    preferred = Consumer(reader, queue, prefetch=1, ack=False, arguments={"x-priority": 1})
    standby = Consumer(declarer, queue)
    publish(publisher, queue, numbered(10))
    receive(10, standby, preferred)
    assert len(preferred.bodies) == 1


@pytest.mark.parametrize("priority", ["5", True])
def test_a_consumer_priority_that_is_no_integer_is_refused_with_406(reader, queue, priority):
    with refused(406, "x-priority"):
        Consumer(reader, queue, arguments={"x-priority": priority})
