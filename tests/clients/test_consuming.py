"""Consume, cancel and get."""

import pytest
from pika.spec import Basic, Channel, Queue

from tests.support.clients import Consumer, counts, drain, get, numbered, publish, receive, refused
from tests.support.waiting import eventually
from tests.support.wire import channel_error, connection_error


def test_a_delivery_names_its_consumer_exchange_and_key(wire, publisher, new_exchange, bound_queue):
    exchange = new_exchange("topic")
    assert wire.call(Basic.Consume(queue=bound_queue(exchange, "#"), consumer_tag="mine")).consumer_tag == "mine"
    publish(publisher, "a.b", [b"m"], exchange)
    assert wire.delivery().method == Basic.Deliver("mine", 1, False, exchange, "a.b")


def test_consume_ok_comes_before_the_backlog_and_live_messages_after(wire, publisher, queue):
    publish(publisher, queue, numbered(20))
    wire.call(Basic.Consume(queue=queue))
    publish(publisher, queue, numbered(20, 20))
    deliveries = [wire.delivery() for _ in range(40)]
    assert [delivery.body for delivery in deliveries] == numbered(40)
    assert [delivery.method.delivery_tag for delivery in deliveries] == list(range(1, 41))


def test_the_broker_makes_up_a_missing_consumer_tag(wire, queue):
    first, second = (wire.call(Basic.Consume(queue=queue)).consumer_tag for _ in range(2))
    assert first != second
    assert first.startswith("amq.ctag-")


def test_reusing_a_live_consumer_tag_closes_the_connection(wire, new_queue):
    wire.call(Basic.Consume(queue=new_queue(), consumer_tag="mine"))
    again = Basic.Consume(queue=new_queue(), consumer_tag="mine")
    assert wire.refusal_of(again) == connection_error(530, again)


def test_a_consumer_tag_belongs_to_its_channel(cluster, wire, publisher, queue):
    consume = Basic.Consume(queue=queue, consumer_tag="mine")
    wire.call(consume)
    wire.call(Channel.Open(), channel=2)
    wire.call(consume, channel=2)
    cluster.wire(1).call(consume)
    assert counts(publisher, queue) == (0, 3)
    wire.call(Basic.Cancel("mine"))
    assert counts(publisher, queue) == (0, 2)


def test_a_cancelled_consumer_gets_no_more_and_frees_its_tag(wire, publisher, declarer, queue):
    consume = Basic.Consume(queue=queue, consumer_tag="mine")
    wire.call(consume)
    assert wire.call(Basic.Cancel("mine")).consumer_tag == "mine"
    publish(publisher, queue, [b"after"])
    assert not get(declarer, queue).method.redelivered
    wire.call(consume)


def test_cancel_leaves_deliveries_outstanding(publisher, declarer, reader, queue):
    publish(publisher, queue, [b"done", b"abandoned"])
    consumer = Consumer(reader, queue, ack=False)
    receive(2, consumer)
    consumer.cancel()
    assert counts(declarer, queue) == (0, 0)
    reader.basic_ack(consumer.tags[0])
    reader.close()
    back = get(declarer, queue)
    assert (back.body, back.method.redelivered, back.method.message_count) == (b"abandoned", True, 0)


def test_cancelling_an_unknown_tag_succeeds(wire):
    assert wire.call(Basic.Cancel("unknown")).consumer_tag == "unknown"


def test_nowait_consumes_and_cancels_without_a_reply(wire, publisher, queue):
    publish(publisher, queue, [b"m"])
    wire.send(Basic.Consume(queue=queue, consumer_tag="mine", no_ack=True, nowait=True))
    assert wire.delivery().body == b"m"
    wire.send(Basic.Cancel("mine", nowait=True))
    assert wire.call(Queue.Declare(queue=queue, passive=True)).consumer_count == 0


def test_deleting_a_queue_tells_its_consumers_on_every_member(cluster, declarer, queue):
    wires = [cluster.wire(member) for member in range(3)]
    for wire in wires:
        wire.call(Basic.Consume(queue=queue, consumer_tag="mine"))
    declarer.queue_delete(queue)
    for wire in wires:
        assert wire.expect(Basic.Cancel) == Basic.Cancel("mine", nowait=True)
        wire.round_trip()


def test_a_client_without_the_capability_is_not_told_of_a_cancel(cluster, wire, declarer, queue):
    unaware = cluster.wire(2, capabilities={})
    for client in (unaware, wire):
        client.call(Basic.Consume(queue=queue))
    declarer.queue_delete(queue)
    wire.expect(Basic.Cancel)
    unaware.round_trip()
    assert not unaware.has_input()


def test_a_new_queue_inherits_no_consumer_from_its_name(publisher, declarer, reader, queue):
    consumer = Consumer(reader, queue)
    declarer.queue_delete(queue)
    declarer.queue_declare(queue, durable=True)
    publish(publisher, queue, [b"m"])
    eventually(lambda: consumer.poll().cancelled)
    assert counts(declarer, queue) == (1, 0)


@pytest.mark.parametrize("member", [2, 0], ids=["same member", "other member"])
@pytest.mark.parametrize(("first", "second"), [(True, False), (False, True), (True, True)])
def test_an_exclusive_consumer_is_the_only_one(cluster, reader, queue, first, second, member):
    Consumer(reader, queue, exclusive=first)
    consume = Basic.Consume(queue=queue, exclusive=second)
    assert cluster.wire(member).refusal_of(consume) == channel_error(403, consume)


def test_an_exclusive_consumer_that_left_excludes_no_one(publisher, declarer, reader, queue):
    Consumer(reader, queue, exclusive=True).cancel()
    successor = Consumer(declarer, queue, exclusive=True)
    publish(publisher, queue, [b"m"])
    receive(1, successor)


def test_a_refused_consumer_leaves_the_exclusive_one_working(publisher, declarer, reader, queue):
    consumer = Consumer(reader, queue, exclusive=True)
    with refused(403, queue):
        Consumer(declarer, queue)
    publish(publisher, queue, numbered(4))
    receive(4, consumer)


def test_no_local_is_ignored(wire, queue):
    wire.call(Basic.Consume(queue=queue, no_local=True))
    wire.publish("", queue, b"my own")
    assert wire.delivery().body == b"my own"


def test_a_delivery_without_acknowledgement_never_comes_back(publisher, declarer, reader, queue):
    publish(publisher, queue, [b"got", b"consumed"])
    get(reader, queue, auto_ack=True)
    receive(1, Consumer(reader, queue, auto_ack=True))
    reader.connection.close()
    publish(publisher, queue, [b"marker"])
    assert drain(declarer, queue) == [b"marker"]


def test_get_takes_the_oldest_message_and_counts_the_rest(wire, publisher, queue):
    publish(publisher, queue, numbered(3))
    for n, body in enumerate(numbered(3)):
        wire.send(Basic.Get(queue=queue))
        delivery = wire.delivery(Basic.GetOk)
        assert (delivery.method, delivery.body) == (Basic.GetOk(n + 1, False, "", queue, 2 - n), body)
    wire.send(Basic.Get(queue=queue))
    wire.expect(Basic.GetEmpty)


def test_gets_and_consumers_of_a_channel_share_one_run_of_delivery_tags(publisher, reader, new_queue):
    first, second = new_queue(), new_queue()
    publish(publisher, first, numbered(2))
    publish(publisher, second, numbered(2))
    assert get(reader, first).method.delivery_tag == 1
    consumers = Consumer(reader, first), Consumer(reader, second, auto_ack=True)
    receive(3, *consumers)
    assert sorted(consumers[0].tags + consumers[1].tags) == [2, 3, 4]


@pytest.mark.parametrize("exclusive", [False, True], ids=["shared", "private"])
def test_a_channel_that_deletes_its_consumers_queue_gets_delete_ok_before_the_cancel(wire, name, exclusive):
    wire.call(Queue.Declare(queue=name, durable=True, exclusive=exclusive))
    wire.call(Basic.Consume(queue=name, consumer_tag="mine"))
    wire.call(Queue.Delete(queue=name))
    assert wire.expect(Basic.Cancel).consumer_tag == "mine"
    wire.round_trip()
