"""Queues, exchanges, bindings and messages through the API, as people's tools use them."""

import base64
from urllib.parse import unquote

import pika
import pytest

from tests.support.waiting import eventually

pytestmark = pytest.mark.qcluster_only

DEPTH = "messages,messages_ready,messages_unacknowledged,consumers"


@pytest.fixture
def publish(api, vhost):
    def call(key, payload="x", exchange="amq.default", **more):
        body = {"routing_key": key, "payload": payload, "payload_encoding": "string", "properties": {}} | more
        return api.call("POST", "exchanges", vhost, exchange, "publish", json=body)

    return call


@pytest.fixture
def get(api, vhost):
    def call(queue, ackmode="ack_requeue_false", count=10, **more):
        return api.ok("POST", "queues", vhost, queue, "get", json={"count": count, "ackmode": ackmode} | more)

    return call


def test_every_member_gives_an_autoscaler_the_figures_of_the_whole_queue(cluster, api, vhost, log_in):
    """What KEDA and Flower read."""
    api.put("queues", vhost, "work", durable=True)
    idle = api.get("queues", vhost, "work")["message_stats"]
    assert idle["publish_details"] == idle["deliver_get_details"] == {"rate": 0}
    for member, count in enumerate((5, 3)):
        channel = log_in(member=member)
        for _ in range(count):
            channel.basic_publish("", "work", b"12345")
    assert api.get("queues", vhost, "work")["messages_by_member"] == {"a": 5, "b": 3, "c": 0}
    consumer = log_in(member=2)
    consumer.basic_qos(prefetch_count=2)
    method, _, _ = next(consumer.consume("work"))
    consumer.basic_ack(method.delivery_tag)
    expected = {"messages": 7, "messages_ready": 5, "messages_unacknowledged": 2, "consumers": 1}
    for member in range(3):
        eventually(lambda member=member: cluster.api(member).get("queues", vhost, columns=DEPTH), [expected])
    queue = api.get("queues", vhost, "work")
    stats = queue["message_stats"]
    assert (stats["publish"], stats["deliver_get"], stats["ack"]) == (8, 3, 1)
    assert stats["publish_details"]["rate"] > 0 and stats["deliver_get_details"]["rate"] > 0
    assert [each["channel_details"]["node"] for each in queue["consumer_details"]] == ["c"]
    assert api.get("exchanges", vhost, "amq.default")["message_stats"]["publish_in"] == 8
    whole = api.get("vhosts", vhost)
    assert (whole["messages"], whole["messages_ready"], whole["message_stats"]["confirm"]) == (7, 5, 8)
    page = api.get("queues", vhost, page=1, page_size=100, use_regex="true", name="^wo", pagination="true")
    assert ([each["messages"] for each in page["items"]], page["page_count"]) == ([7], 1)


@pytest.mark.parametrize("kind", ["quorum", "stream"])
def test_a_replicated_queue_shows_its_leader_and_replicas_and_counts_each_message_once(api, vhost, publish, kind):
    api.put("queues", vhost, "q", durable=True, arguments={"x-queue-type": kind})
    assert [publish("q").json() for _ in range(3)] == [{"routed": True}] * 3
    queue = api.get("queues", vhost, "q")
    assert (queue["type"], queue["state"], queue["messages"], queue["message_stats"]["publish"]) == (
        kind,
        "running",
        3,
        3,
    )
    assert queue["members"] == queue["online"] == ["a", "b", "c"]
    assert queue["node"] == queue["leader"] and queue["messages_by_member"][queue["leader"]] == 3


def test_a_private_queue_is_shown_from_elsewhere_but_not_taken_from_its_owner(api, vhost, log_in, publish):
    owner = log_in()
    owner.queue_declare("mine", exclusive=True)
    owner.queue_bind("mine", "amq.fanout")
    owner.basic_consume("mine", print)
    owner.basic_consume("amq.rabbitmq.reply-to", print, auto_ack=True)
    assert publish("", exchange="amq.fanout").json() == {"routed": True}
    (queue,) = api.get("queues", vhost)
    assert (queue["exclusive"], queue["node"], queue["consumers"], queue["messages"]) == (True, "c", 1, 1)
    assert [each["source"] for each in api.get("bindings", vhost)] == ["", "amq.fanout"]
    assert api.call("DELETE", "queues", vhost, "mine").status_code == 400


def test_looking_at_a_queue_does_not_keep_it_from_expiring(api, vhost):
    api.put("queues", vhost, "brief", arguments={"x-expires": 300})
    eventually(lambda: (api.get("queues", vhost), api.call("GET", "queues", vhost, "brief").status_code), ([], 404))


def test_lists_are_sorted_by_any_figure_and_paged(api, vhost, publish):
    for name, count in (("a", 1), ("b", 3), ("c", 2)):
        api.put("queues", vhost, name)
        for _ in range(count):
            publish(name)
    query = {"sort": "messages", "sort_reverse": "true", "page_size": 2, "columns": "name"}
    pages = [api.get("queues", vhost, page=page, **query) for page in (1, 2)]
    assert [page["items"] for page in pages] == [[{"name": "b"}, {"name": "c"}], [{"name": "a"}]]
    assert [(page["item_count"], page["total_count"]) for page in pages] == [(2, 3), (1, 3)]


@pytest.mark.parametrize(
    ("kind", "body"),
    [("queues", {"arguments": {"x-message-ttl": 5000}}), ("exchanges", {"type": "topic", "arguments": {"a": "b"}})],
)
def test_a_resource_reads_back_as_it_was_put_and_is_404_once_deleted(api, vhost, kind, body):
    """What Terraform needs, with the next test."""
    name, body = "a/b é%", body | {"durable": True, "auto_delete": False}
    assert [api.call("PUT", kind, vhost, name, json=body).status_code for _ in range(2)] == [201, 204]
    assert api.get(kind, vhost, name).items() >= (body | {"name": name, "vhost": vhost}).items()
    refused = api.call("PUT", kind, vhost, name, json=body | {"auto_delete": True})
    assert refused.status_code == 400 and "auto_delete" in refused.json()["reason"]
    assert [api.call(method, kind, vhost, name).status_code for method in ("DELETE", "GET", "DELETE")] == [
        204,
        404,
        404,
    ]


@pytest.mark.parametrize("kind", ["queues", "exchanges"])
def test_the_location_of_a_new_binding_ends_in_the_key_that_finds_and_deletes_only_it(api, vhost, kind):
    api.put(kind, vhost, "to", **({"type": "fanout"} if kind == "exchanges" else {}))
    between = ("bindings", vhost, "e", "amq.topic", kind[0], "to")
    bodies = [{"routing_key": key, "arguments": each} for key in ("", "~", "a/b.# %7E") for each in ({}, {"n": 1})]
    keys = [unquote(api.call("POST", *between, json=body).headers["Location"].split("/")[-1]) for body in bodies]
    assert [each["properties_key"] for each in api.get(*between)] == keys
    assert len(api.get("exchanges", vhost, "amq.topic", "bindings", "source")) == len(set(keys)) == 6
    for key, body in zip(keys, bodies, strict=True):
        assert api.get(*between, key).items() >= body.items()
        api.delete(*between, key)
    assert api.get(*between) == []
    assert api.call("GET", *between, keys[0]).status_code == 404


def test_a_message_keeps_its_bytes_and_properties_between_http_and_amqp(api, vhost, log_in, publish, get):
    api.put("queues", vhost, "q")
    channel, body = log_in(), bytes(range(256))
    properties = {"headers": {"n": 1, "é": ["x"]}, "delivery_mode": 2, "timestamp": 2**40, "user_id": "guest"}
    publish("q", base64.b64encode(body).decode(), payload_encoding="base64", properties=properties)
    _, received, received_body = channel.basic_get("q", auto_ack=True)
    assert (received, received_body) == (pika.BasicProperties(**properties), body)
    channel.basic_publish("", "q", body, received)
    channel.basic_publish("", "q", "éé".encode())
    binary, text = get("q", "ack_requeue_true")
    assert (binary["properties"], base64.b64decode(binary["payload"]), binary["message_count"]) == (properties, body, 1)
    assert (text["payload"], text["payload_encoding"], text["routing_key"]) == ("éé", "string", "q")
    assert [(each["payload"], each["payload_bytes"]) for each in get("q", truncate=3)][1] == ("é", 4)
    assert get("q") == []


def test_a_look_costs_no_delivery_and_a_reject_dead_letters(api, vhost, publish, get):
    api.put("queues", vhost, "dead")
    arguments = {"x-queue-type": "quorum", "x-delivery-limit": 1, "x-dead-letter-exchange": ""}
    api.put("queues", vhost, "q", durable=True, arguments=arguments | {"x-dead-letter-routing-key": "dead"})
    publish("q")
    modes = ["ack_requeue_true"] * 3 + ["reject_requeue_true", "reject_requeue_false"]
    assert [get("q", mode)[0]["redelivered"] for mode in modes] == [False] * 4 + [True]
    assert eventually(lambda: get("dead"))[0]["properties"]["headers"]["x-first-death-reason"] == "rejected"


def test_a_publish_that_goes_nowhere_or_is_wrong_says_so(api, vhost, publish):
    api.put("queues", vhost, "full", arguments={"x-max-length": 0, "x-overflow": "reject-publish"})
    assert publish("nowhere").json() == {"routed": False}
    assert publish("", exchange="absent").status_code == 404
    for cause, options in {
        "refused the message": {},
        '"colour"': {"properties": {"colour": "red"}},
        '"priority"': {"properties": {"priority": 256}},
        "expiration": {"properties": {"expiration": "soon"}},
        "CC": {"properties": {"headers": {"CC": 1}}},
        '"payload"': {"payload": "é", "payload_encoding": "base64"},
    }.items():
        reply = publish("full", **options)
        assert reply.status_code == 400 and cause in reply.json()["reason"]


def test_a_delete_keeps_its_conditions_and_a_purge_reaches_every_member(api, vhost, log_in):
    api.put("queues", vhost, "q")
    log_in().basic_publish("", "q", b"")
    assert api.call("DELETE", "queues", vhost, "q", params={"if-empty": "true"}).status_code == 400
    api.delete("queues", vhost, "q", "contents")
    api.ok("DELETE", "queues", vhost, "q", params={"if-empty": "true"})


def test_a_manager_sees_only_its_virtual_hosts_and_acts_within_its_patterns(api, vhost, queue, new_user):
    api.put("queues", vhost, "q")
    manager = api.as_user(new_user(tags="management", configure="^$", write="^$", read="^$"))
    for kind in ("queues", "exchanges", "bindings"):
        assert {each["vhost"] for each in manager.get(kind)} == {vhost}
    assert manager.get("overview")["object_totals"]["queues"] == 1
    body = {"type": "direct", "routing_key": "q", "payload": "", "count": 1, "ackmode": "ack_requeue_true"}
    for method, *path in (
        ("PUT", "queues", vhost, "new"),
        ("PUT", "exchanges", vhost, "new"),
        ("DELETE", "queues", vhost, "q"),
        ("DELETE", "queues", vhost, "q", "contents"),
        ("POST", "queues", vhost, "q", "get"),
        ("POST", "exchanges", vhost, "amq.default", "publish"),
        ("POST", "bindings", vhost, "e", "amq.direct", "q", "q"),
    ):
        assert manager.call(method, *path, json=body).status_code == 403, path
