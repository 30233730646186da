"""Links to and from a real RabbitMQ, which these tests share."""

import functools
import json
import os
import socket
import subprocess
from pathlib import Path

import pytest

from tests.cli.harness import invoke
from tests.federation.sites import EXCHANGE
from tests.support.clients import Consumer, counts, get, numbered, receive
from tests.support.cluster import RabbitMQ
from tests.support.ports import HOST
from tests.support.waiting import eventually

# The first test may have to fetch it.
pytestmark = [pytest.mark.qcluster_only, pytest.mark.xdist_group("rabbitmq"), pytest.mark.timeout(600)]

PEER = Path(__file__).resolve().parents[2] / "scripts" / "bench" / "rabbitmq-peer"
PORTS = range(7755, 7760)


def is_free(port):
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, port))
        except OSError:
            return False
    return True


@pytest.fixture(scope="module")
def rabbitmq():
    if port := os.environ.get("RABBITMQ_PEER_PORT"):
        yield RabbitMQ(int(port))
        return
    port = next(filter(is_free, PORTS))
    try:
        started = subprocess.run([PEER, "start", str(port)], capture_output=True, text=True, check=False)
        if started.returncode:
            give_up = pytest.fail if os.environ.get("REQUIRE_RABBITMQ") else pytest.skip
            give_up(f"no RabbitMQ: {started.stderr.strip()}")
        yield RabbitMQ(port)
    finally:
        subprocess.run([PEER, "stop", str(port)], capture_output=True, check=False)


@pytest.fixture(params=["from RabbitMQ", "to RabbitMQ"])
def ends(request, rabbitmq, new_site):
    """The upstream and the downstream."""
    if request.param == "from RabbitMQ":
        return new_site(rabbitmq), new_site()
    return new_site(), new_site(rabbitmq)


def test_bound_keys_cross_and_leftovers_go_with_the_link(ends):
    up, down = ends
    down.queue("q", "first")
    down.follow(up)
    down.queue("q", "second")
    eventually(up.bound_keys, ["first", "second"])
    up.publish("second", *numbered(20), delivery_mode=2)
    (hop,) = get(down.channel, "q").properties.headers["x-received-from"]
    assert (hop["cluster-name"], hop["vhost"]) == (up.api.get("cluster-name")["name"], up.vhost)
    assert down.take_until("q", b"19") == numbered(19, 1)
    down.channel.queue_unbind("q", EXCHANGE, "first")
    eventually(up.bound_keys, ["second"])
    down.api.delete("policies", down.vhost, "federate")
    eventually(lambda: up.made_by_links("queues") + up.made_by_links("exchanges"), [])


def test_cuts_lose_nothing(ends, new_cable):
    up, down = ends
    cable = new_cable(up)
    down.queue("q", "k")
    down.follow(up, uri=up.uri(port=cable.port), reconnect_delay=1, queue_type="quorum")
    eventually(up.bound_keys, ["k"])
    cable.is_silent = True
    up.publish("k", *numbered(10), delivery_mode=2)
    cable.cut()
    cable.is_silent = False
    up.publish("k", *numbered(10, 10), delivery_mode=2)
    assert set(down.take_until("q", *numbered(20))) == set(numbered(20))


def test_a_federated_queue_pulls_for_its_consumers(ends):
    up, down = ends
    up.queue("work", "k")
    down.queue("work")
    down.follow(up, pattern="work")
    up.publish("k", *numbered(20))
    eventually(lambda: counts(up.channel, "work"), (20, 0))
    consumer = Consumer(down.open(), "work", prefetch=3)
    receive(20, consumer)
    assert consumer.bodies == numbered(20)


def test_a_ring_of_both_kinds_passes_bindings_on_and_cuts_the_loop(rabbitmq, new_site):
    sites = [new_site(), new_site(rabbitmq), new_site(), new_site(rabbitmq)]
    for index, site in enumerate(sites):
        site.queue("q", "all", f"only.{index}")
        site.follow(sites[index - 1], max_hops=9)
    # Its A and B change places, which must not take its bindings from the sites further up.
    link = sites[2].await_link(sites[1].vhost)
    sites[2].api.delete("federation-links", "vhost", sites[2].vhost, link["id"], link["node"], "restart")
    sites[2].await_link(sites[1].vhost)
    for site in sites:
        eventually(site.bound_keys, ["all"] * 4 + [f"only.{n}" for n in range(4)])
    for round_number in range(3):
        bodies = [b"%d from %d" % (round_number, index) for index in range(4)]
        for site, body in zip(sites, bodies, strict=True):
            site.publish("all", body)
        for site in sites:
            assert sorted(site.take_until("q", *bodies)) == bodies


def test_new_arguments_keep_the_messages_in_rabbitmqs_queue(rabbitmq, new_site, new_cable):
    up, down = new_site(rabbitmq), new_site()
    cable = new_cable(up)
    down.queue("q", "k")
    down.follow(up, uri=up.uri(port=cable.port))
    cable.unplug()
    up.publish("k", *numbered(20))
    down.follow(up, expires=60000)
    assert down.take_until("q", *numbered(20)) == numbered(20)
    assert [queue["arguments"]["x-expires"] for queue in up.made_by_links("queues")] == [60000]


def test_the_steps_for_moving_from_rabbitmq_lose_nothing(rabbitmq, new_site, start_cluster):
    old, new = new_site(rabbitmq), start_cluster(1)
    old.queue("orders", "order.*", **{"x-queue-type": "quorum"})
    old.publish("order.new", *numbered(10), delivery_mode=2)
    run, here = functools.partial(invoke, url=new.http_url(0)), ("--vhost", old.vhost)

    exported = old.api.get("definitions")
    exported["global_parameters"] = [each for each in exported["global_parameters"] if each["name"] != "cluster_name"]
    assert run("definitions", "import", "-", stdin=json.dumps(exported).encode()).status == 0
    run("federation", "add", "old", old.uri(), *here).ok()
    policy = ("migrate", "", "federation-upstream=old", "--apply-to", "queues", "--priority", "-1")
    run("policies", "set", *policy, *here).ok()
    eventually(lambda: [link["status"] for link in new.api(0).get("federation-links", old.vhost)], ["running"])

    moved = new.connect(0, virtual_host=old.vhost).channel()
    consumer = Consumer(moved, "orders", prefetch=5)
    old.publish("order.new", *numbered(10, 10), delivery_mode=2)
    for body in numbered(10, 20):
        moved.basic_publish(EXCHANGE, "order.new", body)
    receive(30, consumer)
    assert sorted(consumer.bodies) == sorted(numbered(30))

    eventually(lambda: [link["in_flight"] for link in run("federation", "links", "--json", *here).json()], [0])
    run("policies", "delete", "migrate", *here).ok()
    run("federation", "delete", "old", *here).ok()
    eventually(lambda: counts(old.channel, "orders"), (0, 0))
