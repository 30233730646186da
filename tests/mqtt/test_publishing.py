"""Publishers and subscribers on different members."""

import pytest

from tests.support.mqtt import NO_LOCAL, PUBACK, PUBCOMP, PUBLISH, PUBREC, PUBREL, RETAIN_AS_PUBLISHED
from tests.support.waiting import eventually

END = b"end"


def topics(messages):
    return [message.topic for message in messages]


@pytest.mark.parametrize("version", [4, 5])
def test_a_message_arrives_at_the_lower_of_the_two_levels(connect, name, version):
    subscribers = [connect(qos, version=version).subscribe(name, qos) for qos in range(3)]
    publisher = connect(0, version=version)
    for qos in range(3):
        publisher.publish(name, b"%d" % qos, qos)
    for wanted, subscriber in enumerate(subscribers):
        messages = [subscriber.receive() for _ in range(3)]
        assert [(each.payload, each.qos) for each in messages] == [(b"%d" % qos, min(qos, wanted)) for qos in range(3)]


def test_a_topic_is_never_altered(connect, name):
    sent = [f"{name}/{tail}" for tail in ("v1.2", "*", "", "/", "a.b/c", "ü " * 400, "x/" * 300)]
    subscriber, publisher = connect(1).subscribe(f"{name}/#"), connect(0)
    for topic in sent:
        publisher.publish(topic)
    assert topics(subscriber.receive() for _ in sent) == sent


@pytest.mark.parametrize(
    ("text", "missed", "matched"),
    [
        ("*", "a", "*"),
        ("a.b", "a/b", "a.b"),
        ("+", "a/b", "a.b"),
        ("x" * 300 + "/+", "x" * 301 + "/a", "x" * 300 + "/a"),
    ],
    ids=["star", "dot", "plus", "long"],
)
def test_only_plus_and_hash_are_wildcards(connect, name, text, missed, matched):
    subscriber, publisher = connect(1).subscribe(f"{name}/{text}"), connect(0)
    publisher.publish(f"{name}/{missed}")
    publisher.publish(f"{name}/{matched}")
    assert subscriber.receive().topic == f"{name}/{matched}"


def test_a_leading_wildcard_does_not_match_a_dollar_topic(connect, name):
    wild, named, publisher = connect(1).subscribe(f"+/{name}"), connect(1).subscribe("$own/#"), connect(0)
    publisher.publish(f"$own/{name}")
    publisher.publish(f"plain/{name}")
    assert (wild.receive().topic, named.receive().topic) == (f"plain/{name}", f"$own/{name}")


def test_overlapping_subscriptions_get_one_copy_with_every_identifier(connect, name):
    subscriber = connect(1).subscribe(f"{name}/#", 0, ids=7).subscribe(f"{name}/a", 2, ids=300)
    publisher = connect(0)
    publisher.publish(f"{name}/a", qos=2)
    publisher.publish(f"{name}/b", END)
    (message,) = subscriber.receive_until(END)
    assert (message.qos, sorted(message.properties["ids"])) == (2, [7, 300])


def test_a_cached_route_follows_subscribing_and_unsubscribing(connect, name):
    subscriber, publisher, topic = connect(1), connect(0), f"{name}/a/b/c/d/e"
    for text in (topic, f"{name}/+/b/#", f"{name}/a/b/c/d/e/#", "+/a/b/c/d/e"):
        assert publisher.publish(topic) == 0x10
        subscriber.subscribe(text, 0).subscribe(text, 1)
        assert publisher.publish(topic) == 0
        assert subscriber.receive().qos == 1
        assert (subscriber.unsubscribe(text), subscriber.unsubscribe(text)) == ([0], [0x11])


def test_no_local_and_retain_as_published(connect, name):
    own = connect(1).subscribe(name, 1 | NO_LOCAL)
    other = connect(2).subscribe(name, 1 | RETAIN_AS_PUBLISHED)
    own.publish(name, b"own", retain=True)
    assert other.receive().is_retained
    other.publish(name, b"", retain=True)
    message = own.receive()
    assert (message.payload, message.is_retained) == (b"", False)


@pytest.mark.parametrize(
    "user", [[(b"z", b"1"), (b"a", b"2")], [(b"a", b"1"), (b"a", b"2"), (b"x-mqtt-retain", b"3"), (b"n" * 300, b"")]]
)
@pytest.mark.parametrize("long", [b"", b"t" * 300], ids=["short", "long"])
def test_properties_arrive_as_they_were_sent(connect, name, user, long):
    sent = {"is_text": 1, "content_type": b"c" + long, "response_topic": b"a.b/c", "correlation": b"\0\xff" + long}
    subscriber = connect(1).subscribe(name)
    connect(0).publish(name, b"m", **sent, user=user, expiry=600)
    arrived = subscriber.receive().properties
    assert 580 < arrived.pop("expiry") <= 600
    assert arrived == sent | {"user": user}


def test_topic_aliases_work_in_both_directions(connect, name):
    subscriber, publisher = connect(1, alias_maximum=1).subscribe(f"{name}/#"), connect(0)
    for topic in (f"{name}/a", "", f"{name}/b", ""):
        publisher.publish(topic, alias=3)
    arrived = [(message.topic, message.properties.get("alias")) for message in (subscriber.receive() for _ in range(4))]
    assert arrived == [(f"{name}/a", 1), ("", 1), (f"{name}/b", None), (f"{name}/b", None)]


def test_receive_maximum_and_maximum_packet_size_are_kept(connect, name):
    subscriber, publisher = connect(0, receive_maximum=2, maximum_size=100).subscribe(name), connect(0)
    for payload in (b"1", b"x" * 100, b"2", b"3"):
        publisher.publish(name, payload)
    subscriber.ping()
    assert [packet.payload for packet in subscriber.packets] == [b"1", b"2"]
    assert [subscriber.receive().payload for _ in range(3)] == [b"1", b"2", b"3"]


def test_acknowledgements_keep_their_order_whatever_each_waits_for(connect, name):
    connect(1).subscribe(f"{name}/far")
    publisher = connect(0)
    sent = [publisher.send_publish(f"{name}/{place}") for place in ("far", "nowhere") * 20]
    assert [publisher.next(PUBACK).id for _ in sent] == sent


def test_a_repeated_qos_2_publish_is_passed_on_once(connect, name):
    subscriber, publisher = connect(1).subscribe(name, 2), connect(0)
    packet_id = publisher.send_publish(name, b"once", 2)
    publisher.send_publish(name, b"once", 2, repeat_of=packet_id)
    assert [publisher.next(PUBREC).id for _ in range(2)] == [packet_id] * 2
    for reason in (0, 0x92):
        publisher.answer(PUBREL, packet_id)
        assert publisher.next(PUBCOMP).reason == reason
    publisher.publish(name, END)
    assert len(subscriber.receive_until(END)) == 1


def test_a_shared_subscription_takes_turns_and_goes_with_its_last_member(cluster, connect, name):
    text = f"$share/{name}/{name}/+"
    workers, publisher = [connect(member).subscribe(text) for member in range(3)], connect(0)
    for number in range(9):
        publisher.publish(f"{name}/job", b"%d" % number)
    assert sorted(int(worker.next(PUBLISH).payload) for worker in workers for _ in range(3)) == list(range(9))
    workers[0].vanish()
    workers[1].vanish()
    assert len({workers[2].receive().payload for _ in range(6)}) == 6
    workers[2].leave()
    eventually(lambda: cluster.api(0).get("queues", name=name), [])


def test_retained_messages_follow_retain_handling_and_deletes(connect, name):
    publisher = connect(0)
    for tail in ("a/state", "b/state", "b/other", "c/state"):
        publisher.publish(f"{name}/{tail}", b"on", retain=True, user=[(b"k", b"v")])
    publisher.publish(f"{name}/c/state", b"", retain=True)
    subscriber, text = connect(2), f"{name}/+/state"
    for handling, is_sent in ((1, True), (1, False), (0, True), (2, False)):
        subscriber.subscribe(text, 1 | handling << 4, ids=4)
        publisher.publish(f"{name}/z/state", END)
        messages = subscriber.receive_until(END)
        assert topics(messages) == [f"{name}/a/state", f"{name}/b/state"] * is_sent
        assert all(each.is_retained and each.properties == {"user": [(b"k", b"v")], "ids": [4]} for each in messages)
