"""Exclusive queues, which live on their declarer's member and take messages from all."""

import pytest
from pika.spec import Basic, Channel, Queue

from tests.support.clients import Consumer, counts, drain, numbered, publish, queue_exists, receive, refused, routes
from tests.support.waiting import eventually
from tests.support.wire import channel_error, method_frame

USES = {
    "declare": lambda queue: Queue.Declare(queue=queue, exclusive=True),
    "declare differently": lambda queue: Queue.Declare(queue=queue, durable=True, auto_delete=True),
    "passive declare": lambda queue: Queue.Declare(queue=queue, passive=True),
    "bind": lambda queue: Queue.Bind(queue=queue, exchange="amq.direct", routing_key="other"),
    "unbind": lambda queue: Queue.Unbind(queue=queue, exchange="amq.direct", routing_key=queue),
    "purge": lambda queue: Queue.Purge(queue=queue),
    "delete": lambda queue: Queue.Delete(queue=queue),
    "get": lambda queue: Basic.Get(queue=queue),
    "consume": lambda queue: Basic.Consume(queue=queue),
}


@pytest.fixture
def private(declarer, name):
    """A private queue of `declarer`, bound to amq.direct by its own name."""
    declarer.queue_declare(name, exclusive=True)
    declarer.queue_bind(name, "amq.direct", name)
    return name


@pytest.mark.parametrize("member", [1, 2], ids=["same member", "other member"])
@pytest.mark.parametrize("use", USES)
def test_another_connection_is_locked_out_with_405(cluster, private, use, member):
    method = USES[use](private)
    assert cluster.wire(member).refusal_of(method) == channel_error(405, method)


def test_every_member_publishes_to_it_in_order(cluster, declarer, private):
    for member in range(3):
        channel = cluster.channel(member)
        publish(channel, private, numbered(2, 4 * member))
        publish(channel, private, numbered(2, 4 * member + 2), "amq.direct")
    assert counts(declarer, private) == (12, 0)
    assert drain(declarer, private) == numbered(12)


def test_it_belongs_to_the_connection_not_the_channel(declarer, publisher, private):
    sibling = declarer.connection.channel()
    declarer.close()
    sibling.queue_declare(private, exclusive=True)
    consumer = Consumer(sibling, private)
    publish(publisher, private, [b"m"])
    receive(1, consumer)


def test_its_owner_cannot_redeclare_it_as_shared(declarer, private):
    with refused(405, private):
        declarer.queue_declare(private)


def test_a_shared_queue_cannot_be_redeclared_as_private(reader, queue):
    with refused(405, queue):
        reader.queue_declare(queue, durable=True, exclusive=True)


def test_its_owner_can_unbind_purge_and_delete_it(declarer, publisher, private):
    publish(publisher, private, numbered(2), "amq.direct")
    declarer.queue_unbind(private, "amq.direct", private)
    assert not routes(publisher, "amq.direct", private)
    assert declarer.queue_purge(private).method.message_count == 2
    publish(publisher, private, numbered(1))
    assert declarer.queue_delete(private).method.message_count == 1
    assert not routes(publisher, "", private)


def test_it_goes_with_its_connection_and_frees_its_name(declarer, publisher, reader, private):
    publish(publisher, private, [b"lost"])
    declarer.connection.close()
    eventually(lambda: queue_exists(publisher, private) or queue_exists(reader, private), False)
    assert reader.queue_declare(private, exclusive=True).method.message_count == 0
    assert not routes(publisher, "amq.direct", private)
    assert routes(publisher, "", private)


def test_it_goes_when_its_connection_is_lost_even_if_durable(wire, publisher):
    queue = wire.call(Queue.Declare(exclusive=True, durable=True)).queue
    assert queue_exists(publisher, queue)
    wire.drop()
    eventually(lambda: queue_exists(publisher, queue), False)


def test_with_auto_delete_it_goes_with_its_consumer(declarer, publisher):
    queue = declarer.queue_declare("", exclusive=True, auto_delete=True).method.queue
    Consumer(declarer, queue).cancel()
    eventually(lambda: queue_exists(publisher, queue), False)


def test_its_binding_goes_with_the_exchange(declarer, reader, publisher, new_exchange, private):
    exchange = new_exchange("fanout")
    declarer.queue_bind(private, exchange)
    reader.exchange_delete(exchange)
    reader.exchange_declare(exchange, "fanout")
    assert not routes(publisher, exchange)


def test_its_binding_is_a_use_of_the_exchange(declarer, reader, new_exchange, private):
    exchange = new_exchange("fanout")
    declarer.queue_bind(private, exchange)
    with refused(406, exchange):
        reader.exchange_delete(exchange, if_unused=True)


def test_private_and_shared_queues_on_all_members_each_get_one_copy(cluster, publisher, new_exchange, bound_queue):
    exchange = new_exchange("topic")
    consumers = [Consumer(cluster.channel(2), bound_queue(exchange, "#"))]
    for member in (0, 1, 1, 1, 2):
        channel = cluster.channel(member)
        queue = channel.queue_declare("", exclusive=True).method.queue
        for pattern in ("a.*", "a.#"):
            channel.queue_bind(queue, exchange, pattern)
        consumers.append(Consumer(channel, queue))
    publish(publisher, "a.b", [b"once", b"marker"], exchange)
    receive(12, *consumers)
    assert [consumer.bodies for consumer in consumers] == [[b"once", b"marker"]] * 6


@pytest.mark.qcluster_only
def test_two_channels_may_declare_one_private_queue_at_any_moment(start_cluster, name):
    wire = start_cluster(1).wire(0)
    wire.call(Channel.Open(), channel=2)
    # The cancel delays the second declare until the leader has just granted the name to the first.
    declare = Queue.Declare(queue=name, exclusive=True)
    wire.write(method_frame(declare), method_frame(Basic.Cancel("none"), 2), method_frame(declare, 2))
    replies = sorted((channel, method.NAME) for channel, method in (wire.next_method() for _ in range(3)))
    assert replies == [(1, "Queue.DeclareOk"), (2, "Basic.CancelOk"), (2, "Queue.DeclareOk")]
