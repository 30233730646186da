"""Connections, channels and consumers, seen and closed from another member."""

import pika
import pytest

from tests.support.waiting import PATIENCE_S, eventually

pytestmark = pytest.mark.qcluster_only


def test_a_connection_is_shown_with_its_channels_and_consumers(cluster, api, vhost):
    properties = {"connection_name": "<b>billing</b>"}
    channel = cluster.connect(2, virtual_host=vhost, client_properties=properties).channel()
    channel.confirm_delivery()
    channel.queue_declare("q", durable=True, arguments={"x-single-active-consumer": True})
    channel.basic_qos(prefetch_count=7)
    for tag in ("first", "second"):
        channel.basic_consume("q", print, consumer_tag=tag)
    channel.basic_publish("", "q", bytes(5000))
    channel.basic_publish("", "nowhere", b"")
    (connection,) = api.get("vhosts", vhost, "connections")
    expected = {"node": "c", "user": "guest", "protocol": "AMQP 0-9-1", "port": cluster.port(2), "channels": 1}
    assert api.get("connections", connection["name"]).items() >= expected.items()
    assert connection["user_provided_name"] == "<b>billing</b>" and connection["recv_oct"] > 5000
    (listed,) = api.get("connections", connection["name"], "channels")
    eventually(lambda: api.get("channels", listed["name"])["messages_unacknowledged"], 1)
    shown = api.get("channels", listed["name"])
    counts = {name: count for name, count in shown["message_stats"].items() if not name.endswith("_details")}
    assert counts == {"publish": 2, "confirm": 2, "drop_unroutable": 1, "deliver": 1, "deliver_get": 1}
    assert shown["consumer_details"] == api.get("consumers", vhost)
    states = [
        (each["consumer_tag"], each["activity_status"], each["prefetch_count"]) for each in shown["consumer_details"]
    ]
    assert states == [("first", "single_active", 7), ("second", "waiting", 7)]


@pytest.mark.parametrize("by_user", [False, True])
def test_a_connection_is_closed_from_any_member_and_told_why(api, vhost, log_in, new_user, by_user):
    user = new_user()
    victim, bystander = log_in(user), log_in()
    (connection,) = api.get("connections", "username", user)
    path = ("username", user) if by_user else (connection["name"],)
    api.ok("DELETE", "connections", *path, headers={"X-Reason": ("café " * 100).encode()})
    with pytest.raises(pika.exceptions.ConnectionClosedByBroker, match=r"320.*café"):
        victim.connection.sleep(PATIENCE_S)
    assert api.call("DELETE", "connections", connection["name"]).status_code == 404
    bystander.basic_publish("", "nowhere", b"")


def test_a_manager_sees_only_its_own_and_only_an_administrator_closes_another_users(api, vhost, log_in, new_user):
    name = new_user(tags="management")
    manager, monitor = api.as_user(name), api.as_user(new_user(tags="monitoring"))
    api.put("queues", vhost, "q")
    for user in (name, "guest"):
        log_in(user).basic_consume("q", print)
    (own,) = manager.get("connections")
    (other,) = [each["name"] for each in monitor.get("vhosts", vhost, "connections") if each["user"] == "guest"]
    assert own["user"] == name and [each["user"] for each in manager.get("channels")] == [name]
    for consumers in (manager.get("consumers"), manager.get("queues", vhost, "q")["consumer_details"]):
        assert [each["channel_details"]["user"] for each in consumers] == [name]
    assert manager.get("connections", "username", "guest") == []
    assert manager.get("overview")["object_totals"]["connections"] == 1
    for method, *path in (
        ("GET", "connections", other),
        ("GET", "channels", f"{other} (1)"),
        ("DELETE", "connections", other),
    ):
        assert manager.call(method, *path).status_code == 404
    assert monitor.call("DELETE", "connections", other).status_code == 403
    manager.delete("connections", own["name"])
    assert [each["name"] for each in api.get("vhosts", vhost, "connections")] == [other]
