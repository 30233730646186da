"""An exchange that matches no destination passes the message to its alternate."""

import pytest

from tests.support.clients import drain, exchange_exists, get, publish, refused, routes

ALTERNATE = "alternate-exchange"


@pytest.fixture
def fallback(new_exchange):
    return new_exchange("fanout")


@pytest.fixture
def strays(bound_queue, fallback):
    return bound_queue(fallback)


@pytest.fixture
def exchange(new_exchange, fallback):
    return new_exchange("direct", arguments={ALTERNATE: fallback})


def test_only_what_matches_nothing_goes_to_the_alternate(publisher, reader, bound_queue, exchange, strays):
    queue = bound_queue(exchange, "known")
    publish(publisher, "known", [b"matched"], exchange)
    publish(publisher, "other", [b"matched by CC"], exchange, headers={"CC": ["known"]})
    publish(publisher, "other", [b"stray"], exchange)
    assert drain(reader, queue) == [b"matched", b"matched by CC"]
    assert drain(reader, strays) == [b"stray"]


def test_a_mandatory_message_taken_by_the_alternate_is_routed_and_unchanged(publisher, reader, exchange, strays):
    assert routes(publisher, exchange, "key")
    method, properties, _ = get(reader, strays)
    assert (method.exchange, method.routing_key, properties.headers) == (exchange, "key", None)


def test_a_mandatory_message_that_the_alternate_cannot_route_is_returned(publisher, exchange):
    assert not routes(publisher, exchange)


def test_the_route_follows_an_alternate_that_comes_and_goes(publisher, declarer, new_exchange, bound_queue, name):
    exchange = new_exchange("direct", arguments={ALTERNATE: name})
    assert not routes(publisher, exchange)
    declarer.exchange_declare(name, "fanout", internal=True)
    bound_queue(name)
    assert routes(publisher, exchange)
    declarer.exchange_delete(name)
    assert not routes(publisher, exchange)


def test_alternates_chain_and_each_matches_in_its_own_way(
    publisher, reader, new_exchange, bound_queue, fallback, strays
):
    middle = new_exchange("topic", arguments={ALTERNATE: fallback})
    first = new_exchange("direct", arguments={ALTERNATE: middle})
    queue = bound_queue(middle, "eu.*")
    for key in ("eu.paid", "us.paid"):
        publish(publisher, key, [key.encode()], first)
    assert (drain(reader, queue), drain(reader, strays)) == ([b"eu.paid"], [b"us.paid"])


def test_a_cycle_of_alternates_is_unroutable(publisher, declarer, new_exchange, name):
    other = new_exchange("direct", arguments={ALTERNATE: name})
    declarer.exchange_declare(name, "direct", arguments={ALTERNATE: other})
    assert not routes(publisher, name)


def test_the_default_exchange_is_no_alternate(publisher, new_exchange, queue):
    assert not routes(publisher, new_exchange("direct", arguments={ALTERNATE: ""}), queue)


def test_matching_an_exchange_that_leads_nowhere_is_still_a_match(publisher, declarer, new_exchange, exchange, strays):
    declarer.exchange_bind(new_exchange("fanout"), exchange, "key")
    assert not routes(publisher, exchange, "key")


def test_a_bound_exchange_uses_its_alternate_though_the_source_reached_a_queue(
    publisher, declarer, reader, new_exchange, bound_queue, exchange, strays
):
    source = new_exchange("fanout")
    queue = bound_queue(source)
    declarer.exchange_bind(exchange, source)
    publish(publisher, "key", [b"m"], source)
    assert drain(reader, queue) == drain(reader, strays) == [b"m"]


@pytest.mark.parametrize("arguments", [{}, {ALTERNATE: "another"}], ids=["dropped", "changed"])
def test_a_redeclare_must_name_the_same_alternate(reader, exchange, fallback, arguments):
    reader.exchange_declare(exchange, "direct", arguments={ALTERNATE: fallback})
    with refused(406, ALTERNATE):
        reader.exchange_declare(exchange, "direct", arguments=arguments)


def test_an_alternate_that_is_no_string_is_refused_with_406(publisher, reader, name):
    with refused(406, ALTERNATE):
        reader.exchange_declare(name, "direct", arguments={ALTERNATE: 1})
    assert not exchange_exists(publisher, name)
