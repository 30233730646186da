"""Quorum queues, with the declarer, the publisher and the consumer on different members."""

import pytest

from tests.support.clients import (
    Consumer,
    accepts,
    counts,
    drain,
    get,
    numbered,
    publish,
    queue_exists,
    receive,
    refused,
    reject,
    take,
)
from tests.support.waiting import eventually

QUORUM = {"x-queue-type": "quorum"}


@pytest.fixture
def quorum(new_queue):
    """quorum(**arguments): the name of a new quorum queue, with x- before each argument."""
    return lambda **more: new_queue(arguments=QUORUM | {f"x-{k.replace('_', '-')}": v for k, v in more.items()})


def dead_letters_to(queue):
    return {"dead_letter_exchange": "", "dead_letter_routing_key": queue}


def test_messages_from_every_member_come_out_in_the_order_of_their_confirms(cluster, quorum, reader):
    queue = quorum()
    channels = [cluster.channel(member) for member in range(3)]
    for number in range(30):
        publish(channels[number % 3], queue, numbered(1, number))
    consumer = Consumer(reader, queue, prefetch=4)
    receive(30, consumer)
    assert consumer.bodies == numbered(30) and not any(consumer.redelivered)


def test_get_count_purge_and_delete_work_from_any_member(cluster, quorum, publisher):
    queue = quorum()
    publish(publisher, queue, numbered(9))
    assert [take(cluster.channel(member), queue, 1)[0] for member in range(3)] == numbered(3)
    channel = cluster.channel(2)
    eventually(lambda: counts(channel, queue) == (6, 0))
    assert channel.queue_purge(queue).method.message_count == 6
    publish(publisher, queue, [b"later"])
    assert drain(channel, queue) == [b"later"]
    channel.queue_delete(queue)
    assert not queue_exists(channel, queue)


def test_a_body_of_many_blocks_arrives_whole(quorum, publisher, reader):
    queue, body = quorum(), bytes(range(256)) * 8192
    publish(publisher, queue, [b"small", body, b"small"])
    assert take(reader, queue, 3) == [b"small", body, b"small"]


def test_a_message_that_keeps_coming_back_is_counted_and_then_dead_lettered(quorum, queue, publisher, reader):
    work = quorum(delivery_limit=2, **dead_letters_to(queue))
    publish(publisher, work, [b"poison"], headers={"mine": 1})
    seen = []
    for _ in range(3):
        delivery = get(reader, work, auto_ack=False)
        seen.append(delivery.properties.headers)
        reader.basic_nack(delivery.method.delivery_tag)
    assert seen == [{"mine": 1}, {"mine": 1, "x-delivery-count": 1}, {"mine": 1, "x-delivery-count": 2}]
    headers = get(reader, queue).properties.headers
    assert headers["x-first-death-reason"] == "delivery_limit" and "x-delivery-count" not in headers
    assert drain(reader, work) == []


def test_a_closed_channel_counts_as_a_return(cluster, quorum, publisher, reader):
    queue, first = quorum(), cluster.channel(1)
    publish(publisher, queue, [b"m"])
    receive(1, Consumer(first, queue, prefetch=1, ack=False))
    first.close()
    assert get(reader, queue).properties.headers == {"x-delivery-count": 1}


def test_expired_and_rejected_messages_go_to_another_quorum_queue(quorum, publisher, reader):
    grave = quorum()
    work = quorum(**dead_letters_to(grave))
    publish(publisher, work, [b"expires"], expiration="10")
    assert get(reader, grave).properties.headers["x-first-death-reason"] == "expired"
    publish(publisher, work, [b"rejected"])
    reject(reader, work)
    assert get(reader, grave).body == b"rejected"


@pytest.mark.qcluster_only
def test_an_at_least_once_dead_letter_waits_for_a_queue_to_take_it(quorum, name, declarer, publisher, reader):
    work = quorum(dead_letter_strategy="at-least-once", overflow="reject-publish", **dead_letters_to(name))
    publish(publisher, work, [b"one", b"two"])
    reject(reader, work)
    reject(reader, work)
    assert counts(reader, work) == (0, 0)
    declarer.queue_declare(name, durable=True, arguments={"x-max-length": 1, "x-overflow": "reject-publish"})
    assert sorted(take(reader, name, 2)) == [b"one", b"two"]


def test_a_length_limit_drops_the_oldest(quorum, publisher, reader):
    queue = quorum(max_length=3)
    publish(publisher, queue, numbered(8))
    assert drain(reader, queue) == numbered(3, 5)


@pytest.mark.qcluster_only
@pytest.mark.parametrize("limit", [{"max_length": 2}, {"max_length_bytes": 9}])
def test_a_full_queue_refuses_exactly_what_does_not_fit(quorum, publisher, reader, limit):
    queue = quorum(overflow="reject-publish", **limit)
    assert [accepts(publisher, queue, b"four") for _ in range(4)] == [True, True, False, False]
    take(reader, queue, 1)
    eventually(lambda: accepts(publisher, queue, b"next"))
    assert drain(reader, queue) == [b"four", b"next"]


def test_a_single_active_consumer_hands_over_to_another_member(cluster, quorum, publisher):
    queue = quorum(single_active_consumer=True)
    first, second = (Consumer(cluster.channel(member), queue, prefetch=10) for member in (1, 2))
    publish(publisher, queue, numbered(5))
    receive(5, first, second)
    first.cancel()
    publish(publisher, queue, numbered(5, 5))
    receive(10, first, second)
    assert (first.bodies, second.bodies) == (numbered(5), numbered(5, 5))


def test_the_consumer_of_higher_priority_is_served_while_it_has_room(cluster, quorum, publisher):
    queue = quorum()
    low = Consumer(cluster.channel(1), queue, prefetch=10, ack=False)
    high = Consumer(cluster.channel(2), queue, prefetch=3, ack=False, arguments={"x-priority": 5})
    publish(publisher, queue, numbered(5))
    receive(5, low, high)
    assert (high.bodies, low.bodies) == (numbered(3), numbered(2, 3))


def test_a_transaction_commits_into_a_quorum_queue(cluster, quorum, reader):
    queue, channel = quorum(), cluster.connect(0).channel()
    channel.tx_select()
    publish(channel, queue, numbered(3))
    channel.tx_commit()
    assert take(reader, queue, 3) == numbered(3)


@pytest.mark.parametrize("kind", ["quorum", "stream"])
@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ({"durable": False}, "non-durable"),
        ({"exclusive": True}, "exclusive"),
        ({"auto_delete": True}, "auto-delete"),
        ({"queue": ""}, "server-named"),
    ],
)
def test_flags_that_a_replicated_queue_cannot_honour_are_refused(declarer, name, kind, flags, reason):
    with refused(406, reason):
        declarer.queue_declare(**{"queue": name, "durable": True} | flags, arguments={"x-queue-type": kind})


@pytest.mark.parametrize(
    ("kind", "argument", "value"),
    [
        ("quorum", "x-max-priority", 3),
        ("quorum", "x-max-age", "1D"),
        ("quorum", "x-quorum-initial-group-size", 0),
        ("quorum", "x-dead-letter-strategy", "sometimes"),
        ("stream", "x-message-ttl", 5),
        ("stream", "x-max-length", 5),
        ("stream", "x-dead-letter-exchange", "x"),
        pytest.param("stream", "x-max-age", "soon", marks=pytest.mark.qcluster_only),
    ],
)
def test_arguments_that_a_type_cannot_honour_are_refused_by_name(declarer, name, kind, argument, value):
    with refused(406, argument):
        declarer.queue_declare(name, durable=True, arguments={"x-queue-type": kind, argument: value})
