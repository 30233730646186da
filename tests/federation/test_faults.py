"""With on-confirm, no fault loses a message. These links join separate clusters."""

import contextlib
import threading

import pika
import pytest

from qcluster.testing import LocalCluster
from tests.federation.sites import EXCHANGE, Site
from tests.support.api import Api
from tests.support.certificates import Authority
from tests.support.clients import Consumer, drain, get
from tests.support.cluster import Broker
from tests.support.ports import HOST, Port
from tests.support.waiting import eventually

pytestmark = pytest.mark.qcluster_only

QUORUM = {"x-queue-type": "quorum"}


class Feed:
    """Publishes numbered persistent messages all the while, and reconnects."""

    def __init__(self, site, key="k"):
        self.confirmed = []
        self._options = pika.ConnectionParameters(HOST, site.broker.port(site.member), site.vhost)
        self._key = key
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()

    def await_more(self, count=20):
        wanted = len(self.confirmed) + count
        eventually(lambda: len(self.confirmed) >= wanted)

    def _run(self):
        number = 0
        while not self._stop.wait(0.01):
            with contextlib.suppress(pika.exceptions.AMQPError), pika.BlockingConnection(self._options) as connection:
                channel = connection.channel()
                channel.confirm_delivery()
                while not self._stop.wait(0.001):
                    number += 1
                    channel.basic_publish(EXCHANGE, self._key, b"%d" % number, pika.BasicProperties(delivery_mode=2))
                    self.confirmed.append(b"%d" % number)


def assert_all_arrive(feed, channel, queue):
    """A message that comes twice is flagged at least once."""
    consumer = Consumer(channel, queue, prefetch=500)
    eventually(lambda: len(set(feed.confirmed) - set(consumer.poll().bodies)), 0)
    unflagged = [each.body for each in consumer.deliveries if not each.method.redelivered]
    assert len(unflagged) == len(set(unflagged))


def await_flow(down, upstream):
    """Until the link is running and brings messages."""
    seen = down.await_link(upstream)["last_message_at"]
    eventually(lambda: down.await_link(upstream)["last_message_at"] != seen)


@pytest.mark.parametrize("kind", ["exchange", "queue"])
def test_repeated_cuts_lose_nothing(up, down, new_cable, kind):
    cable = new_cable(up)
    down.queue("q", "k", **QUORUM)
    if kind == "queue":
        up.queue("q", "k")
    down.follow(up, EXCHANGE if kind == "exchange" else "q", up.uri(port=cable.port), reconnect_delay=0)
    # It draws messages across, and gives them all back.
    holder = Consumer(down.open(), "q", prefetch=60000, ack=False)
    with Feed(up) as feed:
        for _ in range(8):
            await_flow(down, up.vhost)
            cable.cut()
    holder.channel.connection.close()
    consumer = Consumer(down.open(), "q", prefetch=500)
    eventually(lambda: len(set(feed.confirmed) - set(consumer.poll().bodies)), 0)


def test_a_silent_upstream_is_given_up_and_what_it_sent_comes_again(up, down, new_cable):
    cable = new_cable(up)
    down.queue("q", "k")
    uri = up.uri(port=cable.port) + "?heartbeat=1&connection_timeout=1000"
    down.follow(up, uri=uri, reconnect_delay=0)
    cable.is_silent = True
    up.publish("k", b"1")
    down.await_link(up.vhost, "shutdown")
    cable.is_silent = False
    method, properties, _ = get(down.channel, "q")
    assert method.redelivered and properties.headers["x-received-from"][0]["redelivered"]


def test_kills_of_either_end_lose_nothing(start_cluster):
    up, down = Site(start_cluster(1), "v"), Site(start_cluster(1), "v")
    down.queue("q", "k")
    down.follow(up, reconnect_delay=0)
    with Feed(up) as feed:
        for site in (down, up):
            await_flow(down, "v")
            site.broker[0].restart()
            feed.await_more()
    assert_all_arrive(feed, down.open(), "q")


def test_a_link_moves_when_its_member_dies_and_loses_nothing(up, start_cluster):
    cluster = start_cluster(3)
    down = Site(cluster, "v")
    down.queue("q", "k", **QUORUM)
    down.follow(up, reconnect_delay=600)
    with Feed(up) as feed:
        for _ in range(2):
            await_flow(down, up.vhost)
            owner = down.await_link(up.vhost)["node"]
            victim = next(member for member in cluster.members if member.name == owner)
            survivor = next(index for index, member in enumerate(cluster.members) if member is not victim)
            down.api = cluster.api(survivor)
            victim.kill()
            assert down.await_link(up.vhost)["node"] != owner
            await_flow(down, up.vhost)
            victim.start()
            cluster.await_members(*cluster.members)
    assert_all_arrive(feed, down.open(survivor), "q")
    assert [queue["consumers"] for queue in up.made_by_links("queues")] == [1]


class Kit(Broker):
    def __init__(self, cluster):
        super().__init__()
        self._cluster = cluster

    def port(self, member):
        return self._cluster[member].port

    def http_url(self, member):
        return self._cluster[member].http_url


def test_after_a_partition_one_link_has_the_bindings_of_both_sides(up):
    with LocalCluster(2, detection_s=0.5) as cluster:
        kit = Kit(cluster)
        left = Site(kit, "v", 0)
        left.follow(up, reconnect_delay=0)
        right = Site(kit, "v", 1)
        cluster.partition([0], [1])
        for site, key in ((left, "left"), (right, "right")):
            cluster.wait_for_list(site.member)
            site.await_link(up.vhost, node=cluster[site.member].name)
            site.queue(key, key)
        cluster.heal()
        cluster.wait_for_list()
        eventually(lambda: (up.bound_keys(), up.made_by_links("queues")[0]["consumers"]), (["left", "right"], 1))
        assert not cluster.problems()
        kit.close_clients()


@pytest.mark.parametrize("founder", [0, 1])
def test_a_lone_member_keeps_its_name_when_it_grows(start_cluster, founder):
    cluster = start_cluster(1)
    cluster.add()
    api = cluster.api(founder)
    api.put("vhosts", "in-use")
    name = api.get("cluster-name")
    joined = Api(cluster.http_url(1 - founder)).call(
        "POST", "..", "v1", "federation", "join", json={"hosts": [f"{HOST}:{cluster.port(founder)}"]}
    )
    assert joined.ok, joined.text
    cluster.await_members(*cluster.members)
    assert [cluster.api(member).get("cluster-name") for member in (0, 1)] == [name] * 2


def test_amqps_checks_the_upstream_and_can_log_in_by_certificate(down, start_cluster, tmp_path):
    authority, stranger = Authority(tmp_path / "ca"), Authority(tmp_path / "other")
    (cert, key), (own_cert, own_key) = authority.issue("member"), authority.issue("feed")
    port, http_port = Port(), Port()
    tls = {"tls_cert": cert, "tls_key": key, "tls_ca": authority.file}
    up = Site(start_cluster(1, tls_port=port.number, https_port=http_port.number, **tls), "v")
    up.api.add_user("feed", "v")
    down.queue("q", "k")
    uri = f"amqps://{HOST}:{port.number}/v?auth_mechanism=external&certfile={own_cert}&keyfile={own_key}&cacertfile="
    down.set_policy()
    for trusted in (stranger.file, tmp_path / "absent.pem"):
        down.set_upstream("v", f"{uri}{trusted}")
        down.await_link("v", "shutdown", "TLS failed")
    assert down.follow(up, uri=f"{uri}{authority.file}")["uri"] == f"amqps://{HOST}:{port.number}/v"
    up.publish("k", b"1")
    eventually(lambda: drain(down.channel, "q"), [b"1"])
    down.api.delete("policies", down.vhost, "federate")
    eventually(lambda: up.made_by_links("queues"), [])
    port.release()
    http_port.release()
