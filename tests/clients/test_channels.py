"""Opening and closing channels, and what a channel error leaves behind."""

from pika.spec import Basic, Channel, Connection, Queue

from tests.support.clients import counts, drain, get, numbered, publish, take
from tests.support.waiting import eventually
from tests.support.wire import BODY, channel_error, connection_error, frame, header_frame, method_frame

CLOSE = Channel.Close(200, "goodbye", 0, 0)


def test_a_closed_channel_number_can_be_used_again_with_fresh_delivery_tags(wire, publisher, queue):
    publish(publisher, queue, numbered(2))
    for body in numbered(2):
        wire.send(Basic.Get(queue=queue, no_ack=True))
        delivery = wire.delivery(Basic.GetOk)
        assert (delivery.method.delivery_tag, delivery.body) == (1, body)
        wire.call(CLOSE)
        wire.call(Channel.Open())


def test_the_highest_channel_number_works(wire, queue):
    wire.call(Channel.Open(), channel=2047)
    assert wire.call(Queue.Declare(queue=queue, passive=True), channel=2047).queue == queue


def test_more_channels_than_agreed_close_the_connection(cluster):
    wire = cluster.wire(0, channel_max=2)
    wire.call(Channel.Open(), channel=2)
    assert wire.refusal_of(Channel.Open(), channel=3) == connection_error(530)


def test_a_channel_error_leaves_the_other_channels_working(wire, name, queue):
    wire.call(Channel.Open(), channel=2)
    assert wire.refusal_of(Basic.Get(queue=name)) == channel_error(404, Basic.Get)
    assert wire.call(Queue.Declare(queue=queue, passive=True), channel=2).queue == queue


def test_frames_between_close_and_close_ok_are_ignored(wire, name, queue):
    wire.publish(name, "", b"to a missing exchange")
    assert wire.refusal() == channel_error(404, Basic.Publish)
    wire.publish("", queue, b"too late")
    wire.send(Basic.Qos(prefetch_count=1), Channel.CloseOk())
    wire.call(Channel.Open())
    wire.publish("", queue, b"marker")
    wire.call(Basic.Consume(queue=queue))
    assert wire.delivery().body == b"marker"


def test_a_close_that_crosses_the_brokers_own_is_answered(wire, name):
    assert wire.refusal_of(Basic.Get(queue=name)) == channel_error(404, Basic.Get)
    wire.call(CLOSE)
    wire.send(Channel.CloseOk())
    wire.call(Channel.Open())
    wire.round_trip()


def test_pipelined_methods_are_answered_in_order(wire, name):
    wire.send(
        Queue.Declare(queue=name, durable=True),
        Basic.Qos(prefetch_count=1),
        Queue.Bind(queue=name, exchange="amq.direct", routing_key=name),
        Queue.Purge(queue=name),
        Queue.Delete(queue=name),
        CLOSE,
    )
    replies = [type(wire.next_method()[1]) for _ in range(6)]
    assert replies == [Queue.DeclareOk, Basic.QosOk, Queue.BindOk, Queue.PurgeOk, Queue.DeleteOk, Channel.CloseOk]


def test_the_content_of_two_channels_may_interleave(wire, publisher, queue):
    wire.call(Channel.Open(), channel=2)
    start = Basic.Publish(routing_key=queue)
    wire.write(
        method_frame(start, 1),
        method_frame(start, 2),
        header_frame(4, channel=1),
        header_frame(4, channel=2),
        frame(BODY, b"ab", 1),
        frame(BODY, b"wx", 2),
        frame(BODY, b"yz", 2),
        frame(BODY, b"cd", 1),
    )
    assert sorted(take(publisher, queue, 2)) == [b"abcd", b"wxyz"]


def test_what_was_published_before_an_orderly_close_arrives(wire, publisher, queue):
    for body in numbered(20):
        wire.publish("", queue, body)
    wire.call(CLOSE)
    wire.call(Connection.Close(200, "goodbye", 0, 0), channel=0)
    assert take(publisher, queue, 20) == numbered(20)


def test_a_message_cut_off_by_a_lost_connection_is_never_delivered(wire, publisher, queue):
    wire.call(Basic.Consume(queue=queue))
    wire.write(method_frame(Basic.Publish(routing_key=queue)), header_frame(10), frame(BODY, b"half"))
    wire.drop()
    eventually(lambda: counts(publisher, queue)[1], 0)
    assert drain(publisher, queue) == []


def test_a_channel_error_returns_its_deliveries_and_ends_its_consumers(wire, publisher, name, queue):
    publish(publisher, queue, [b"held"])
    wire.call(Basic.Consume(queue=queue))
    wire.delivery()
    assert wire.refusal_of(Basic.Get(queue=name)) == channel_error(404, Basic.Get)
    wire.send(Channel.CloseOk())
    assert get(publisher, queue).method.redelivered
    eventually(lambda: counts(publisher, queue), (0, 0))


def test_flow_on_is_confirmed(wire):
    assert wire.call(Channel.Flow(active=True)).active


def test_flow_off_is_not_implemented(wire):
    assert wire.refusal_of(Channel.Flow(active=False)) == connection_error(540, Channel.Flow)
