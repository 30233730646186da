"""Which queues a message reaches. Bindings are made on one member and used on another."""

import decimal

import pytest

from tests.support.clients import drain, get, publish, routes


def test_the_default_exchange_routes_by_queue_name(publisher, reader, new_queue):
    wanted, other = new_queue(), new_queue()
    publish(publisher, wanted, [b"m"])
    delivery = get(reader, wanted)
    assert (delivery.method.exchange, delivery.method.routing_key, delivery.body) == ("", wanted, b"m")
    assert drain(reader, other) == []


def test_direct_routes_to_every_queue_bound_with_exactly_that_key(publisher, reader, new_exchange, bound_queue):
    exchange = new_exchange("direct")
    queues = [bound_queue(exchange, key) for key in ("red", "red", "Red", "", "#", "grün")]
    for key in ("red", "", "grün", "red.dark"):
        publish(publisher, key, [key.encode()], exchange)
    assert [drain(reader, queue) for queue in queues] == [[b"red"], [b"red"], [], [b""], [], ["grün".encode()]]


def test_fanout_ignores_keys(publisher, reader, new_exchange, bound_queue):
    exchange = new_exchange("fanout")
    queues = [bound_queue(exchange, key) for key in ("", "one", "two")]
    publish(publisher, "three", [b"m"], exchange)
    assert [drain(reader, queue) for queue in queues] == [[b"m"]] * 3


KEYS = ["", ".", "a", "b", "ab", "a*", "a.", "a.b", "a.*", "b.a", "a..b", "a.a.b", "a.b.c", "a.x.y.b"]
MATCHES = {
    "": [""],
    "a": ["a"],
    "a.b": ["a.b"],
    "a*": ["a*"],
    "*": ["a", "b", "ab", "a*"],
    "*.*": [".", "a.", "a.b", "a.*", "b.a"],
    "a.*": ["a.", "a.b", "a.*"],
    "a.*.b": ["a..b", "a.a.b"],
    "#": KEYS,
    "#.#": KEYS,
    "#.*": KEYS[1:],
    "a.#": ["a", "a.", "a.b", "a.*", "a..b", "a.a.b", "a.b.c", "a.x.y.b"],
    "#.b": ["b", "a.b", "a..b", "a.a.b", "a.x.y.b"],
    "a.#.b": ["a.b", "a..b", "a.a.b", "a.x.y.b"],
    "#.b.#": ["b", "a.b", "b.a", "a..b", "a.a.b", "a.b.c", "a.x.y.b"],
    "*.*.*.#": ["a..b", "a.a.b", "a.b.c", "a.x.y.b"],
}


def test_in_a_topic_star_is_one_word_and_hash_is_any_number(publisher, reader, new_exchange, bound_queue):
    exchange = new_exchange("topic")
    queues = {pattern: bound_queue(exchange, pattern) for pattern in MATCHES}
    for key in KEYS:
        publish(publisher, key, [key.encode()], exchange)
    assert {pattern: [body.decode() for body in drain(reader, queue)] for pattern, queue in queues.items()} == MATCHES


def test_unbinding_a_topic_pattern_keeps_those_that_share_its_words(declarer, publisher, new_exchange, queue):
    exchange = new_exchange("topic")
    for pattern in ("a", "a.b", "a.b.c"):
        declarer.queue_bind(queue, exchange, pattern)
    declarer.queue_unbind(queue, exchange, "a.b")
    assert [routes(publisher, exchange, key) for key in ("a", "a.b", "a.b.c")] == [True, False, True]


@pytest.mark.parametrize(
    ("binding", "matching", "others"),
    [
        ({"a": 1, "b": 2}, [{"a": 1, "b": 2}, {"a": 1, "b": 2, "c": 3}], [None, {"a": 1}, {"a": 1, "b": 3}]),
        ({"x-match": "all", "a": 1, "b": 2}, [{"b": 2, "a": 1}], [{}, {"b": 2}]),
        ({"x-match": "any", "a": 1, "b": 2}, [{"a": 1}, {"a": 0, "b": 2}], [None, {"a": 2}, {"c": 1}]),
        ({"x-match": "all", "a": 1, "x-b": 2}, [{"a": 1}, {"a": 1, "x-b": 0}], [{"x-b": 2}]),
        ({"x-match": "any", "a": 1, "x-b": 2}, [{"a": 1}], [{"x-b": 2}]),
        ({"x-match": "all-with-x", "a": 1, "x-b": 2}, [{"a": 1, "x-b": 2}], [{"a": 1}, {"x-b": 2}]),
        ({"x-match": "any-with-x", "a": 1, "x-b": 2}, [{"a": 1}, {"x-b": 2}], [{"x-match": "any-with-x"}]),
        ({}, [None, {"a": 1}], []),
        ({"x-match": "any"}, [], [None, {"a": 1}]),
        ({"a": None}, [{"a": None}, {"a": "anything"}], [{"b": None}]),
        ({"a": 1}, [{"a": 1}], [{"a": "1"}, {"a": True}, {"a": decimal.Decimal("1.5")}]),
        ({"a": [1, {"b": "c"}]}, [{"a": [1, {"b": "c"}]}], [{"a": [1]}, {"a": 1}]),
    ],
    ids=[
        "all is the default",
        "all",
        "any",
        "all skips x- keys",
        "any skips x- keys",
        "all-with-x",
        "any-with-x",
        "all of nothing",
        "any of nothing",
        "void asks for presence",
        "types differ",
        "nested values",
    ],
)
def test_headers_match_as_x_match_says(publisher, new_exchange, bound_queue, binding, matching, others):
    exchange = new_exchange("headers")
    bound_queue(exchange, "ignored", binding)
    assert [headers for headers in others + matching if routes(publisher, exchange, headers=headers)] == matching


def test_headers_compare_integers_by_value_whatever_their_width(wire, reader, new_exchange, bound_queue):
    exchange = new_exchange("headers")
    queue = bound_queue(exchange, "", {"n": 7})
    fields = [b"b\x07", b"B\x07", b"s\0\x07", b"u\0\x07", b"I\0\0\0\x07", b"i\0\0\0\x07", b"l\0\0\0\0\0\0\0\x07"]
    for field in fields:
        table = b"\x01n" + field
        wire.publish(exchange, "", field, b"\x20\0" + len(table).to_bytes(4) + table)
    wire.publish("", queue, b"marker")
    assert list(iter(lambda: get(reader, queue).body, b"marker")) == fields


@pytest.mark.parametrize(
    ("exchange", "kind"),
    [
        ("amq.direct", "direct"),
        ("amq.fanout", "fanout"),
        ("amq.topic", "topic"),
        ("amq.headers", "headers"),
        ("amq.match", "headers"),
    ],
)
def test_the_amq_exchanges_exist_durably_and_route(declarer, publisher, reader, bound_queue, name, exchange, kind):
    declarer.exchange_declare(exchange, kind, durable=True)
    queue = bound_queue(exchange, name, {name: 1})
    publish(publisher, name, [b"m"], exchange, headers={name: 1})
    assert drain(reader, queue) == [b"m"]


@pytest.mark.parametrize(("kind", "keys"), [("topic", ["a.*", "#", "a.b"]), ("fanout", ["x", "y"])])
def test_a_queue_that_matches_many_times_gets_one_copy(declarer, publisher, reader, new_exchange, queue, kind, keys):
    exchange = new_exchange(kind)
    for key in keys:
        declarer.queue_bind(queue, exchange, key)
    publish(publisher, "a.b", [b"m"], exchange)
    assert drain(reader, queue) == [b"m"]


def test_a_message_passes_through_bound_exchanges_unchanged(declarer, publisher, reader, new_exchange, bound_queue):
    first, second, third = new_exchange("topic"), new_exchange("headers"), new_exchange("direct")
    declarer.exchange_bind(second, first, "a.*")
    declarer.exchange_bind(third, second, arguments={"h": 1})
    queue = bound_queue(third, "a.b")
    assert not routes(publisher, first, "a.b", headers={"h": 2})
    assert not routes(publisher, first, "a.c", headers={"h": 1})
    assert routes(publisher, first, "a.b", headers={"h": 1})
    method = get(reader, queue).method
    assert (method.exchange, method.routing_key) == (first, "a.b")


def test_every_branch_is_followed_and_a_queue_on_several_gets_one_copy(
    declarer, publisher, reader, new_exchange, bound_queue, queue
):
    source, leaves = new_exchange("direct"), []
    for _ in range(3):
        branch = new_exchange("fanout")
        declarer.exchange_bind(branch, source, "k")
        declarer.queue_bind(queue, branch)
        leaves.append(bound_queue(branch))
    publish(publisher, "k", [b"m"], source)
    assert [drain(reader, leaf) for leaf in [*leaves, queue]] == [[b"m"]] * 4


@pytest.mark.parametrize("length", [1, 3])
def test_a_cycle_of_exchanges_delivers_once(declarer, publisher, reader, new_exchange, bound_queue, length):
    ring = [new_exchange("fanout") for _ in range(length)]
    for position, exchange in enumerate(ring):
        declarer.exchange_bind(exchange, ring[position - 1])
    queues = [bound_queue(exchange) for exchange in ring]
    publish(publisher, "", [b"m"], ring[0])
    assert [drain(reader, queue) for queue in queues] == [[b"m"]] * length


def test_a_route_follows_each_change_further_down_the_chain(declarer, publisher, new_exchange, queue):
    source, destination = new_exchange("direct"), new_exchange("direct")
    declarer.exchange_bind(destination, source, "k")
    assert not routes(publisher, source, "k")
    declarer.queue_bind(queue, destination, "k")
    assert routes(publisher, source, "k")
    declarer.queue_unbind(queue, destination, "k")
    assert not routes(publisher, source, "k")


def test_the_default_exchange_follows_a_queue_that_comes_and_goes(declarer, publisher, name):
    assert not routes(publisher, "", name)
    declarer.queue_declare(name, durable=True)
    assert routes(publisher, "", name)
    declarer.queue_delete(name)
    assert not routes(publisher, "", name)
