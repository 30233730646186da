"""Declaring, purging and deleting shared queues."""

import pytest
from pika.spec import Basic, Channel, Queue

from tests.support.clients import Consumer, counts, drain, get, numbered, publish, queue_exists, refused, routes
from tests.support.waiting import eventually
from tests.support.wire import channel_error

NAMING_A_QUEUE = {
    "bind": lambda queue: Queue.Bind(queue=queue, exchange="amq.direct"),
    "purge": lambda queue: Queue.Purge(queue=queue),
    "get": lambda queue: Basic.Get(queue=queue),
    "consume": lambda queue: Basic.Consume(queue=queue),
    "passive declare": lambda queue: Queue.Declare(queue=queue, passive=True),
}


def test_a_redeclare_reports_the_ready_messages_and_the_consumers(wire, publisher, declarer, queue):
    publish(publisher, queue, numbered(3))
    wire.call(Basic.Qos(prefetch_count=1))
    wire.call(Basic.Consume(queue=queue))
    wire.delivery()
    reply = declarer.queue_declare(queue, durable=True).method
    assert (reply.queue, reply.message_count, reply.consumer_count) == (queue, 2, 1)


def test_a_shared_queue_need_not_be_durable_and_outlives_its_declarer(declarer, publisher, reader, name):
    declarer.queue_declare(name)
    publish(publisher, name, [b"m"])
    declarer.connection.close()
    assert drain(reader, name) == [b"m"]


@pytest.mark.parametrize(("field", "value"), [("durable", False), ("auto_delete", True)])
def test_a_redeclare_that_differs_is_refused_with_406(wire, queue, field, value):
    declare = Queue.Declare(queue=queue, **{"durable": True, field: value})
    assert wire.refusal_of(declare) == channel_error(406, declare)
    assert field in wire.reason


def test_unknown_arguments_are_accepted_and_never_compared(reader, new_queue):
    queue = new_queue(arguments={"x-unknown": 1})
    assert reader.queue_declare(queue, durable=True, arguments={"x-unknown": 2, "other": "a"}).method.queue == queue


def test_a_passive_declare_checks_only_the_name(wire, queue):
    assert wire.call(Queue.Declare(queue=queue, passive=True, exclusive=True, auto_delete=True)).queue == queue


@pytest.mark.parametrize("use", NAMING_A_QUEUE)
def test_using_a_missing_queue_is_refused_with_404(wire, name, use):
    method = NAMING_A_QUEUE[use](name)
    assert wire.refusal_of(method) == channel_error(404, method)
    assert name in wire.reason


def test_a_reason_that_names_the_longest_queue_is_cut_to_fit(wire):
    assert wire.refusal_of(Basic.Get(queue="n" * 255)) == channel_error(404, Basic.Get)


def test_a_name_may_be_255_bytes_of_utf_8(declarer, publisher, reader, name):
    queue = name + "/ " + "é" * ((255 - len(name) - 2) // 2)
    declarer.queue_declare(queue, durable=True)
    publish(publisher, queue, [b"m"])
    assert get(reader, queue).method.routing_key == queue
    declarer.queue_delete(queue)


def test_names_that_start_with_amq_are_reserved(wire):
    assert wire.refusal_of(Queue.Declare(queue="amq.mine")) == channel_error(403, Queue.Declare)


def test_the_broker_names_a_queue_that_the_client_does_not(declarer, publisher, reader):
    queues = [channel.queue_declare("", durable=True).method.queue for channel in (declarer, declarer, reader)]
    assert len(set(queues)) == 3
    assert all(queue.startswith("amq.gen-") for queue in queues)
    publish(publisher, queues[0], [b"m"])
    assert [reader.queue_delete(queue).method.message_count for queue in queues] == [1, 0, 0]


def test_the_empty_name_means_the_last_queue_declared_on_the_channel(wire, publisher, new_name):
    earlier, last = new_name(), new_name()
    for queue in (earlier, last):
        wire.call(Queue.Declare(queue=queue, durable=True))
    wire.call(Queue.Bind(queue="", exchange="amq.direct", routing_key=last + "-key"))
    publish(publisher, last + "-key", numbered(3), "amq.direct")
    wire.send(Basic.Get(queue="", no_ack=True))
    assert wire.delivery(Basic.GetOk).body == b"0"
    assert wire.call(Queue.Purge(queue="")).message_count == 2
    tag = wire.call(Basic.Consume(queue="")).consumer_tag
    assert counts(publisher, last) == (0, 1)
    wire.call(Basic.Cancel(tag))
    wire.call(Queue.Delete(queue=""))
    assert (queue_exists(publisher, earlier), queue_exists(publisher, last)) == (True, False)


def test_with_the_empty_name_an_empty_key_means_that_queues_name(wire, publisher, new_exchange, queue):
    exchange = new_exchange("direct")
    wire.call(Queue.Declare(queue=queue, passive=True))
    wire.call(Queue.Bind(queue="", exchange=exchange, routing_key=""))
    assert (routes(publisher, exchange, queue), routes(publisher, exchange, "")) == (True, False)
    wire.call(Queue.Unbind(queue="", exchange=exchange, routing_key=""))
    assert not routes(publisher, exchange, queue)


@pytest.mark.parametrize("use", [*NAMING_A_QUEUE, "delete"])
def test_the_empty_name_is_refused_with_404_on_a_channel_that_declared_nothing(wire, queue, use):
    wire.call(Channel.Open(), channel=2)
    wire.call(Queue.Declare(queue=queue, passive=True), channel=2)
    method = Queue.Delete(queue="") if use == "delete" else NAMING_A_QUEUE[use]("")
    assert wire.refusal_of(method) == channel_error(404, method)


def test_nowait_declares_purges_and_deletes_without_a_reply(wire, name):
    passive = Queue.Declare(queue=name, passive=True)
    wire.send(Queue.Declare(queue=name, durable=True, nowait=True))
    wire.publish("", name, b"m")
    eventually(lambda: wire.call(passive).message_count, 1)
    wire.send(Queue.Purge(queue=name, nowait=True))
    assert wire.call(passive).message_count == 0
    wire.send(Queue.Delete(queue=name, nowait=True))
    assert wire.refusal_of(passive) == channel_error(404, passive)


def test_purge_spares_unacknowledged_messages(publisher, declarer, reader, queue):
    publish(publisher, queue, numbered(3))
    held = get(reader, queue, auto_ack=False)
    assert declarer.queue_purge(queue).method.message_count == 2
    reader.basic_reject(held.method.delivery_tag, requeue=True)
    assert get(declarer, queue).body == b"0"
    assert drain(declarer, queue) == []


def test_deleting_a_missing_queue_succeeds(wire, name):
    assert wire.call(Queue.Delete(queue=name, if_unused=True, if_empty=True)).message_count == 0


def test_if_empty_keeps_a_queue_with_a_message(publisher, declarer, reader, queue):
    publish(publisher, queue, [b"m"])
    with refused(406, queue):
        reader.queue_delete(queue, if_empty=True)
    assert drain(declarer, queue) == [b"m"]
    declarer.queue_delete(queue, if_empty=True)
    assert not queue_exists(publisher, queue)


def test_if_unused_keeps_a_queue_with_a_consumer(publisher, declarer, reader, queue):
    consumer = Consumer(reader, queue)
    with refused(406, queue):
        publisher.queue_delete(queue, if_unused=True)
    consumer.cancel()
    declarer.queue_delete(queue, if_unused=True)
    assert not queue_exists(reader, queue)


def test_a_new_queue_inherits_no_message_or_binding_from_its_name(
    publisher, declarer, reader, new_exchange, bound_queue
):
    exchange = new_exchange("fanout")
    queue = bound_queue(exchange)
    publish(publisher, queue, [b"held", b"ready"])
    held = get(reader, queue, auto_ack=False)
    assert declarer.queue_delete(queue).method.message_count == 1
    declarer.queue_declare(queue, durable=True)
    reader.basic_reject(held.method.delivery_tag, requeue=True)
    assert not routes(publisher, exchange)
    publish(publisher, queue, [b"new"])
    assert drain(reader, queue) == [b"new"]


def test_an_auto_delete_queue_stays_until_it_has_had_a_consumer(declarer, publisher, reader, new_queue):
    queue = new_queue(auto_delete=True)
    publish(publisher, queue, [b"m"])
    assert drain(reader, queue) == [b"m"]
    declarer.connection.close()
    assert queue_exists(publisher, queue)


@pytest.mark.parametrize("ending", ["cancel", "channel close", "lost connection"])
def test_an_auto_delete_queue_goes_with_its_only_consumer(wire, publisher, new_queue, ending):
    queue = new_queue(auto_delete=True)
    tag = wire.call(Basic.Consume(queue=queue)).consumer_tag
    assert queue_exists(publisher, queue)
    if ending == "lost connection":
        wire.drop()
    else:
        wire.call(Basic.Cancel(tag) if ending == "cancel" else Channel.Close(200, "", 0, 0))
    eventually(lambda: queue_exists(publisher, queue), False)
