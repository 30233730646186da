"""Upstreams, sets and policies, bad input, and what operators see."""

import functools

import pytest

from qcluster.broker.upstreams import check_local, check_set, check_upstream
from qcluster.broker.uris import parse_uri
from tests.cli.harness import invoke
from tests.federation.sites import EXCHANGE
from tests.support.clients import get
from tests.support.ports import HOST, Port
from tests.support.waiting import eventually

pytestmark = pytest.mark.qcluster_only


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *(("uri", uri) for uri in (7, [], ["amqp://a", None], "http://ann:hunter2@a", "amqp://", "amqp://a:0")),
        *(("uri", f"amqp://ann:{password}@a") for password in ("1/hunter2", "1?hunter2", "a@hunter2", "****")),
        *(("uri", f"amqps://a?{query}") for query in ("password=hunter2", "heartbeat=x", "verify=no", "keyfile=%00")),
        ("uri", "amqp://a..b"),
        ("prefetch-count", 65536),
        ("reconnect-delay", "soon"),
        ("max-hops", 0),
        ("expires", 0),
        ("message-ttl", True),
        ("ack-mode", "never"),
        ("trust-user-id", "yes"),
        ("exchange", "x" * 256),
        ("queue", "\ud800"),
        ("queue-type", "stream"),
        ("max_hops", 1),
    ],
    ids=ascii,
)
def test_a_bad_value_is_refused_by_its_key_and_without_the_password(key, value):
    for check in (
        lambda: check_upstream("u", {"uri": "amqp://a", key: value}),
        lambda: check_set("s", [{"upstream": "u", key: value}]),
    ):
        with pytest.raises(ValueError, match=f"'{key}'") as refusal:
            check()
        assert "hunter2" not in str(refusal.value)


def test_a_parameter_of_the_wrong_shape_is_refused():
    for check, name, value, named in (
        (check_upstream, "u", {}, "'uri'"),
        (check_set, "s", {}, "list"),
        (check_set, "s", [{}], "'upstream'"),
        (check_set, "all", [], "built in"),
        (check_local, "local-username", "", "local-username"),
        (check_local, "other", "x", "local-nodename"),
    ):
        with pytest.raises(ValueError, match=named):
            check(name, value)


def test_a_uri_has_rabbitmqs_defaults_and_escapes():
    plain, full = parse_uri("amqp://a"), parse_uri("amqps://b%40:c%2F@[::1]:7/%2Fd?heartbeat=3&verify=verify_none")
    assert (plain.user, plain.password, plain.port, plain.vhost, plain.tls) == ("guest", "guest", 5672, "/", None)
    assert (full.user, full.password, full.host, full.port, full.vhost) == ("b@", "c/", "::1", 7, "/d")
    assert (full.public, full.heartbeat_s, full.tls.verify) == ("amqps://[::1]:7/%2Fd", 3, False)


def test_a_policy_names_its_upstreams_in_one_way(down):
    body = {"pattern": "", "definition": {"federation-upstream": "a", "federation-upstream-set": "b"}}
    reply = down.api.call("PUT", "policies", down.vhost, "p", json=body)
    assert (reply.status_code, "exclude each other" in reply.text) == (400, True)


def test_sets_and_patterns_choose_upstreams_and_changes_take_effect_at_once(up, down):
    def chosen():
        return sorted((link["upstream"], link["upstream_exchange"]) for link in down.links())

    down.queue("q", "k")
    down.set_upstream("east", up.uri(), exchange="amq.direct")
    down.set_upstream("west", up.uri())
    down.set_policy()
    eventually(chosen, [("east", "amq.direct"), ("west", EXCHANGE)])
    down.set_policy(definition={"federation-upstream-pattern": "^w"})
    eventually(chosen, [("west", EXCHANGE)])
    entries = [{"upstream": "east", "exchange": "amq.fanout"}, {"upstream": "unknown"}]
    down.api.put("parameters", "federation-upstream-set", down.vhost, "some", value=entries)
    down.set_policy(definition={"federation-upstream-set": "some"})
    eventually(chosen, [("east", "amq.fanout")])
    down.await_link("east")
    up.publish("k", b"1", exchange="amq.fanout")
    assert get(down.channel, "q").method.exchange == EXCHANGE
    eventually(lambda: len(up.made_by_links("queues")), 1)


def test_a_policy_for_everything_leaves_out_what_cannot_be_federated(up, down):
    down.channel.exchange_declare("inner", internal=True)
    down.channel.queue_declare("private", exclusive=True)
    down.queue("log", **{"x-queue-type": "stream"})
    up.follow(down)
    down.follow(up, pattern="(?!amq).*")
    assert [link["exchange"] for link in down.links()] == [EXCHANGE]


def test_each_failure_shows_in_its_own_link_and_is_retried(up, down, cluster, name):
    nobody = Port()
    down.queue("q", "k")
    down.set_upstream("unreachable", up.uri("ann:hunter2", nobody.number))
    down.set_upstream("login", up.uri(f"{name}:secret"), exchange="amq.topic", reconnect_delay=0)
    down.set_upstream("missing", up.uri(), exchange="later", reconnect_delay=0)
    down.set_upstream("http", up.uri(port=cluster[0].http_port) + "?connection_timeout=300")
    down.follow(up, uri=[up.uri(port=nobody.number), up.uri()], reconnect_delay=600)
    for upstream, error in (
        ("unreachable", "cannot connect"),
        ("login", "ACCESS_REFUSED"),
        ("missing", "no exchange 'later'"),
    ):
        down.await_link(upstream, "shutdown", error)
    down.await_link("http", "shutdown")
    up.publish("k", b"1")
    assert get(down.channel, "q").body == b"1"
    assert sum(link["vhost"] == down.vhost for link in down.api.get("federation-links", "state", "down")) == 4
    shown = [down.links(), down.api.get("parameters"), *(member.log() for member in cluster.members)]
    assert "hunter2" not in str(shown) and "ann:****@" in str(shown[1]) and "cannot connect" in str(shown[2:])
    assert "ann:hunter2@" in str(down.api.get("definitions", down.vhost))
    up.channel.exchange_declare("later", "topic")
    down.await_link("missing")
    up.api.add_user(name, up.vhost)
    assert "error" not in down.await_link("login")
    up.api.delete("users", name)
    nobody.release()


def test_the_local_user_needs_permission_to_publish(up, down, name):
    down.queue("q", "k")
    down.api.add_user(name, down.vhost)
    down.api.put("parameters", "federation", down.vhost, "local-username", value=name)
    down.follow(up, reconnect_delay=0)
    down.api.put("permissions", down.vhost, name, configure="", write="", read="")
    up.publish("k", b"kept")
    down.await_link(up.vhost, "shutdown", "write access to exchange")
    down.api.put("permissions", down.vhost, name, configure="", write=EXCHANGE, read="")
    assert get(down.channel, "q").body == b"kept"
    down.api.delete("users", name)


def test_links_come_from_a_definitions_file_and_may_leave_their_queue(up, down):
    value = {"uri": up.uri(), "resource-cleanup-mode": "never"}
    definitions = {
        "parameters": [{"component": "federation-upstream", "name": "u", "value": value}],
        "policies": [{"name": "p", "pattern": "^events$", "definition": {"federation-upstream": "u"}}],
    }
    down.api.ok("POST", "definitions", down.vhost, json=definitions)
    down.await_link("u")
    down.api.delete("policies", down.vhost, "p")
    eventually(lambda: [queue["consumers"] for queue in up.made_by_links("queues")], [0])


def test_the_commands_and_the_metrics_show_a_link(up, down, cluster):
    run = functools.partial(invoke, "federation", url=cluster.http_url(0))
    here = ("--vhost", down.vhost)
    assert "'max-hops'" in run("add", "u", up.uri(), "--set", "max-hops=0", *here).errors
    run("add", "u", "-", "--set", "exchange=later", "--set", "reconnect-delay=600", *here, stdin=up.uri().encode()).ok()
    assert f"guest:****@{HOST}" in run("upstreams", *here).ok()
    down.queue("q", "k")
    down.set_policy()
    link = down.await_link("u", "shutdown")
    failing = run("links", *here)
    assert "1 of 1" in failing.failed(6) and b"no exchange 'later'" in failing.out
    up.channel.exchange_declare("later", "topic")
    run("restart", link["id"]).ok()
    down.await_link("u")
    assert run("links", *here).rows()[1][:7] == [
        link["id"],
        down.vhost,
        "exchange",
        EXCHANGE,
        "u",
        link["node"],
        "running",
    ]
    assert "no link has" in run("restart", "other").errors
    up.publish("k", b"1", exchange="later")
    get(down.channel, "q")
    lines = [line for member in cluster.members for line in member.get("/metrics").text.splitlines()]
    figures = {line.partition("{")[0]: float(line.split()[-1]) for line in lines if link["id"] in line}
    assert [figures[f"qcluster_federation_link_{each}"] for each in ("running", "blocked", "messages_total")] == [
        1,
        0,
        1,
    ]
    run("delete", "u", *here).ok()
    eventually(down.links, [])


def test_a_policymaker_sees_upstreams_and_cannot_change_them(up, down, name):
    policymaker = down.api.add_user(name, down.vhost, tags="policymaker")
    for component, value in (
        ("federation-upstream", {"uri": up.uri()}),
        ("federation-upstream-set", [{"upstream": "u", "uri": up.uri()}]),
    ):
        path = ("parameters", component, down.vhost, "u")
        assert "administrator" in policymaker.call("PUT", *path, json={"value": value}).text
        assert down.api.get(*path[:-1]) == []
        down.api.put(*path, value=value)
        assert "administrator" in policymaker.call("DELETE", *path).text
        assert "guest:****@" in str(policymaker.get(*path))
    down.api.delete("users", name)
