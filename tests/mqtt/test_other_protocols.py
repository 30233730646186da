"""AMQP, federation, WebSocket and TLS, with Paho where a real client matters."""

import contextlib
import queue

import paho.mqtt.client as paho
import pika
import pytest

from tests.support.certificates import Authority
from tests.support.mqtt import DISCONNECT, PUBLISH
from tests.support.ports import HOST, Port
from tests.support.waiting import PATIENCE_S, eventually


@contextlib.contextmanager
def paho_client(port, version=paho.MQTTv5, tls=None, headers=None, transport="websockets"):
    """Yields it with its CONNACK's reason code and a queue of its messages."""
    client = paho.Client(paho.CallbackAPIVersion.VERSION2, "paho", protocol=version, transport=transport)
    events = queue.Queue()
    client.on_connect = lambda _client, _data, _flags, reason, _properties: events.put(reason)
    client.on_message = lambda _client, _data, message: events.put(message)
    client.ws_set_options(headers=headers)
    if tls is not None:
        client.tls_set_context(tls)
    client.connect(HOST, port)
    client.loop_start()
    try:
        yield client, lambda: events.get(timeout=PATIENCE_S)
    finally:
        client.disconnect()
        client.loop_stop()


def assert_round_trip(client, next_event, topic, payload):
    assert not next_event().is_failure
    client.subscribe(topic, 2)
    client.publish(topic, payload, 2)
    message = next_event()
    assert (message.payload, message.qos) == (payload, 2)


def test_an_amqp_consumer_gets_mqtt_messages_with_their_properties(connect, declarer, name):
    declarer.queue_declare(name, exclusive=True)
    declarer.queue_bind(name, "amq.topic", f"{name}.*")
    sent = {"content_type": "text/plain", "correlation": "7", "response_topic": "a/b", "user": [("k", "v")]}
    connect(0).publish(f"{name}/v1.2", b"m", expiry=60, **sent)
    method, properties, body = declarer.basic_get(name, auto_ack=True)
    assert (method.routing_key, body) == (f"{name}.v1/2", b"m")
    assert {key: value for key, value in vars(properties).items() if value is not None} == {
        "content_type": "text/plain",
        "correlation_id": "7",
        "delivery_mode": 2,
        "expiration": "60000",
        "headers": {"k": "v", "x-reply-to-topic": "a.b"},
    }


def test_an_mqtt_subscriber_gets_what_it_can_carry_of_amqp_messages(connect, publisher, name):
    subscriber = connect(1).subscribe(f"{name}/#", 2)
    headers = {"text": "ü", "number": 7, "table": {}, "null": "\0", "x-mqtt-topic": f"{name}/a/forged"}
    publisher.basic_publish("amq.topic", f"{name}.+", b"not a topic")
    publisher.basic_publish("amq.topic", f"{name}.a", b"1", pika.BasicProperties(headers=headers, correlation_id="7"))
    publisher.basic_publish("amq.topic", f"{name}.b", b"2", pika.BasicProperties(delivery_mode=2))
    first, second = subscriber.receive(), subscriber.receive()
    assert [(each.topic, each.qos) for each in (first, second)] == [(f"{name}/a", 0), (f"{name}/b", 1)]
    assert first.properties == {"correlation": b"7", "user": [(b"text", "ü".encode()), (b"number", b"7")]}


def test_mqtt_traffic_crosses_a_federation_link(cluster, connect, vhost, name):
    api = cluster.api(0)
    api.put("parameters", "federation-upstream", vhost, "up", value={"uri": cluster.url(0) + "%2F"})
    policy = {"pattern": r"^amq\.topic$", "definition": {"federation-upstream": "up"}, "apply-to": "exchanges"}
    api.put("policies", vhost, "federate", **policy)
    subscriber, publisher = connect(1, login=(f"{vhost}:{vhost}", "secret")).subscribe(f"{name}/+", 2), connect(2)
    eventually(lambda: publisher.publish(f"{name}/v1.2", b"far", 2, user=[("k", "v")]), 0)
    message = subscriber.receive()
    assert (message.topic, message.payload, message.qos) == (f"{name}/v1.2", b"far", 2)
    assert message.properties == {"user": [(b"k", b"v")]}
    api.delete("policies", vhost, "federate")


@pytest.mark.parametrize("version", [paho.MQTTv31, paho.MQTTv311, paho.MQTTv5], ids=lambda version: version.name)
@pytest.mark.parametrize("transport", ["tcp", "websockets"])
def test_paho_works_on_the_one_port(cluster, name, version, transport):
    with paho_client(cluster[0].mqtt_port, version, transport=transport) as (client, next_event):
        assert_round_trip(client, next_event, name, bytes(range(256)) * 600)


@pytest.mark.parametrize(("origin", "is_refused"), [("http://localhost:3000", False), ("https://page.test", True)])
def test_only_a_local_web_page_is_guest(cluster, origin, is_refused):
    with paho_client(cluster[0].mqtt_port, headers={"Origin": origin}) as (_, next_event):
        assert next_event().is_failure == is_refused


def test_a_plain_http_request_is_told_what_the_port_is(cluster, dial):
    client = dial(cluster[0].mqtt_port)
    client.send(b"GET / HTTP/1.1\r\nHost: x\r\n\r\n")
    reply = client.socket.makefile("rb").read()
    assert reply.startswith(b"HTTP/1.1 400") and b"This is an MQTT port" in reply


def test_tls_certificates_as_logins_and_state_across_a_restart(start_cluster, dial, tmp_path, request):
    authority, ports = Authority(tmp_path / "ca"), [Port() for _ in range(3)]
    request.addfinalizer(lambda: [port.release() for port in ports])
    cert, key = authority.issue("member")
    numbers = dict(zip(("mqtts_port", "tls_port", "https_port"), (port.number for port in ports), strict=True))
    cluster = start_cluster(1, tls_cert=cert, tls_key=key, tls_ca=authority.file, **numbers)
    api, member = cluster.api(0), cluster[0]
    with paho_client(ports[0].number, tls=authority.client()) as (client, next_event):
        assert_round_trip(client, next_event, "t", b"over wss")

    api.add_user("ann", "/")
    ann = dial(ports[0].number, tls=authority.client(authority.issue("ann"))).connect("c", resume=True).subscribe("t")
    assert api.get("mqtt", "sessions", "/", "c")["user"] == "ann"
    ann.publish("t", b"kept", retain=True)
    unfinished = ann.next(PUBLISH)
    assert member.terminate() == 0
    assert ann.next(DISCONNECT).reason == 0x8B

    member.start()
    again = dial(member.mqtt_port).connect("c", resume=True).receive()
    assert (again.id, again.is_dup) == (unfinished.id, True)
    assert dial(member.mqtt_port).connect().subscribe("#").receive().payload == b"kept"
