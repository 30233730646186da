"""Binding and unbinding queues and exchanges."""

import pytest
from pika.spec import Basic, Exchange, Queue

from tests.support.clients import drain, publish, routes
from tests.support.wire import channel_error


def test_a_binding_made_twice_goes_with_one_unbind(declarer, reader, publisher, new_exchange, queue):
    exchange = new_exchange("direct")
    declarer.queue_bind(queue, exchange, "k", {"a": 1, "b": 2})
    reader.queue_bind(queue, exchange, "k", {"b": 2, "a": 1})
    assert routes(publisher, exchange, "k")
    reader.queue_unbind(queue, exchange, "k", {"a": 1, "b": 2})
    assert not routes(publisher, exchange, "k")


def test_arguments_are_part_of_a_bindings_identity(declarer, reader, publisher, new_exchange, queue):
    exchange = new_exchange("headers")
    for kind in ("pdf", "csv"):
        declarer.queue_bind(queue, exchange, "", {"format": kind})
    reader.queue_unbind(queue, exchange, "", {"format": "pdf"})
    assert [routes(publisher, exchange, headers={"format": kind}) for kind in ("pdf", "csv")] == [False, True]


def test_the_key_is_part_of_a_bindings_identity_even_where_routing_ignores_it(
    declarer, reader, publisher, new_exchange, queue
):
    exchange = new_exchange("fanout")
    for key in ("one", "two"):
        declarer.queue_bind(queue, exchange, key)
    reader.queue_unbind(queue, exchange, "one")
    assert routes(publisher, exchange)
    reader.queue_unbind(queue, exchange, "two")
    assert not routes(publisher, exchange)


def test_unbinding_keeps_the_messages_and_the_other_queues(reader, publisher, new_exchange, bound_queue):
    exchange = new_exchange("direct")
    leaving, staying = bound_queue(exchange, "k"), bound_queue(exchange, "k")
    publish(publisher, "k", [b"before"], exchange)
    reader.queue_unbind(leaving, exchange, "k")
    publish(publisher, "k", [b"after"], exchange)
    assert (drain(reader, leaving), drain(reader, staying)) == ([b"before"], [b"before", b"after"])


def test_an_exchange_can_be_unbound(declarer, reader, publisher, new_exchange, bound_queue):
    source, destination = new_exchange("direct"), new_exchange("fanout")
    bound_queue(destination)
    declarer.exchange_bind(destination, source, "k")
    assert routes(publisher, source, "k")
    reader.exchange_unbind(destination, source, "k")
    assert not routes(publisher, source, "k")


# Each takes the name of a queue, of an exchange and of nothing.
WITH_A_MISSING_END = {
    "queue": lambda q, x, missing: Queue.Bind(queue=missing, exchange=x),
    "exchange": lambda q, x, missing: Queue.Bind(queue=q, exchange=missing),
    "source": lambda q, x, missing: Exchange.Bind(destination=x, source=missing),
    "destination": lambda q, x, missing: Exchange.Bind(destination=missing, source=x),
}


@pytest.mark.parametrize("end", WITH_A_MISSING_END)
def test_binding_what_is_missing_is_refused_with_404(wire, new_exchange, queue, name, end):
    bind = WITH_A_MISSING_END[end](queue, new_exchange("direct"), name)
    assert wire.refusal_of(bind) == channel_error(404, bind)
    assert name in wire.reason


def test_unbinding_what_is_missing_succeeds(wire, new_exchange, queue, name):
    exchange = new_exchange("direct")
    wire.send(
        Queue.Unbind(queue=queue, exchange=exchange),
        Queue.Unbind(queue=name, exchange=exchange),
        Queue.Unbind(queue=queue, exchange=name),
        Exchange.Unbind(destination=exchange, source=name),
        Exchange.Unbind(destination=name, source=exchange),
    )
    assert [type(wire.next_method()[1]) for _ in range(5)] == [Queue.UnbindOk] * 3 + [Exchange.UnbindOk] * 2


WITH_THE_DEFAULT_EXCHANGE = {
    "bind": lambda q: Queue.Bind(queue=q, exchange="", routing_key="k"),
    "unbind": lambda q: Queue.Unbind(queue=q, exchange="", routing_key=q),
    "source": lambda q: Exchange.Bind(destination="amq.direct", source=""),
    "destination": lambda q: Exchange.Bind(destination="", source="amq.direct"),
}


@pytest.mark.parametrize("use", WITH_THE_DEFAULT_EXCHANGE)
def test_the_bindings_of_the_default_exchange_cannot_be_changed(wire, queue, use):
    method = WITH_THE_DEFAULT_EXCHANGE[use](queue)
    assert wire.refusal_of(method) == channel_error(403, method)


@pytest.mark.parametrize("value", ["some", 1])
def test_a_bad_x_match_is_refused_with_406(wire, queue, value):
    bind = Queue.Bind(queue=queue, exchange="amq.headers", arguments={"x-match": value})
    assert wire.refusal_of(bind) == channel_error(406, bind)
    assert "x-match" in wire.reason


def test_a_publish_sees_the_nowait_changes_sent_before_it(wire, new_name):
    source, destination, queue = new_name(), new_name(), new_name()
    wire.send(
        Exchange.Declare(exchange=source, nowait=True),
        Exchange.Declare(exchange=destination, nowait=True),
        Queue.Declare(queue=queue, durable=True, nowait=True),
        Exchange.Bind(destination=destination, source=source, routing_key="k", nowait=True),
        Queue.Bind(queue=queue, exchange=destination, routing_key="k", nowait=True),
        Basic.Consume(queue=queue, nowait=True),
    )
    wire.publish(source, "k", b"bound")
    assert wire.delivery().body == b"bound"
    wire.send(Exchange.Unbind(destination=destination, source=source, routing_key="k", nowait=True))
    wire.publish(source, "k", b"unbound", mandatory=True)
    assert wire.delivery(Basic.Return).body == b"unbound"
