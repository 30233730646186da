"""Federated queues."""

import pytest

from tests.support.clients import Consumer, counts, numbered, receive
from tests.support.waiting import eventually

pytestmark = pytest.mark.qcluster_only

KINDS = {"shared": {}, "homed": {"x-queue-placement": "single"}, "quorum": {"x-queue-type": "quorum"}}


@pytest.mark.parametrize("kind", KINDS)
def test_a_queue_pulls_only_what_its_consumers_have_room_for(up, down, kind):
    up.queue("work", "k")
    down.queue("work", **KINDS[kind])
    up.publish("k", *numbered(30), delivery_mode=2)
    link = down.follow(up, pattern="work")
    assert (link["type"], link["queue"], link["upstream_queue"]) == ("queue", "work", "work")
    assert counts(up.channel, "work") == (30, 0)
    elsewhere = next(index for index, member in enumerate(down.broker.members) if member.name != link["node"])
    consumer = Consumer(down.open(elsewhere), "work", prefetch=4, ack=False)
    receive(4, consumer)
    eventually(lambda: counts(up.channel, "work"), (26, 0))
    consumer.channel.basic_ack(consumer.tags[2], multiple=True)
    receive(7, consumer)
    eventually(lambda: counts(up.channel, "work"), (23, 0))
    assert (consumer.bodies, counts(down.channel, "work")) == (numbered(7), (0, 1))
    down.await_link(up.vhost, forwarded=7, in_flight=0)


def test_a_backlog_flows_in_order_and_the_link_lets_go_with_the_last_consumer(up, down):
    up.queue("work", "k")
    down.queue("work")
    down.queue("other")
    down.follow(up, pattern="work", consumer_tag="ours")
    up.publish("k", b"0", headers={"CC": ["other"]})
    up.publish("k", *numbered(99, 1))
    consumer = Consumer(down.open(), "work", prefetch=5)
    receive(100, consumer)
    assert consumer.bodies == numbered(100)
    first, second = (delivery.properties.headers for delivery in consumer.deliveries[:2])
    assert (first["x-original-cc"], "CC" in first, counts(down.channel, "other")) == (["other"], False, (0, 0))
    for headers in (first, second):
        assert (headers["x-original-exchange"], headers["x-original-routing-key"]) == ("events", "k")
        assert [(hop["queue"], hop["visit-count"]) for hop in headers["x-received-from"]] == [("work", 1)]
    eventually(lambda: [each["consumer_tag"] for each in up.api.get("consumers", up.vhost)], ["ours"])
    consumer.cancel()
    eventually(lambda: counts(up.channel, "work"), (0, 0))


def test_two_queues_that_federate_each_other_serve_local_consumers_first(up, down):
    for site in (up, down):
        site.queue("work")
    down.follow(up, pattern="work")
    up.follow(down, pattern="work")
    near, far = Consumer(up.open(), "work"), Consumer(down.open(), "work")
    eventually(lambda: [counts(site.channel, "work") for site in (up, down)], [(0, 2)] * 2)
    up.publish("work", *numbered(10), exchange="")
    receive(10, near, far)
    assert far.bodies == []
    near.cancel()
    eventually(lambda: counts(down.channel, "work"), (0, 1))
    up.publish("work", b"moved", exchange="")
    receive(1, far)
    assert [site.links()[0]["forwarded"] for site in (up, down)] == [0, 1]
