"""Messages and queues that expire. That time has passed is shown by something else expiring."""

import contextlib

import pytest
from pika.exceptions import ChannelClosedByBroker
from pika.spec import Basic

from tests.support.clients import (
    Consumer,
    counts,
    drain,
    get,
    is_unroutable,
    numbered,
    publish,
    queue_exists,
    receive,
    routes,
    take,
)
from tests.support.dead_letters import dead_letter_to, deaths
from tests.support.waiting import eventually
from tests.support.wire import channel_error, encoded

TTL, EXPIRES = "x-message-ttl", "x-expires"
TEN_YEARS_MS = 315_360_000_000
# Long enough for a test to act first on a busy machine.
LEASE_MS = 1000


@pytest.fixture
def dead(new_queue):
    return new_queue()


@pytest.fixture
def expiring(new_queue, dead):
    """expiring(ttl_ms): a queue that dead-letters to `dead`."""
    return lambda ttl_ms=None: new_queue(arguments=dead_letter_to(dead) | ({} if ttl_ms is None else {TTL: ttl_ms}))


@pytest.fixture
def outlast(publisher, new_queue):
    """outlast(ms): wait until a message published now, with that time to live, has expired."""

    def wait(ttl_ms):
        bell = new_queue()
        publish(publisher, new_queue(arguments=dead_letter_to(bell) | {TTL: ttl_ms}), [b""])
        get(publisher, bell)

    return wait


def is_gone(channel, queue):
    """Asks by publishing, because even a passive declare is a use."""
    return is_unroutable(channel, "", queue)


def test_messages_expire_on_every_member_with_no_client_touching_the_queue(cluster, reader, expiring, dead):
    queue, mourner = expiring(30), Consumer(reader, dead)
    for member in range(3):
        publish(cluster.channel(member), queue, numbered(3, 3 * member))
    receive(9, mourner)
    assert sorted(mourner.bodies) == numbered(9)
    assert deaths(mourner.deliveries[0]) == [(queue, "expired", 1)]
    assert "original-expiration" not in mourner.deliveries[0].properties.headers["x-death"][0]
    assert counts(reader, queue) == (0, 0)


def test_without_a_dead_letter_exchange_an_expired_message_is_dropped(publisher, reader, new_queue):
    queue = new_queue(arguments={TTL: 30})
    publish(publisher, queue, numbered(3), delivery_mode=2)
    eventually(lambda: counts(reader, queue), (0, 0))
    assert drain(reader, queue) == []


@pytest.mark.parametrize(("ttl_ms", "expiration"), [(None, "20"), (600_000, "20"), (20, "600000")])
def test_the_shorter_of_ttl_and_expiration_applies(publisher, reader, expiring, dead, ttl_ms, expiration):
    publish(publisher, expiring(ttl_ms), [b"m"], expiration=expiration)
    properties = get(reader, dead).properties
    assert (properties.expiration, properties.headers["x-death"][0]["original-expiration"]) == (None, expiration)


def test_each_queue_expires_its_own_copy(publisher, declarer, reader, new_exchange, bound_queue, expiring, dead):
    exchange = new_exchange("fanout")
    lasting = bound_queue(exchange)
    declarer.queue_bind(expiring(10), exchange)
    publish(publisher, "", [b"m"], exchange)
    get(reader, dead)
    assert get(reader, lasting).properties.headers is None


def test_a_message_that_expired_behind_a_lasting_one_is_never_delivered(publisher, reader, expiring, dead, outlast):
    queue = expiring()
    publish(publisher, queue, [b"first"])
    publish(publisher, queue, [b"brief"], expiration="10")
    publish(publisher, queue, [b"last"])
    outlast(50)
    consumer = Consumer(reader, queue)
    receive(2, consumer)
    assert (consumer.bodies, get(reader, dead).body) == ([b"first", b"last"], b"brief")


def test_expiry_resumes_once_a_lasting_head_is_taken(publisher, reader, expiring, dead):
    queue = expiring()
    publish(publisher, queue, [b"lasting"])
    publish(publisher, queue, [b"brief"], expiration="200")
    assert get(reader, queue).body == b"lasting"
    assert get(reader, dead).body == b"brief"


def test_messages_that_wait_for_a_full_consumer_expire(publisher, declarer, reader, expiring, dead):
    queue = expiring()
    consumer = Consumer(reader, queue, prefetch=1, ack=False)
    publish(publisher, queue, [b"held"])
    receive(1, consumer)
    publish(declarer, queue, numbered(3), expiration="30")
    assert take(publisher, dead, 3) == numbered(3)
    reader.basic_ack(consumer.tags[0])
    publish(declarer, queue, [b"marker"])
    receive(2, consumer)
    assert consumer.bodies[1] == b"marker"


def test_a_delivered_message_expires_only_once_it_is_requeued(publisher, declarer, reader, expiring, dead, outlast):
    queue = expiring(LEASE_MS // 2)
    consumer = Consumer(reader, queue, ack=False)
    publish(publisher, queue, [b"m"])
    receive(1, consumer)
    outlast(LEASE_MS // 2 + 50)
    assert drain(declarer, dead) == []
    reader.basic_reject(consumer.tags[0], requeue=True)
    assert deaths(get(declarer, dead)) == [(queue, "expired", 1)]
    receive(1, consumer)


@pytest.mark.parametrize("member", [0, 2], ids=["same member", "other member"])
@pytest.mark.parametrize(("ttl_ms", "expiration"), [(0, None), (None, "0")], ids=["ttl", "expiration"])
def test_with_zero_to_live_a_message_reaches_only_a_consumer_with_room(
    cluster, publisher, declarer, expiring, dead, ttl_ms, expiration, member
):
    queue = expiring(ttl_ms)
    assert routes(publisher, "", queue, expiration=expiration)
    assert get(declarer, dead).body == b"probe"
    consumer = Consumer(cluster.channel(member), queue, prefetch=1, ack=False)
    publish(publisher, queue, [b"room", b"no room"], expiration=expiration)
    assert get(declarer, dead).body == b"no room"
    receive(1, consumer)
    assert consumer.bodies == [b"room"]


def test_a_ttl_may_exceed_32_bits(publisher, reader, expiring, outlast):
    queue = expiring(2**32 + 10)
    publish(publisher, queue, [b"m"], expiration=str(2**32 + 10))
    outlast(50)
    assert drain(reader, queue) == [b"m"]


@pytest.mark.parametrize("expiration", ["+600000", "0600000", str(TEN_YEARS_MS)])
def test_an_expiration_may_have_a_sign_or_leading_zeros_and_reach_ten_years(publisher, reader, queue, expiration):
    publish(publisher, queue, [b"m"], expiration=expiration)
    assert int(get(reader, queue).properties.expiration) == int(expiration)


@pytest.mark.parametrize("expiration", ["", "soon", "-1", "1.5", " 5", "5 ", "1_0", str(TEN_YEARS_MS + 1)])
def test_a_bad_expiration_is_refused_with_406_even_if_unroutable(wire, name, expiration):
    wire.publish("", name, b"m", encoded(expiration=expiration))
    assert wire.refusal() == channel_error(406, Basic.Publish)
    assert "expiration" in wire.reason


def test_an_unused_queue_expires_with_its_bindings_and_without_dead_letters(
    publisher, declarer, reader, new_exchange, new_queue, dead
):
    exchange = new_exchange("fanout")
    queue = new_queue(arguments=dead_letter_to(dead) | {EXPIRES: LEASE_MS})
    declarer.queue_bind(queue, exchange)
    assert routes(publisher, exchange)
    eventually(lambda: is_unroutable(publisher, exchange))
    assert not queue_exists(reader, queue)
    assert drain(reader, dead) == []


def test_a_private_queue_expires(publisher, reader):
    queue = reader.queue_declare("", exclusive=True, arguments={EXPIRES: 50}).method.queue
    eventually(lambda: is_gone(publisher, queue))


def test_purging_and_binding_do_not_renew_a_queue(reader, new_queue):
    queue = new_queue(arguments={EXPIRES: 200})

    def refusal():
        with contextlib.suppress(ChannelClosedByBroker):
            reader.queue_purge(queue)
            reader.queue_bind(queue, "amq.direct", queue)
        return reader.is_closed

    eventually(refusal)


def test_get_declare_and_a_consumer_on_any_member_keep_a_queue(publisher, reader, new_queue):
    arguments = {EXPIRES: LEASE_MS}
    polled, asked, redeclared, consumed = queues = [new_queue(arguments=arguments) for _ in range(4)]
    Consumer(reader, consumed)
    unused = new_queue(arguments={EXPIRES: LEASE_MS * 3 // 2})

    def use_all_but_one():
        reader.basic_get(polled)
        reader.queue_declare(asked, passive=True)
        reader.queue_declare(redeclared, durable=True, arguments=arguments)
        return is_gone(publisher, unused)

    publish(publisher, redeclared, [b"not a namesake"])
    eventually(use_all_but_one)
    assert [queue_exists(publisher, queue) for queue in queues] == [True] * 4
    assert drain(reader, redeclared) == [b"not a namesake"]


def test_a_queue_expires_counting_from_its_last_consumer_leaving(publisher, reader, new_queue, outlast):
    queue = new_queue(arguments={EXPIRES: LEASE_MS})
    consumer = Consumer(reader, queue)
    outlast(LEASE_MS + 50)
    consumer.cancel()
    outlast(50)
    assert not is_gone(publisher, queue)
    eventually(lambda: is_gone(publisher, queue))
