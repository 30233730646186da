"""x-max-length and x-max-length-bytes in each overflow mode. They count ready messages, and of those the bodies."""

import pytest
from pika.spec import Basic, Confirm

from tests.support.clients import Consumer, accepts, counts, drain, get, numbered, publish, receive, take
from tests.support.dead_letters import dead_letter_to, deaths
from tests.support.waiting import eventually

LENGTH, BYTES, OVERFLOW = "x-max-length", "x-max-length-bytes", "x-overflow"
REJECTING = ["reject-publish", "reject-publish-dlx"]


@pytest.fixture
def dead(new_queue):
    return new_queue()


@pytest.fixture
def limited(new_queue, dead):
    """limited(arguments): a queue that dead-letters to `dead`."""
    return lambda arguments: new_queue(arguments=dead_letter_to(dead) | arguments)


@pytest.mark.parametrize("mode", [{}, {OVERFLOW: "drop-head"}], ids=["default", "drop-head"])
def test_the_oldest_of_the_whole_queue_is_dropped(publisher, declarer, reader, limited, dead, mode):
    queue = limited({LENGTH: 5} | mode)
    for n, body in enumerate(numbered(12)):
        publish((publisher, declarer, reader)[n % 3], queue, [body])
    assert drain(reader, queue) == numbered(5, 7)
    letters = [get(reader, dead) for _ in range(7)]
    assert [letter.body for letter in letters] == numbered(7)
    assert deaths(letters[0]) == [(queue, "maxlen", 1)]


def test_a_private_queue_has_its_limit_too(publisher, reader):
    queue = reader.queue_declare("", exclusive=True, arguments={LENGTH: 2, OVERFLOW: "reject-publish"}).method.queue
    assert [accepts(publisher, queue, body) for body in numbered(3)] == [True, True, False]
    assert drain(reader, queue) == numbered(2)


def test_the_byte_limit_counts_bodies_alone(publisher, reader, limited):
    queue = limited({BYTES: 10})
    publish(publisher, queue, [b"123", b"123456", b"1234"], headers={"padding": "x" * 100})
    assert drain(reader, queue) == [b"123456", b"1234"]


def test_a_body_over_the_byte_limit_empties_the_queue(publisher, reader, limited, dead):
    queue = limited({BYTES: 10})
    publish(publisher, queue, [b"small", b"x" * 11])
    assert take(reader, dead, 2) == [b"small", b"x" * 11]
    assert counts(reader, queue) == (0, 0)


@pytest.mark.parametrize(("bodies", "kept"), [([b"a", b"b", b"c"], 2), ([b"aaa", b"bbb"], 1)], ids=["length", "bytes"])
def test_of_two_limits_the_first_reached_applies(publisher, reader, limited, bodies, kept):
    queue = limited({LENGTH: 2, BYTES: 5})
    publish(publisher, queue, bodies)
    assert drain(reader, queue) == bodies[-kept:]


@pytest.mark.parametrize("member", [1, 2], ids=["at home", "elsewhere"])
def test_at_length_zero_a_message_reaches_only_a_consumer_with_room(cluster, publisher, limited, dead, member):
    queue = limited({LENGTH: 0})
    publish(publisher, queue, [b"no consumer"])
    consumer = Consumer(cluster.channel(member), queue, prefetch=1, ack=False)
    publish(publisher, queue, [b"room", b"no room"])
    assert take(publisher, dead, 2) == [b"no consumer", b"no room"]
    receive(1, consumer)
    assert consumer.bodies == [b"room"]


def test_drop_head_drops_the_highest_priority_because_that_is_the_head(publisher, reader, limited):
    queue = limited({LENGTH: 2, "x-max-priority": 5})
    for priority in (1, 5, 3):
        publish(publisher, queue, [b"%d" % priority], priority=priority)
    assert drain(reader, queue) == [b"3", b"1"]


@pytest.mark.parametrize(
    ("mode", "dropped"), [("drop-head", 2), ("reject-publish", 0), ("reject-publish-dlx", 0)], ids=str
)
def test_unacknowledged_messages_count_only_once_requeued(publisher, reader, limited, dead, mode, dropped):
    queue = limited({LENGTH: 2, OVERFLOW: mode})
    publish(publisher, queue, numbered(2))
    tags = [get(reader, queue, auto_ack=False).method.delivery_tag for _ in range(2)]
    publish(publisher, queue, numbered(2, 2))
    reader.basic_nack(tags[-1], multiple=True, requeue=True)
    assert take(reader, dead, dropped) == numbered(dropped)
    eventually(lambda: counts(reader, queue), (4 - dropped, 0))
    assert drain(reader, queue) == numbered(4)[dropped:]


def test_what_waits_for_a_full_consumer_counts(publisher, reader, limited):
    queue = limited({LENGTH: 2, OVERFLOW: "reject-publish"})
    consumer = Consumer(reader, queue, prefetch=2, ack=False)
    publish(publisher, queue, numbered(2))
    receive(2, consumer)
    assert [accepts(publisher, queue, body) for body in numbered(3, 2)] == [True, True, False]


@pytest.mark.parametrize("mode", REJECTING)
def test_a_full_queue_nacks_on_every_member_until_there_is_room(publisher, declarer, reader, limited, mode):
    queue = limited({LENGTH: 2, OVERFLOW: mode})
    publish(publisher, queue, numbered(2))
    assert [accepts(channel, queue, b"over") for channel in (publisher, declarer, reader)] == [False] * 3
    assert get(reader, queue).body == b"0"
    eventually(lambda: accepts(publisher, queue, b"2"))
    assert drain(reader, queue) == numbered(2, 1)


@pytest.mark.parametrize("mode", REJECTING)
def test_a_body_is_nacked_if_it_would_pass_the_byte_limit(publisher, limited, mode):
    queue = limited({BYTES: 10, OVERFLOW: mode})
    assert [accepts(publisher, queue, b"x" * size) for size in (11, 6, 6, 4, 1)] == [False, True, False, True, False]


def test_at_length_zero_reject_publish_nacks_even_with_an_idle_consumer(publisher, reader, limited):
    queue = limited({LENGTH: 0, OVERFLOW: "reject-publish"})
    consumer = Consumer(reader, queue)
    assert not accepts(publisher, queue, b"m")
    receive(0, consumer)


def test_only_reject_publish_dlx_dead_letters_what_it_refuses(publisher, reader, limited, dead):
    plain, forwarding = (limited({LENGTH: 0, OVERFLOW: mode}) for mode in REJECTING)
    assert not accepts(publisher, plain, b"dropped")
    assert not accepts(publisher, forwarding, b"forwarded")
    letter = get(reader, dead)
    assert (letter.body, deaths(letter)) == (b"forwarded", [(forwarding, "maxlen", 1)])
    assert drain(reader, dead) == []


def test_a_full_queue_nacks_while_its_sibling_accepts(publisher, declarer, reader, new_exchange, bound_queue, limited):
    exchange = new_exchange("fanout")
    small, roomy = limited({LENGTH: 1, OVERFLOW: "reject-publish"}), bound_queue(exchange)
    declarer.queue_bind(small, exchange)
    assert [accepts(publisher, "", body, exchange) for body in numbered(2)] == [True, False]
    assert (drain(reader, small), take(reader, roomy, 2)) == (numbered(1), numbered(2))


def test_a_refused_mandatory_message_is_nacked_but_not_returned(wire, limited):
    queue = limited({LENGTH: 0, OVERFLOW: "reject-publish"})
    wire.call(Confirm.Select())
    wire.publish("", queue, b"m", mandatory=True)
    assert wire.expect(Basic.Nack).delivery_tag == 1
    wire.round_trip()
