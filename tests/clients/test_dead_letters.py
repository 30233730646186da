"""Where a rejected or expired message goes, and what its headers then say."""

import datetime

import pytest
from pika.spec import Basic

from tests.support.clients import Consumer, counts, drain, get, numbered, publish, receive, reject, round_trip, take
from tests.support.dead_letters import DEAD_LETTER_EXCHANGE, DEAD_LETTER_KEY, dead_letter_to, deaths
from tests.support.waiting import eventually


@pytest.fixture
def dead(new_queue):
    return new_queue()


@pytest.fixture
def work(new_queue, dead):
    return new_queue(arguments=dead_letter_to(dead))


def sibling(delivery, which):
    """The exchange, queue and reason of the first or the last death."""
    return tuple(delivery.properties.headers[f"x-{which}-death-{field}"] for field in ("exchange", "queue", "reason"))


def test_a_dead_letter_says_where_and_why_it_died(publisher, declarer, reader, new_exchange, work, dead):
    exchange = new_exchange("direct")
    declarer.queue_bind(work, exchange, "key")
    publish(publisher, "key", [b"m"], exchange)
    reject(declarer, work)
    letter = get(reader, dead)
    assert (letter.method.exchange, letter.method.routing_key, letter.method.redelivered) == ("", dead, False)
    (entry,) = letter.properties.headers["x-death"]
    assert isinstance(entry.pop("time"), datetime.datetime)
    assert entry == {"count": 1, "reason": "rejected", "queue": work, "exchange": exchange, "routing-keys": ["key"]}
    assert sibling(letter, "first") == sibling(letter, "last") == (exchange, work, "rejected")
    assert len(letter.properties.headers) == 7
    assert counts(publisher, work) == (0, 0)


def test_the_count_is_a_64_bit_integer(wire, publisher, declarer, work, dead):
    """Clients in typed languages cast it."""
    wire.call(Basic.Consume(queue=dead, no_ack=True))
    publish(publisher, work, [b"m"])
    reject(declarer, work)
    wire.expect(Basic.Deliver)
    assert b"\x05countl" + (1).to_bytes(8) in wire.next_frame().payload


def test_a_dead_letter_keeps_every_property_but_its_expiration(publisher, declarer, reader, work, dead):
    kept = {"content_type": "text/plain", "delivery_mode": 2, "priority": 3, "message_id": "id", "user_id": "guest"}
    publish(publisher, work, [b"m"], headers={"mine": [1, "two"]}, expiration="600000", **kept)
    reject(declarer, work)
    _, properties, body = get(reader, dead)
    assert {field: getattr(properties, field) for field in kept} == kept
    assert (body, properties.expiration, properties.headers["mine"]) == (b"m", None, [1, "two"])
    assert properties.headers["x-death"][0]["original-expiration"] == "600000"


def test_one_nack_dead_letters_the_messages_of_every_member(cluster, declarer, reader, work, dead):
    for member in range(3):
        publish(cluster.channel(member), work, numbered(5, 10 * member))
    consumer = Consumer(declarer, work, ack=False)
    receive(15, consumer)
    declarer.basic_nack(consumer.tags[-1], multiple=True, requeue=False)
    assert sorted(take(reader, dead, 15)) == sorted(consumer.bodies)


def test_a_private_queue_dead_letters_and_takes_dead_letters(publisher, declarer, reader):
    dead = reader.queue_declare("", exclusive=True).method.queue
    work = declarer.queue_declare("", exclusive=True, arguments=dead_letter_to(dead)).method.queue
    publish(publisher, work, [b"m"])
    reject(declarer, work)
    assert deaths(get(reader, dead)) == [(work, "rejected", 1)]


def test_ack_requeue_purge_and_delete_make_no_dead_letter(publisher, declarer, reader, work, dead):
    publish(publisher, work, [b"acked", b"purged"])
    declarer.basic_ack(get(declarer, work, auto_ack=False).method.delivery_tag)
    declarer.basic_reject(get(declarer, work, auto_ack=False).method.delivery_tag, requeue=True)
    eventually(lambda: counts(declarer, work), (1, 0))
    declarer.queue_purge(work)
    publish(publisher, work, [b"rejected", b"deleted"])
    reject(declarer, work)
    assert get(reader, dead).body == b"rejected"
    declarer.queue_delete(work)
    assert drain(reader, dead) == []


def test_without_a_key_of_its_own_a_dead_letter_follows_the_key_cc_and_bcc(
    publisher, declarer, reader, new_exchange, new_queue, bound_queue
):
    graveyard = new_exchange("direct")
    work = new_queue(arguments={DEAD_LETTER_EXCHANGE: graveyard})
    queues = [bound_queue(graveyard, key) for key in (work, "copy", "blind")]
    publish(publisher, work, [b"m"], headers={"CC": ["copy"], "BCC": ["blind"]})
    reject(declarer, work)
    for queue in queues:
        method, properties, _ = get(reader, queue)
        assert (method.exchange, method.routing_key) == (graveyard, work)
        assert properties.headers["x-death"][0]["routing-keys"] == [work, "copy"]
        assert "BCC" not in properties.headers


def test_a_dead_letter_key_overrides_cc_and_bcc(publisher, declarer, reader, new_exchange, new_queue, bound_queue):
    graveyard = new_exchange("direct")
    dead, copy, blind = (bound_queue(graveyard, key) for key in ("dead", "copy", "blind"))
    work = new_queue(arguments={DEAD_LETTER_EXCHANGE: graveyard, DEAD_LETTER_KEY: "dead"})
    publish(publisher, work, [b"m"], headers={"CC": ["copy"], "BCC": ["blind"]})
    reject(declarer, work)
    method, properties, _ = get(reader, dead)
    assert (method.routing_key, properties.headers["x-death"][0]["routing-keys"]) == ("dead", [work, "copy"])
    assert drain(reader, copy) == drain(reader, blind) == []


def test_the_dead_letter_exchange_may_be_internal_and_have_an_alternate(
    publisher, declarer, reader, new_exchange, new_queue, bound_queue
):
    alternate = new_exchange("fanout")
    dead = bound_queue(alternate)
    graveyard = new_exchange("direct", internal=True, arguments={"alternate-exchange": alternate})
    work = new_queue(arguments={DEAD_LETTER_EXCHANGE: graveyard})
    publish(publisher, work, [b"m"])
    reject(declarer, work)
    assert get(reader, dead).method.exchange == graveyard


def test_a_missing_dead_letter_exchange_drops_the_message_silently(publisher, declarer, reader, new_queue, name):
    work = new_queue(arguments={DEAD_LETTER_EXCHANGE: name})
    publish(publisher, work, [b"dropped"])
    reject(declarer, work)
    round_trip(declarer)
    declarer.close()
    publish(publisher, work, [b"marker"])
    assert drain(reader, work) == [b"marker"]


def test_the_dead_letter_exchange_may_be_declared_after_the_queue(
    publisher, declarer, reader, new_queue, bound_queue, name
):
    work = new_queue(arguments={DEAD_LETTER_EXCHANGE: name})
    publish(publisher, work, [b"m"])
    declarer.exchange_declare(name, "fanout")
    dead = bound_queue(name)
    reject(declarer, work)
    assert get(reader, dead).body == b"m"


def test_a_retry_loop_with_a_rejection_goes_on_and_counts_its_rounds(publisher, declarer, reader, new_queue, name):
    wait = new_queue(arguments=dead_letter_to(name) | {"x-message-ttl": 10})
    declarer.queue_declare(name, durable=True, arguments=dead_letter_to(wait))
    publish(publisher, name, [b"m"])
    for channel in (declarer, reader, publisher, declarer):
        reject(channel, name)
    letter = get(reader, name)
    assert deaths(letter) == [(wait, "expired", 4), (name, "rejected", 4)]
    assert (sibling(letter, "first"), sibling(letter, "last")) == (("", name, "rejected"), ("", wait, "expired"))


def test_a_repeated_death_only_counts_up_its_entry(publisher, declarer, reader, new_exchange, new_queue):
    exchange = new_exchange("fanout")
    work = new_queue(arguments={DEAD_LETTER_EXCHANGE: exchange, DEAD_LETTER_KEY: "again"})
    declarer.queue_bind(work, exchange)
    publish(publisher, work, [b"m"])
    reject(declarer, work)
    reject(reader, work)
    letter = get(publisher, work)
    (entry,) = letter.properties.headers["x-death"]
    assert (entry["count"], entry["exchange"], entry["routing-keys"]) == (2, "", [work])
    assert sibling(letter, "last") == (exchange, work, "rejected")


@pytest.mark.parametrize("arguments", [{"x-message-ttl": 0}, {"x-max-length": 0}], ids=str)
def test_a_cycle_without_a_rejection_is_cut_for_the_repeated_queue_alone(
    publisher, declarer, reader, new_exchange, new_queue, bound_queue, arguments
):
    exchange = new_exchange("fanout")
    second = new_queue(arguments={DEAD_LETTER_EXCHANGE: exchange} | arguments)
    first = new_queue(arguments=dead_letter_to(second) | arguments)
    declarer.queue_bind(first, exchange)
    witness = Consumer(reader, bound_queue(exchange))
    for seen, body in enumerate(numbered(3), 1):
        publish(publisher, first, [body])
        receive(seen, witness)
    assert witness.bodies == numbered(3)
    assert [(queue, count) for queue, _, count in deaths(witness.deliveries[0])] == [(second, 1), (first, 1)]


def test_a_rejection_before_the_cycle_does_not_keep_it_going(
    publisher, declarer, reader, new_exchange, new_queue, bound_queue
):
    exchange = new_exchange("fanout")
    loop = new_queue(arguments={DEAD_LETTER_EXCHANGE: exchange, "x-message-ttl": 0})
    declarer.queue_bind(loop, exchange)
    work = new_queue(arguments=dead_letter_to(loop))
    witness = Consumer(reader, bound_queue(exchange))
    publish(publisher, work, numbered(3))
    for seen in (1, 2, 3):
        reject(declarer, work)
        receive(seen, witness)
    assert witness.bodies == numbered(3)


@pytest.mark.parametrize("history", ["junk", [1, "a"], [{"count": "many"}]], ids=str)
def test_a_malformed_x_death_is_delivered_as_it_is_and_replaced_at_the_first_death(
    publisher, declarer, reader, work, dead, history
):
    publish(publisher, work, [b"m"], headers={"x-death": history})
    delivery = get(declarer, work, auto_ack=False)
    assert delivery.properties.headers == {"x-death": history}
    declarer.basic_reject(delivery.method.delivery_tag, requeue=False)
    assert deaths(get(reader, dead)) == [(work, "rejected", 1)]


def test_a_republished_dead_letter_starts_a_new_history(publisher, declarer, reader, new_queue, work, dead):
    publish(publisher, new_queue(arguments=dead_letter_to(dead) | {"x-message-ttl": 0}), [b"m"])
    publish(publisher, work, [b"m"], headers=get(reader, dead).properties.headers)
    reject(declarer, work)
    letter = get(reader, dead)
    assert deaths(letter) == [(work, "rejected", 1)]
    assert sibling(letter, "first") == ("", work, "rejected")


def test_a_republished_dead_letter_is_not_taken_for_a_cycle(publisher, reader, new_queue, dead):
    delay = new_queue(arguments=dead_letter_to(dead) | {"x-message-ttl": 0})
    history = [{"queue": dead, "reason": "expired", "count": 1, "exchange": "", "routing-keys": [dead]}]
    publish(publisher, delay, [b"m"], headers={"x-death": history})
    assert get(reader, dead).body == b"m"
