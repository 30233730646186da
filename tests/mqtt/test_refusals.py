"""Bad input, permissions and limits."""

import re

import pytest

from tests.support.mqtt import DISCONNECT, encode_properties, frame, string, varint
from tests.support.waiting import eventually


def publish(topic=b"t", first=0x30, payload=b"", **properties):
    return frame(first, string(topic) + (b"\0\1" if first & 6 else b"") + encode_properties(properties) + payload)


def subscribe(text, options=0, first=0x82):
    return frame(first, b"\0\1\0" + string(text) + bytes([options]))


BAD_PACKETS = {
    "reserved type": (frame(0x00), 0x81),
    "wrong flags": (subscribe("t", first=0x80), 0x81),
    "five length bytes": (b"\x30\xff\xff\xff\xff\x01", 0x81),
    "cut short": (frame(0x30, b"\0\x09t"), 0x81),
    "QoS 3": (publish(first=0x36), 0x81),
    "bad UTF-8": (publish(b"\xc3\x28"), 0x81),
    "surrogate": (publish(b"\xed\xa0\x80"), 0x81),
    "null": (publish(b"a\0"), 0x81),
    "foreign property": (publish(session_expiry=1), 0x81),
    "repeated property": (publish(expiry=[1, 2]), 0x82),
    "packet id 0": (frame(0x32, string("t") + b"\0\0\0"), 0x82),
    "second CONNECT": (frame(0x10), 0x82),
    "no topic": (publish(b""), 0x82),
    "unknown alias": (publish(b"", alias=1), 0x82),
    "wild response topic": (publish(response_topic="#"), 0x82),
    "shared No Local": (subscribe("$share/g/t", 4), 0x82),
    "late expiry": (frame(0xE0, b"\0" + encode_properties({"session_expiry": 1})), 0x82),
    "hash in the middle": (subscribe("a/#/b"), 0x8F),
    "part of a level": (subscribe("a+"), 0x8F),
    "share without a filter": (subscribe("$share/g"), 0x8F),
    "wild topic": (publish(b"a/+"), 0x90),
    "too many unfinished": (b"".join(frame(0x34, b"\0\1t" + n.to_bytes(2) + b"\0") for n in range(1, 1026)), 0x93),
    "alias 0": (publish(alias=0), 0x94),
    "alias too high": (publish(alias=65), 0x94),
    "oversized": (b"\x30" + varint(17 << 20), 0x95),
    "too many properties": (publish(user=[("k", "v")] * 10_000), 0x95),
    "too many filters": (frame(0x82, b"\0\1\0" + b"\0\1t\0" * 10_001), 0x95),
    "false text": (publish(payload=b"\xff", is_text=1), 0x99),
}


@pytest.mark.parametrize(("packet", "reason"), BAD_PACKETS.values(), ids=BAD_PACKETS)
def test_a_bad_packet_ends_the_connection_with_its_reason(connect, packet, reason):
    client = connect(0)
    client.send(packet)
    farewell = client.next(DISCONNECT)
    assert farewell.reason == reason and farewell.properties["why"]
    client.await_close()


def test_before_mqtt_5_the_connection_just_closes(connect):
    client = connect(0, version=4)
    client.send(frame(0x30, string("a/#")))
    client.await_close()
    assert client.packets == []


@pytest.mark.parametrize(
    ("version", "options", "reason"),
    [
        (6, {}, 1),
        (4, {"resume": True}, 2),
        (4, {"login": ("nobody", "wrong")}, 4),
        (5, {"login": ("no one", "wrong")}, 0x86),
        (5, {"login": ("missing:guest", "guest")}, 0x87),
        (5, {"auth_method": "SCRAM"}, 0x8C),
        (5, {"will": {"topic": "#", "payload": b""}}, 0x90),
        (5, {"receive_maximum": 0}, 0x82),
    ],
)
def test_a_bad_connect_is_refused_with_its_reason(connect, version, options, reason):
    client = connect(0, version=version, **options)
    assert client.connack.reason == reason
    client.await_close()


def test_topic_permissions_may_name_the_client_id(cluster, connect, vhost):
    own, login = r"^devices\.{client_id}\.", (f"{vhost}:{vhost}", "secret")
    cluster.api(0).put("topic-permissions", vhost, vhost, exchange="amq.topic", write=own, read=own)
    first, second = connect(0, "one", login=login), connect(0, "two", login=login)
    assert [first.try_subscribe(text) for text in ("devices/one/#", "#", "$share/g/#")] == [1, 0x87, 0x87]
    assert [client.publish("devices/one/a") for client in (first, second)] == [0, 0x87]
    second.publish("devices/one/a", qos=0)
    assert second.next(DISCONNECT).reason == 0x87
    assert connect(0, "two", login=login, will={"topic": "devices/one/a", "payload": b""}).connack.reason == 0x87


def test_a_resumed_session_loses_the_subscriptions_that_are_no_longer_allowed(cluster, connect, vhost):
    login = (f"{vhost}:{vhost}", "secret")
    connect(0, "c", resume=True, login=login).subscribe("secret").subscribe("open").leave()
    publisher = connect(1, login=login)
    publisher.publish("secret")
    publisher.publish("open")
    cluster.api(0).put("topic-permissions", vhost, vhost, exchange="amq.topic", write=".*", read="^open$")
    assert connect(2, "c", resume=True, login=login).receive().topic == "open"
    assert publisher.publish("secret") == 0x10


def test_connections_have_a_limit_and_end_with_their_user(cluster, connect, vhost):
    api, login = cluster.api(0), (f"{vhost}:{vhost}", "secret")
    api.put("vhost-limits", vhost, "max-connections", value=1)
    client = connect(1, login=login)
    assert connect(1, login=login).connack.reason == 0x97
    api.delete("users", vhost)
    assert client.next(DISCONNECT).reason == 0x98


def test_backlogs_and_retained_messages_are_bounded(start_cluster, dial):
    member = start_cluster(1, mqtt_max_queued=10, mqtt_max_retained=1)[0]

    def dropped():
        return dict(re.findall(r'qcluster_mqtt_dropped_total\{reason="(\w+)"\} (\d+)', member.get("/metrics").text))

    slow, publisher = dial(member.mqtt_port).connect(receive_maximum=1).subscribe("t"), dial(member.mqtt_port).connect()
    for qos in [1] + [0] * 8 + [1] * 7:
        publisher.publish("t", b"m", qos)
    eventually(dropped, {"full_qos0": "5", "full": "0", "unfit": "0"})
    assert [slow.receive().qos for _ in range(11)] == [1] + [0] * 3 + [1] * 7

    deaf = dial(member.mqtt_port).connect().subscribe("deaf", 0)
    for _ in range(300):
        publisher.publish("deaf", bytes(1 << 16), 0)
    eventually(lambda: int(dropped()["full_qos0"]) > 5)
    deaf.vanish()

    changes = [("a", b"1"), ("b", b"1"), ("a", b"2"), ("a", b""), ("b", b"1")]
    assert [publisher.publish(*change, retain=True) for change in changes] == [0x10, 0x97, 0x10, 0x10, 0x10]
