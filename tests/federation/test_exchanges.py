"""Links between exchanges."""

import pytest

from tests.federation.sites import EXCHANGE
from tests.support.clients import Consumer, counts, get, numbered, refused, routes
from tests.support.waiting import eventually

pytestmark = pytest.mark.qcluster_only


def test_equal_bindings_are_merged_and_go_with_the_last(up, down):
    down.queue("a", "order.*")
    down.follow(up)
    # Private queues on every member, so on the link's and on others.
    channels = [down.open(member) for member in range(3)]
    for index, channel in enumerate(channels):
        private = channel.queue_declare("", exclusive=True).method.queue
        channel.queue_bind(private, EXCHANGE, "order.*")
        channel.queue_bind(private, EXCHANGE, f"own.{index}")
    eventually(up.bound_keys, ["order.*", "own.0", "own.1", "own.2"])
    assert not up.routes("audit.new")
    for channel in channels:
        channel.connection.close()
    eventually(up.bound_keys, ["order.*"])
    down.channel.queue_unbind("a", EXCHANGE, "order.*")
    eventually(up.bound_keys, [])


@pytest.mark.parametrize("ack_mode", ["on-confirm", "on-publish", "no-ack"])
def test_messages_cross_in_order_and_are_settled_upstream(up, down, ack_mode):
    down.queue("q", "k")
    down.follow(up, ack_mode=ack_mode, prefetch_count=3)
    bodies = [*numbered(10), b"", bytes(300_000)]
    up.publish("k", *bodies, delivery_mode=2)
    assert down.take_until("q", bodies[-1]) == bodies
    assert down.await_link(up.vhost, forwarded=12, in_flight=0, blocked=False)["last_message_at"]
    eventually(lambda: [queue["messages"] for queue in up.made_by_links("queues")], [0])


@pytest.mark.parametrize("is_trusted", [False, True])
def test_a_message_keeps_its_properties_and_says_where_it_came_from(up, down, is_trusted):
    down.queue("q", "k")
    down.follow(up, trust_user_id=is_trusted)
    up.publish("k", b"1", headers={"n": 1}, user_id="guest", priority=3, expiration="60000", content_type="a/b")
    method, properties, _ = get(down.channel, "q")
    assert (method.exchange, method.routing_key, method.redelivered) == (EXCHANGE, "k", False)
    assert (properties.priority, properties.expiration, properties.content_type) == (3, "60000", "a/b")
    assert properties.user_id == ("guest" if is_trusted else None)
    hop = {"uri": up.uri().replace("guest:guest@", ""), "exchange": EXCHANGE, "vhost": up.vhost, "redelivered": False}
    hop["cluster-name"] = up.api.get("cluster-name")["name"]
    assert properties.headers == {"n": 1, "x-received-from": [hop]}


def test_headers_bindings_and_cc_route_on_both_sides(up, down):
    down.channel.queue_bind(down.queue("red"), "amq.match", "", {"x-match": "all-with-x", "x-colour": "red"})
    down.queue("copied", "second")
    down.follow(up, pattern="(amq.match|events)")
    down.await_link(up.vhost, exchange="amq.match")
    down.await_link(up.vhost, exchange=EXCHANGE)
    for colour in ("blue", "red", "blue", "red"):
        up.publish("", colour.encode(), exchange="amq.match", headers={"x-colour": colour})
    up.publish("", b"end", exchange="amq.match", headers={"x-colour": "red"})
    up.publish("first", b"by cc", headers={"CC": ["second"]})
    assert down.take_until("red", b"end") == [b"red", b"red", b"end"]
    assert get(down.channel, "copied").body == b"by cc"


def test_a_reconnect_asserts_the_bindings_without_a_gap(up, down, new_cable):
    cable = new_cable(up)
    down.queue("q", "stays", "goes")
    down.follow(up, uri=up.uri(port=cable.port), reconnect_delay=0)
    (first,) = up.made_by_links("exchanges")
    cable.unplug()
    down.await_link(up.vhost, "shutdown")
    down.channel.queue_unbind("q", EXCHANGE, "goes")
    down.queue("q", "comes")
    cable.is_plugged = True

    def has_switched():
        assert all(up.routes("stays") for _ in range(10))
        return up.bound_keys() == ["comes", "stays"]

    eventually(has_switched)
    (second,) = up.made_by_links("exchanges")
    assert (first["name"][-2:], second["name"][-2:], second["type"]) == (" A", " B", "x-federation-upstream")


def test_a_switch_that_was_cut_short_is_finished(up, down):
    down.queue("q", "k")
    link = down.follow(up)
    other = up.made_by_links("exchanges")[0]["name"][:-1] + "B"
    up.channel.exchange_declare(other, "fanout", durable=True)
    up.channel.exchange_bind(other, EXCHANGE, "stale")
    down.api.delete("federation-links", "vhost", down.vhost, link["id"], link["node"], "restart")
    assert down.await_link(up.vhost)["timestamp"] > link["timestamp"]
    assert (up.bound_keys(), len(up.made_by_links("exchanges"))) == (["k"], 1)


def test_an_exchange_that_is_made_again_has_only_its_last_bindings(up, down):
    down.queue("q", "first")
    down.follow(up)
    for round_number in range(5):
        down.channel.exchange_delete(EXCHANGE)
        down.channel.exchange_declare(EXCHANGE, "topic", durable=True)
        down.queue("q", f"round{round_number}")
    down.await_link(up.vhost)
    eventually(up.bound_keys, ["round4"])
    up.publish("round4", b"1")
    assert down.take_until("q", b"1") == [b"1"]


@pytest.mark.parametrize("removed", ["policy", "upstream", "exchange", "vhost"])
def test_a_link_takes_its_leftovers_with_it(up, down, removed):
    down.queue("q", "k")
    down.follow(up)
    path = {
        "policy": ("policies", down.vhost, "federate"),
        "upstream": ("parameters", "federation-upstream", down.vhost, up.vhost),
        "exchange": ("exchanges", down.vhost, EXCHANGE),
        "vhost": ("vhosts", down.vhost),
    }
    down.api.delete(*path[removed])
    eventually(lambda: up.made_by_links("queues") + up.made_by_links("exchanges"), [])
    down.api.put("vhosts", down.vhost)
    assert down.links() == []


def test_leftovers_go_once_an_absent_upstream_is_back(up, down, new_cable):
    cable = new_cable(up)
    down.follow(up, uri=up.uri(port=cable.port), reconnect_delay=0)
    cable.unplug()
    down.api.delete("policies", down.vhost, "federate")
    eventually(down.links, [])
    assert up.made_by_links("queues")
    cable.is_plugged = True
    eventually(lambda: up.made_by_links("queues"), [])


@pytest.mark.parametrize("change", ["arguments", "name"])
def test_new_settings_keep_the_messages_that_wait_upstream(up, down, new_cable, change):
    cable = new_cable(up)
    down.queue("q", "k")
    down.follow(up, uri=up.uri(port=cable.port), reconnect_delay=0)
    cable.unplug()
    up.publish("k", *numbered(20))
    arguments = {"x-queue-type": "classic", "x-internal-purpose": "federation"}
    if change == "name":
        down.api.put("parameters", "federation", down.vhost, "local-nodename", value="lyon")
        cable.is_plugged = True
        name = f"federation: events -> lyon:{down.vhost}:events"
    else:
        name = up.made_by_links("queues")[0]["name"]
        down.follow(up, expires=60000, message_ttl=50000, queue_type="quorum", ha_policy="all")
        arguments |= {"x-queue-type": "quorum", "x-expires": 60000, "x-message-ttl": 50000, "x-ha-policy": "all"}
    assert down.take_until("q", *numbered(20)) == numbered(20)
    eventually(lambda: [(each["name"], each["arguments"]) for each in up.made_by_links("queues")], [(name, arguments)])
    up.publish("k", b"later")
    assert down.take_until("q", b"later") == [b"later"]


def test_a_queue_that_another_consumer_uses_is_not_replaced(up, down):
    down.queue("q", "k")
    down.follow(up)
    stranger = Consumer(up.open(), up.made_by_links("queues")[0]["name"])
    down.set_upstream(up.vhost, up.uri(), expires=60000, reconnect_delay=0)
    down.await_link(up.vhost, "shutdown", "has another consumer")
    up.publish("k", b"waits in the spare queue")
    stranger.cancel()
    assert get(down.channel, "q").body == b"waits in the spare queue"


def test_a_message_that_a_queue_refuses_waits_upstream(up, down):
    down.queue("q", "k", **{"x-max-length": 2, "x-overflow": "reject-publish"})
    down.follow(up)
    up.publish("k", *numbered(4))
    down.await_link(up.vhost, blocked=True, forwarded=2)
    assert counts(down.channel, "q") == (2, 0)
    assert sorted(down.take_until("q", *numbered(4))) == numbered(4)


def test_the_upstream_type_applies_the_hop_rule(up):
    rule = {"x-max-hops": 2, "x-downstream-name": "lyon", "x-downstream-vhost": "v"}
    up.channel.exchange_declare("gate", "x-federation-upstream", arguments=rule)
    up.channel.queue_bind(up.queue("q"), "gate")
    there, elsewhere = {"cluster-name": "lyon", "vhost": "v"}, {"cluster-name": "lyon", "vhost": "w"}
    # One key throughout, so that a cached route would show.
    for trail, passes in (
        ([there], False),
        (None, True),
        ([elsewhere] * 2, False),
        ([elsewhere], True),
        ([there], False),
    ):
        assert routes(up.channel, "gate", headers=trail and {"x-received-from": trail}) == passes
    assert routes(up.channel, "gate", headers={"x-received-from": "not a trail"})
    with refused(406, "x-max-hops"):
        up.channel.exchange_declare("no-limit", "x-federation-upstream")


def test_a_trail_that_a_client_made_up_does_no_harm(up, down):
    down.queue("q", "k")
    for trail in ("text", [], [1], [{"hops": "many"}]):
        down.channel.queue_bind("q", EXCHANGE, "odd", {"x-bound-from": trail})
    down.follow(up, max_hops=3)
    assert up.bound_keys() == ["k", "odd"]
    for trail, length in (("text", 1), ([1, None], 3)):
        up.publish("k", b"", headers={"x-received-from": trail})
        assert len(get(down.channel, "q").properties.headers["x-received-from"]) == length


TOPOLOGIES = {
    # Each link is (upstream, downstream). Then max-hops, and the sites whose messages reach all.
    "pair": ([(0, 1), (1, 0)], 1, [0, 1]),
    "pair with hops to spare": ([(0, 1), (1, 0)], 4, [0, 1]),
    "complete graph": ([(a, b) for a in range(3) for b in range(3) if a != b], 1, [0, 1, 2]),
    "tree": ([(0, 1), (0, 2), (1, 3), (1, 4), (2, 5), (2, 6)], 2, [0]),
    "ring": ([(a, (a + 1) % 6) for a in range(6)], 5, range(6)),
}


@pytest.mark.parametrize("shape", TOPOLOGIES)
def test_a_topology_delivers_once_everywhere(new_site, shape):
    links, max_hops, origins = TOPOLOGIES[shape]
    sites = [new_site() for _ in range(1 + max(map(max, links)))]
    for index, site in enumerate(sites):
        site.queue("q", "all", f"only.{index}")
    for upstream, downstream in links:
        sites[downstream].follow(sites[upstream], max_hops=max_hops)
    # Each site's own key has to travel over every link between the two.
    for origin in origins:
        eventually(lambda at=sites[origin]: set(at.bound_keys()), {"all", *(f"only.{n}" for n in range(len(sites)))})
    # A copy that went round again would arrive with the round after it, at the latest.
    for round_number in range(3):
        bodies = [b"%d from %d" % (round_number, origin) for origin in origins]
        for origin, body in zip(origins, bodies, strict=True):
            sites[origin].publish("all", body)
        for site in sites:
            assert sorted(site.take_until("q", *bodies)) == bodies


def test_messages_and_bindings_stop_at_max_hops(new_site):
    first, middle, last = new_site(), new_site(), new_site()
    middle.queue("q", "shared")
    last.queue("q", "shared", "far")
    last.follow(middle)
    middle.follow(first, max_hops=5)
    assert first.bound_keys() == ["shared"]
    first.publish("shared", b"two hops")
    middle.take_until("q", b"two hops")
    middle.publish("shared", b"one hop")
    assert last.take_until("q", b"one hop") == [b"one hop"]
