"""Internal and auto-delete exchanges."""

import pytest
from pika.spec import Basic

from tests.support.clients import Consumer, exchange_exists, is_unroutable, routes
from tests.support.waiting import eventually
from tests.support.wire import channel_error


@pytest.fixture
def passing(new_exchange):
    return new_exchange("direct", auto_delete=True)


def test_publishing_to_an_internal_exchange_is_refused_with_403(wire, new_exchange):
    wire.publish(new_exchange("fanout", internal=True), "", b"m")
    assert wire.refusal() == channel_error(403, Basic.Publish)


def test_an_internal_exchange_is_reached_through_a_binding(publisher, declarer, new_exchange, bound_queue):
    front, internal = new_exchange("fanout"), new_exchange("fanout", internal=True)
    bound_queue(internal)
    declarer.exchange_bind(internal, front)
    assert routes(publisher, front)


def test_an_auto_delete_exchange_goes_with_its_last_binding(publisher, reader, bound_queue, passing):
    first, second = bound_queue(passing, "key"), bound_queue(passing, "key")
    reader.queue_unbind(first, passing, "key")
    assert exchange_exists(publisher, passing)
    reader.queue_unbind(second, passing, "key")
    assert not exchange_exists(publisher, passing)


def test_it_stays_until_it_has_been_the_source_of_a_binding(publisher, reader, new_exchange, queue, passing):
    source = new_exchange("fanout")
    reader.queue_unbind(queue, passing, "never bound")
    reader.exchange_bind(passing, source)
    reader.exchange_unbind(passing, source)
    assert exchange_exists(publisher, passing)


def test_deleting_a_queue_takes_a_whole_chain_of_them(publisher, reader, new_exchange, bound_queue, passing):
    upstream = new_exchange("fanout", auto_delete=True)
    reader.exchange_bind(passing, upstream)
    reader.queue_delete(bound_queue(passing))
    eventually(lambda: [exchange_exists(publisher, exchange) for exchange in (passing, upstream)], [False, False])


def test_it_goes_with_an_auto_delete_queue(publisher, reader, new_queue, passing):
    queue = new_queue(auto_delete=True)
    reader.queue_bind(queue, passing)
    Consumer(reader, queue).cancel()
    eventually(lambda: exchange_exists(publisher, passing), False)


def test_the_bindings_of_private_queues_on_every_member_count(publisher, declarer, reader, bound_queue, passing):
    shared = bound_queue(passing, "shared")
    for channel, key in ((declarer, "first"), (reader, "second")):
        channel.queue_bind(channel.queue_declare("", exclusive=True).method.queue, passing, key)
    publisher.queue_delete(shared)
    declarer.connection.close()
    eventually(lambda: is_unroutable(publisher, passing, "first"))
    assert routes(publisher, passing, "second")
    reader.connection.close()
    eventually(lambda: exchange_exists(publisher, passing), False)
