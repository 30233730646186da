"""Routing keys that the publisher adds in the CC and BCC headers."""

import pytest
from pika.spec import Basic

from tests.support.clients import drain, get, publish, routes
from tests.support.wire import channel_error, encoded


def test_both_route_and_consumers_see_only_cc(publisher, reader, new_exchange, bound_queue):
    exchange = new_exchange("direct")
    queues = [bound_queue(exchange, key) for key in ("to", "copy", "blind")]
    headers = {"CC": ["copy"], "kept": 1}
    publish(publisher, "to", [b"m"], exchange, headers={"BCC": ["blind"]} | headers, message_id="id")
    for queue in queues:
        method, properties, _ = get(reader, queue)
        assert (method.routing_key, properties.headers, properties.message_id) == ("to", headers, "id")


def test_through_the_default_exchange_they_name_queues(publisher, declarer, reader, name, queue):
    private = declarer.queue_declare("", exclusive=True).method.queue
    assert routes(publisher, "", name, headers={"BCC": [queue, private]})
    assert not get(reader, queue).properties.headers
    assert not get(declarer, private).properties.headers


def test_a_queue_that_several_keys_match_gets_one_copy(publisher, reader, new_exchange, bound_queue):
    exchange = new_exchange("topic")
    queue = bound_queue(exchange, "eu.*")
    publish(publisher, "us.a", [b"m"], exchange, headers={"CC": ["eu.a", "eu.a"], "BCC": ["eu.b"]})
    assert drain(reader, queue) == [b"m"]


def test_they_apply_beyond_an_exchange_binding(publisher, declarer, new_exchange, bound_queue):
    front, back = new_exchange("direct"), new_exchange("direct")
    declarer.exchange_bind(back, front, "copy")
    bound_queue(back, "blind")
    assert routes(publisher, front, "to", headers={"CC": ["copy"], "BCC": ["blind"]})


def test_they_apply_to_their_own_message_alone(publisher, reader, new_queue):
    to, copy = new_queue(), new_queue()
    for body, headers in ((b"before", None), (b"copied", {"CC": [copy]}), (b"after", None)):
        publish(publisher, to, [body], headers=headers)
    assert drain(reader, copy) == [b"copied"]


def test_items_that_are_no_strings_are_ignored(publisher, name, queue):
    assert routes(publisher, "", name, headers={"CC": [1, None, queue]})


def test_the_names_are_case_sensitive(publisher, name, queue):
    assert not routes(publisher, "", name, headers={"cc": [queue], "bcc": "anything"})


def test_a_returned_message_has_lost_its_bcc(wire, name):
    wire.publish("", name, b"m", encoded(headers={"CC": [name], "BCC": [name]}), mandatory=True)
    assert wire.delivery(Basic.Return).properties.headers == {"CC": [name]}


@pytest.mark.parametrize(("header", "value"), [("CC", "key"), ("BCC", "key"), ("CC", None)])
def test_a_value_that_is_no_array_is_refused_with_406(wire, queue, header, value):
    wire.publish("", queue, b"m", encoded(headers={header: value}))
    assert wire.refusal() == channel_error(406, Basic.Publish)
    assert header in wire.reason
