"""Declaring and deleting exchanges."""

import pytest
from pika.spec import Basic, Exchange

from tests.support.clients import exchange_exists, refused, routes
from tests.support.wire import channel_error


@pytest.mark.parametrize("kind", ["direct", "fanout", "topic", "headers"])
def test_an_exchange_can_be_declared_again_alike_on_another_member(reader, publisher, new_exchange, kind):
    exchange = new_exchange(kind, durable=True)
    reader.exchange_declare(exchange, kind, durable=True)
    assert exchange_exists(publisher, exchange)


def test_a_redeclare_keeps_the_bindings(reader, publisher, new_exchange, bound_queue):
    exchange = new_exchange("fanout")
    bound_queue(exchange)
    reader.exchange_declare(exchange, "fanout", arguments={"x-unknown": 1})
    assert routes(publisher, exchange)


@pytest.mark.parametrize(
    ("field", "value"), [("type", "topic"), ("durable", True), ("auto_delete", True), ("internal", True)]
)
def test_a_redeclare_that_differs_is_refused_with_406(wire, new_exchange, field, value):
    declare = Exchange.Declare(exchange=new_exchange("direct"), **{field: value})
    assert wire.refusal_of(declare) == channel_error(406, declare)
    assert field in wire.reason


def test_an_unknown_type_is_refused_with_406(wire, publisher, name):
    assert wire.refusal_of(Exchange.Declare(exchange=name, type="made-up")) == channel_error(406, Exchange.Declare)
    assert "made-up" in wire.reason
    assert not exchange_exists(publisher, name)


def test_a_passive_declare_checks_only_the_name(wire, new_exchange):
    declare = Exchange.Declare(exchange=new_exchange("direct"), type="made-up", durable=True, passive=True)
    assert isinstance(wire.call(declare), Exchange.DeclareOk)


def test_a_passive_declare_of_a_missing_exchange_is_refused_with_404(wire, publisher, name):
    assert wire.refusal_of(Exchange.Declare(exchange=name, passive=True)) == channel_error(404, Exchange.Declare)
    assert name in wire.reason
    assert not exchange_exists(publisher, name)


@pytest.mark.parametrize(
    "method",
    [
        pytest.param(Exchange.Declare(exchange="", durable=True), id="declare the default"),
        pytest.param(Exchange.Declare(exchange="", passive=True), id="declare the default passively"),
        pytest.param(Exchange.Declare(exchange="amq.new"), id="declare amq.new"),
        pytest.param(Exchange.Delete(exchange=""), id="delete the default"),
        pytest.param(Exchange.Delete(exchange="amq.direct"), id="delete amq.direct"),
        pytest.param(Exchange.Delete(exchange="amq.missing"), id="delete amq.missing"),
    ],
)
def test_reserved_names_are_refused_with_403(wire, method):
    assert wire.refusal_of(method) == channel_error(403, method)


def test_nowait_declares_and_deletes_without_a_reply(wire, name):
    wire.send(Exchange.Declare(exchange=name, nowait=True))
    wire.call(Exchange.Declare(exchange=name, passive=True))
    wire.send(Exchange.Delete(exchange=name, nowait=True))
    assert wire.refusal_of(Exchange.Declare(exchange=name, passive=True)) == channel_error(404, Exchange.Declare)


def test_nowait_does_not_hide_an_error(wire, new_exchange):
    declare = Exchange.Declare(exchange=new_exchange("direct"), type="topic", nowait=True)
    assert wire.refusal_of(declare) == channel_error(406, declare)


def test_deleting_a_missing_exchange_succeeds(wire, name):
    assert isinstance(wire.call(Exchange.Delete(exchange=name, if_unused=True)), Exchange.DeleteOk)


def test_publishing_to_a_deleted_exchange_is_refused_with_404(wire, declarer, new_exchange):
    exchange = new_exchange("fanout")
    wire.publish(exchange, "", b"while it exists")
    wire.round_trip()
    declarer.exchange_delete(exchange)
    wire.publish(exchange, "", b"afterwards")
    assert wire.refusal() == channel_error(404, Basic.Publish)
    assert exchange in wire.reason


def test_if_unused_keeps_an_exchange_that_has_a_binding(reader, publisher, new_exchange, bound_queue):
    exchange = new_exchange("fanout")
    bound_queue(exchange)
    with refused(406, exchange):
        reader.exchange_delete(exchange, if_unused=True)
    assert routes(publisher, exchange)


def test_being_a_destination_is_not_a_use(declarer, reader, publisher, new_exchange):
    source, destination = new_exchange("fanout"), new_exchange("fanout")
    declarer.exchange_bind(destination, source)
    reader.exchange_delete(destination, if_unused=True)
    assert not exchange_exists(publisher, destination)


def test_a_new_exchange_inherits_no_binding_from_or_to_its_name(declarer, reader, publisher, new_exchange, bound_queue):
    source, exchange = new_exchange("fanout"), new_exchange("fanout")
    declarer.exchange_bind(exchange, source)
    bound_queue(exchange)
    reader.exchange_delete(exchange)
    reader.exchange_declare(exchange, "direct")
    assert not routes(publisher, exchange)
    bound_queue(exchange)
    assert routes(publisher, exchange)
    assert not routes(publisher, source)
