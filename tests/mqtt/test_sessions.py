"""Sessions that move between members, and wills."""

import pytest

from tests.support.mqtt import DISCONNECT, PUBCOMP, PUBLISH, PUBREC, PUBREL
from tests.support.waiting import eventually

END = b"end"


@pytest.mark.parametrize("version", [4, 5])
def test_a_session_resumes_elsewhere_with_its_subscriptions_and_backlog(connect, name, version):
    first = connect(0, name, resume=True, version=version).subscribe(f"{name}/+").subscribe(f"$share/g/{name}")
    first.leave()
    publisher = connect(1)
    for number in range(3):
        publisher.publish(f"{name}/a", b"%d" % number)
    second = connect(2, name, resume=True, version=version)
    assert (first.connack.is_present, second.connack.is_present) == (False, True)
    assert [second.receive().payload for _ in range(3)] == [b"0", b"1", b"2"]
    second.leave()
    publisher.publish(name, b"shared")
    assert connect(1, name, resume=True, version=version).receive().payload == b"shared"


def test_a_clean_start_discards_the_session(cluster, connect, name):
    connect(0, name, resume=True).subscribe(name).subscribe(f"$share/g/{name}").leave()
    assert not connect(1, name).connack.is_present
    assert connect(2).publish(name) == 0x10
    assert cluster.api(0).get("queues", name=name) == []


@pytest.mark.parametrize("source", ["own", "shared", "retained"])
def test_unfinished_exchanges_go_on_under_their_packet_identifiers(connect, name, source):
    first, publisher = connect(0, name, resume=True), connect(1)
    if source != "retained":
        first.subscribe(f"$share/g/{name}/#" if source == "shared" else f"{name}/#", 2)
    for level in "abc":
        publisher.publish(f"{name}/{level}", level.encode(), 2, retain=source == "retained")
    if source == "retained":
        first.subscribe(f"{name}/#", 2)
    received, *unanswered = (first.next(PUBLISH) for _ in range(3))
    first.answer(PUBREC, received.id)
    first.next(PUBREL)

    second = connect(2, name, resume=True)
    assert first.next(DISCONNECT).reason == 0x8E
    assert second.next(PUBREL).id == received.id
    second.answer(PUBCOMP, received.id)
    again = [second.receive() for _ in unanswered]
    assert [(each.id, each.payload, each.is_dup) for each in again] == [(m.id, m.payload, True) for m in unanswered]
    publisher.publish(f"{name}/z", END)
    assert second.receive_until(END) == []


def test_a_qos_2_publish_that_is_repeated_on_another_member_is_passed_on_once(connect, name):
    subscriber, first = connect(1).subscribe(name, 2), connect(0, name, resume=True)
    packet_id = first.send_publish(name, b"once", 2)
    first.vanish()
    assert subscriber.receive().payload == b"once"
    second = connect(2, name, resume=True)
    second.publish(name, b"once", 2, repeat_of=packet_id)
    second.publish(name, END)
    assert subscriber.receive_until(END) == []


def test_a_disconnect_can_end_the_session(connect, name):
    connect(0, name, resume=True).subscribe(name).leave(session_expiry=0)
    assert not connect(1, name, resume=True).connack.is_present


def test_a_client_without_an_id_is_given_one_that_it_can_resume(connect):
    first = connect(0, session_expiry=60)
    assert connect(1, first.connack.properties["assigned_id"], resume=True, session_expiry=0).connack.is_present


def test_a_will_is_published_unless_the_client_says_goodbye(connect, name):
    watcher = connect(1).subscribe(name)
    connect(0, will={"topic": name, "payload": b"polite"}).leave()
    connect(0, will={"topic": name, "payload": b"asked for"}).leave(0x04)
    connect(0, name, will={"topic": name, "payload": b"taken over", "content_type": b"c"})
    connect(0, name, will={"topic": name, "payload": END}).vanish()
    arrived = [(message.payload, message.properties) for message in watcher.receive_until(END)]
    assert arrived == [(b"asked for", {}), (b"taken over", {"content_type": b"c"})]


def test_a_policy_keeps_a_session_in_a_quorum_queue(cluster, connect, vhost):
    api, login = cluster.api(0), (f"{vhost}:{vhost}", "secret")
    api.put("policies", vhost, "safe", pattern="^mqtt-", definition={"mqtt-queue-type": "quorum"})
    first = connect(0, "c", resume=True, login=login).subscribe("t")
    connect(1, login=login).publish("t", b"kept")
    sent = first.next(PUBLISH)
    again = connect(2, "c", resume=True, login=login).receive()
    assert (again.id, again.payload, again.is_dup) == (sent.id, b"kept", True)
    assert api.get("queues", vhost, "mqtt-subscription-c")["type"] == "quorum"


def test_the_api_shows_sessions_and_ends_them(cluster, connect, name):
    api = cluster.api(0)
    client = connect(1, name, resume=True).subscribe(f"{name}/#", 2)
    session = api.get("mqtt", "sessions", "/", name)
    assert (session["connected"], session["node"], session["protocol"]) == (True, "b", "MQTT 5.0")
    (listed,) = [each for each in api.get("connections") if each["client_properties"].get("client_id") == name]
    assert listed["protocol"] == "MQTT 5.0"
    assert "qcluster_mqtt_connections 0" not in cluster[1].get("/metrics").text

    api.delete("connections", listed["name"])
    assert client.next(DISCONNECT).reason == 0x98
    eventually(lambda: api.get("mqtt", "sessions", "/", name)["expires_at"])
    (session,) = api.get("mqtt", "sessions", name=name)
    assert (session["connected"], session["subscriptions"]) == (False, [{"filter": f"{name}/#", "qos": 2}])
    assert api.add_user(name, "/", "management").get("mqtt", "sessions") == []
    api.delete("users", name)

    api.delete("queues", "/", session["queue"])
    eventually(lambda: api.get("mqtt", "sessions", name=name), [])
