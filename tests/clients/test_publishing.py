"""Mandatory messages, returns and confirms."""

import pytest
from pika.spec import Basic, BasicProperties, Channel, Confirm, Queue

from tests.support.clients import counts, drain, numbered, take
from tests.support.wire import channel_error, connection_error


def await_confirms(wire, tags, channel=1):
    """Read acks until they cover exactly these tags, each once."""
    waiting = set(tags)
    while waiting:
        ack = wire.expect(Basic.Ack, channel)
        assert ack.delivery_tag in waiting
        waiting -= {tag for tag in waiting if tag <= ack.delivery_tag} if ack.multiple else {ack.delivery_tag}
    wire.round_trip(channel)


def test_an_unroutable_mandatory_message_comes_back_whole(wire, new_exchange):
    exchange = new_exchange("direct")
    properties = BasicProperties(message_id="m1", headers={"a": 1})
    wire.publish(exchange, "nowhere", b"body", b"".join(properties.encode()), mandatory=True)
    assert wire.delivery(Basic.Return) == (Basic.Return(312, "NO_ROUTE", exchange, "nowhere"), properties, b"body")


def test_only_unroutable_mandatory_messages_come_back(wire, name, queue):
    wire.publish("", name, b"not mandatory")
    wire.publish("", queue, b"routed", mandatory=True)
    wire.publish("", name, b"returned", mandatory=True)
    assert wire.delivery(Basic.Return).body == b"returned"


def test_reaching_only_another_exchange_is_not_being_routed(wire, declarer, new_exchange):
    source = new_exchange("fanout")
    declarer.exchange_bind(new_exchange("fanout"), source)
    wire.publish(source, "", b"m", mandatory=True)
    assert wire.delivery(Basic.Return).method.exchange == source


def test_immediate_is_not_implemented(wire, queue):
    wire.publish("", queue, b"m", immediate=True)
    assert wire.refusal() == connection_error(540, Basic.Publish)


def test_a_return_comes_before_its_confirm(wire, name):
    wire.call(Confirm.Select())
    wire.publish("", name, b"m", mandatory=True)
    assert wire.delivery(Basic.Return).body == b"m"
    await_confirms(wire, [1])


def test_every_publish_is_confirmed_once_wherever_it_goes(wire, publisher, declarer, name, queue):
    private = declarer.queue_declare("", exclusive=True).method.queue
    wire.call(Confirm.Select())
    for body in numbered(100):
        for key in (private, queue, name):
            wire.publish("", key, body)
    await_confirms(wire, range(1, 301))
    assert (counts(declarer, private), counts(publisher, queue)) == ((100, 0), (100, 0))


def test_a_message_for_many_queues_is_confirmed_once_they_all_have_it(cluster, wire, new_exchange):
    exchange = new_exchange("fanout")
    owners = [cluster.channel(member) for member in range(3)]
    queues = [owner.queue_declare("", exclusive=True).method.queue for owner in owners]
    for owner, queue in zip(owners, queues, strict=True):
        owner.queue_bind(queue, exchange)
    wire.call(Confirm.Select())
    wire.publish(exchange, "", b"m")
    await_confirms(wire, [1])
    assert list(map(drain, owners, queues)) == [[b"m"]] * 3


def test_confirms_count_from_the_first_select(wire, queue):
    wire.publish("", queue, b"not counted")
    wire.send(Confirm.Select(nowait=True))
    wire.publish("", queue, b"first")
    await_confirms(wire, [1])
    wire.call(Confirm.Select())
    wire.publish("", queue, b"second")
    await_confirms(wire, [2])


def test_each_channel_counts_its_own_confirms(wire, queue):
    wire.call(Channel.Open(), channel=2)
    for channel in (1, 2):
        wire.call(Confirm.Select(), channel)
        wire.publish("", queue, b"m", channel=channel)
        await_confirms(wire, [1], channel)


def test_nothing_is_confirmed_without_select(wire, publisher, queue):
    wire.publish("", queue, b"m")
    assert take(publisher, queue, 1) == [b"m"]
    assert wire.call(Queue.Declare(queue=queue, passive=True)).message_count == 0


@pytest.mark.parametrize("mandatory", [False, True])
def test_a_publish_to_a_missing_exchange_is_neither_returned_nor_confirmed(wire, name, mandatory):
    wire.call(Confirm.Select())
    wire.publish(name, "", b"m", mandatory=mandatory)
    assert wire.refusal() == channel_error(404, Basic.Publish)
