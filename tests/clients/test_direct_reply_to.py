"""Replies that go straight to the requester's channel, without a queue."""

import pytest
from pika.spec import Basic, Channel, Queue

from tests.support.clients import Consumer, counts, get, numbered, publish, queue_exists, receive, routes
from tests.support.waiting import eventually
from tests.support.wire import channel_error, encoded

REPLY_TO = "amq.rabbitmq.reply-to"
CONSUME = Basic.Consume(queue=REPLY_TO, consumer_tag="replies", no_ack=True)


@pytest.fixture
def request_from(declarer, queue):
    """request_from(wire): send a request, and return the reply address as a server on another member reads it."""

    def send(wire):
        wire.publish("", queue, b"ping", encoded(reply_to=REPLY_TO))
        return get(declarer, queue).properties.reply_to

    return send


@pytest.fixture
def address(wire, request_from):
    """The reply address of `wire`."""
    wire.call(CONSUME)
    return request_from(wire)


def test_the_capability_is_announced(cluster):
    assert cluster.dial(0).greet().server_properties["capabilities"]["direct_reply_to"]


@pytest.mark.parametrize("member", [0, 2], ids=["other member", "same member"])
def test_replies_are_confirmed_and_arrive_in_order(cluster, wire, address, member):
    assert address.startswith(REPLY_TO + ".")
    publish(cluster.channel(member), address, numbered(3), correlation_id="id")
    for tag, sent in enumerate(numbered(3), 1):
        method, properties, body = wire.delivery()
        assert (method.consumer_tag, method.delivery_tag) == ("replies", tag)
        assert (method.exchange, method.routing_key, properties.correlation_id, body) == ("", address, "id", sent)


def test_each_requester_gets_its_own_replies(cluster, declarer, queue):
    clients = [Consumer(cluster.channel(member), REPLY_TO, auto_ack=True) for member in (0, 1, 2, 2)]
    for client, body in zip(clients, numbered(4), strict=True):
        publish(client.channel, queue, [body], reply_to=REPLY_TO)
    for _ in clients:
        request = get(declarer, queue)
        publish(declarer, request.properties.reply_to, [request.body])
    receive(4, *clients)
    assert [client.bodies for client in clients] == [[body] for body in numbered(4)]


def test_a_request_keeps_its_other_properties(wire, declarer, queue):
    wire.call(CONSUME)
    wire.publish("", queue, b"m", encoded(headers={"a": 1}, correlation_id="id", reply_to=REPLY_TO, app_id="app"))
    properties = get(declarer, queue).properties
    assert (properties.headers, properties.correlation_id, properties.app_id) == ({"a": 1}, "id", "app")


def test_a_mandatory_reply_counts_as_routed(wire, publisher, address):
    assert routes(publisher, "", address)
    assert wire.delivery().body == b"probe"


def test_only_the_default_exchange_knows_the_address(publisher, address):
    assert not routes(publisher, "amq.direct", address)


def test_a_reply_to_a_foreign_address_is_dropped_and_real_replies_still_work(wire, publisher, address):
    publish(publisher, REPLY_TO + ".c29tZXdoZXJl.ZWxzZQ==", [b"lost"])
    assert not routes(publisher, "", REPLY_TO)
    publish(publisher, address, [b"pong"])
    assert wire.delivery().body == b"pong"


def test_consuming_again_makes_a_new_address_and_voids_the_old(wire, publisher, request_from, address):
    wire.call(Basic.Cancel("replies"))
    wire.call(CONSUME)
    renewed = request_from(wire)
    publish(publisher, address, [b"late"])
    publish(publisher, renewed, [b"pong"])
    assert wire.delivery().body == b"pong"


@pytest.mark.parametrize("ending", [Basic.Cancel("replies"), Channel.Close(200, "", 0, 0)], ids=["cancel", "close"])
def test_declaring_the_address_tells_whether_the_requester_still_listens(wire, publisher, address, ending):
    assert counts(publisher, address) == (0, 1)
    wire.call(ending)
    eventually(lambda: queue_exists(publisher, address), False)
    publish(publisher, address, [b"confirmed and dropped"])


@pytest.mark.parametrize("passive", [False, True])
def test_declaring_the_pseudo_queue_succeeds(wire, passive):
    reply = wire.call(Queue.Declare(queue=REPLY_TO, passive=passive))
    assert (reply.queue, reply.message_count, reply.consumer_count) == (REPLY_TO, 0, 1)


@pytest.mark.parametrize(
    "use", [Basic.Get(queue=REPLY_TO), Queue.Bind(queue=REPLY_TO, exchange="amq.direct")], ids=["get", "bind"]
)
def test_the_pseudo_queue_is_no_queue(wire, use):
    assert wire.refusal_of(use) == channel_error(404, use)


def test_a_reply_consumer_that_would_acknowledge_is_refused_with_406(wire):
    assert wire.refusal_of(Basic.Consume(queue=REPLY_TO)) == channel_error(406, Basic.Consume)


@pytest.mark.qcluster_only
def test_a_reply_consumer_with_a_bad_argument_is_refused_before_it_has_a_queue(wire):
    consume = Basic.Consume(queue=REPLY_TO, no_ack=True, arguments={"x-priority": "high"})
    assert wire.refusal_of(consume) == channel_error(406, consume)
    assert f"'{REPLY_TO}'" in wire.reason


def test_a_second_reply_consumer_on_a_channel_is_refused_with_406(wire):
    wire.call(CONSUME)
    assert wire.refusal_of(Basic.Consume(queue=REPLY_TO, no_ack=True)) == channel_error(406, Basic.Consume)


def test_a_request_needs_a_reply_consumer_on_its_own_channel(wire, queue):
    wire.call(Channel.Open(), channel=2)
    wire.call(CONSUME, channel=2)
    wire.publish("", queue, b"ping", encoded(reply_to=REPLY_TO))
    assert wire.refusal() == channel_error(406, Basic.Publish)


def test_a_reply_cannot_be_acked(wire, publisher, address):
    publish(publisher, address, [b"pong"])
    assert wire.refusal_of(Basic.Ack(wire.delivery().method.delivery_tag)) == channel_error(406, Basic.Ack)
