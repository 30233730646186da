"""x-single-active-consumer: one consumer in the whole cluster is served, and the others wait their turn."""

import pytest

from tests.support.clients import Consumer, counts, get, numbered, publish, receive, refused
from tests.support.waiting import eventually


@pytest.fixture
def queue(new_queue):
    return new_queue(arguments={"x-single-active-consumer": True})


def test_only_the_first_consumer_is_served_but_all_are_counted(cluster, publisher, declarer, queue):
    first, *waiting = (Consumer(cluster.channel(member), queue) for member in (2, 2, 1, 0))
    publish(publisher, queue, numbered(5))
    publish(declarer, queue, numbered(5, 5))
    receive(10, first, *waiting)
    assert first.bodies == numbered(10)
    assert counts(publisher, queue) == (0, 4)


def test_a_full_active_consumer_is_waited_for_though_get_still_works(publisher, declarer, reader, queue):
    active, waiting = Consumer(reader, queue, prefetch=1, ack=False), Consumer(declarer, queue)
    publish(publisher, queue, numbered(3))
    receive(1, active, waiting)
    assert get(publisher, queue).body == b"1"
    reader.basic_ack(active.tags[0])
    receive(2, active, waiting)
    assert active.bodies == [b"0", b"2"]


@pytest.mark.parametrize("closing", ["channel", "connection"])
def test_the_next_consumer_inherits_the_unacknowledged_messages(cluster, publisher, reader, queue, closing):
    active = Consumer(reader, queue, prefetch=2, ack=False)
    second, third = Consumer(cluster.channel(0), queue), Consumer(cluster.channel(1), queue)
    publish(publisher, queue, numbered(4))
    receive(2, active)
    (reader if closing == "channel" else reader.connection).close()
    receive(4, second, third)
    assert sorted(zip(second.bodies, second.redelivered, strict=True)) == [
        (b"0", True),
        (b"1", True),
        (b"2", False),
        (b"3", False),
    ]


def test_cancel_hands_over_at_once_and_leaves_deliveries_outstanding(publisher, declarer, reader, queue):
    active, waiting = Consumer(reader, queue, prefetch=1, ack=False), Consumer(declarer, queue)
    publish(publisher, queue, numbered(2))
    receive(1, active)
    active.cancel()
    receive(1, waiting)
    reader.basic_reject(active.tags[0], requeue=True)
    receive(2, waiting)
    assert waiting.bodies == [b"1", b"0"]


def test_a_waiting_consumer_that_leaves_changes_nothing(publisher, declarer, reader, queue):
    active, leaving, waiting = (Consumer(channel, queue) for channel in (reader, declarer, publisher))
    leaving.cancel()
    publish(publisher, queue, numbered(3))
    receive(3, active, waiting)
    assert active.bodies == numbered(3)


def test_priority_unseats_no_one_but_picks_the_successor_and_then_age_does(cluster, publisher, queue):
    consumers = [
        Consumer(cluster.channel(member), queue, arguments={"x-priority": priority})
        for member, priority in ((0, 0), (1, 1), (2, 9), (0, 9))
    ]
    for turn in (0, 2, 3, 1):
        publish(publisher, queue, [b"m"])
        receive(1, consumers[turn])
        consumers[turn].cancel()


def test_an_exclusive_consumer_is_refused_with_403_even_alone(reader, queue):
    with refused(403):
        Consumer(reader, queue, exclusive=True)


def test_deleting_the_queue_cancels_the_waiting_consumers_too(publisher, declarer, reader, queue):
    consumers = [Consumer(reader, queue), Consumer(declarer, queue)]
    publisher.queue_delete(queue)
    eventually(lambda: [consumer.poll().cancelled for consumer in consumers], [True, True])


def test_false_means_an_ordinary_queue(publisher, declarer, reader, new_queue):
    queue = new_queue(arguments={"x-single-active-consumer": False})
    consumers = [Consumer(channel, queue, prefetch=1, ack=False) for channel in (declarer, reader)]
    publish(publisher, queue, numbered(2))
    receive(2, *consumers)
