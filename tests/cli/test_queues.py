"""The commands that list, declare, delete, purge, publish and consume."""

import json

import pytest

from tests.cli.harness import invoke
from tests.cli.test_remote import at_terminal
from tests.support.waiting import eventually

pytestmark = pytest.mark.qcluster_only


@pytest.fixture
def orders(run, name):
    run("declare", "queue", name).ok()
    return name


def test_a_queue_is_declared_listed_purged_and_deleted(run, name):
    run("declare", "queue", name, "--type", "quorum", "-a", "x-max-length=9").ok()
    assert "x-" in run("declare", "queue", name).failed(1)
    run("publish", name, "--lines", stdin=b"a\nb\n").ok()
    eventually(
        lambda: run("list", "queues", "--name", f"^{name}$").rows()[1] == ["/", name, "quorum", "2", "0", "0", "-"]
    )
    chosen = run("list", "queues", "--name", name, "--vhost", "/", "--columns", "name,arguments.x-max-length")
    assert chosen.rows() == [["NAME", "ARGUMENTS.X-MAX-LENGTH"], [name, "9"]]
    run("purge", name).ok()
    run("consume", name).failed(5)
    run("delete", "queue", name).ok()
    run("purge", name).failed(5)


def test_only_the_binding_that_matches_is_deleted(run, orders):
    run("declare", "exchange", orders, "--type", "topic").ok()
    for extra in ((), ("-a", "n=1")):
        run("declare", "binding", orders, orders, "--key", "a/#.*", *extra).ok()
    run("delete", "exchange", orders, "--if-unused").failed(1)
    run("delete", "binding", orders, orders, "--key", "b").failed(5)
    run("delete", "binding", orders, orders, "--key", "a/#.*").ok()
    assert [row["arguments"] for row in run("list", "bindings", "--json").json() if row["source"] == orders] == [
        {"n": 1}
    ]
    run("delete", "binding", orders, orders, "--key", "a/#.*", "-a", "n=1").ok()
    assert "no queue took" in run("publish", "a", "x", "--exchange", orders).failed(5)
    run("delete", "exchange", orders, "--if-unused").ok()


def test_a_message_arrives_as_it_was_given(run, cluster, orders):
    body = bytes(range(256))
    run("publish", orders, "-H", "n=1", "-p", "message-id=7", "-p", "priority=2", stdin=body).ok()
    run("delete", "queue", orders, "--if-empty").failed(1)
    assert run("consume", orders, "--peek", "--raw").out == body
    _, properties, got = cluster.channel(0).basic_get(orders, auto_ack=True)
    assert (got, properties.headers, properties.message_id) == (body, {"n": 1}, "7")
    assert (properties.priority, properties.delivery_mode) == (2, 2)


def test_consume_takes_no_more_than_it_prints(run, orders):
    assert run("publish", orders, "--lines", "--json", stdin="a\r\n\né\nc\nd\ne".encode()).json()["published"] == 5
    assert run("consume", orders).ok() == "a\n"
    lines = run("consume", orders, "--follow", "-n", 2, "--json").ok().splitlines()
    assert [json.loads(line)["payload"] for line in lines] == ["é", "c"]
    assert run("consume", orders, "--all").ok() == "d\ne\n"


def test_a_body_cannot_steer_the_terminal(run, cluster, orders):
    run("publish", orders, stdin=b"\x1b[2J\xff\nb").ok()
    assert at_terminal("consume", orders, url=cluster.http_url(0)).splitlines() == [r"\x1b[2J\xff", "b"]


def test_every_column_of_every_list_is_a_field_of_the_api(run, cluster, orders):
    cluster.channel(0).basic_consume(orders, print)
    for kind in ("queues", "exchanges", "bindings", "connections", "channels", "consumers", "nodes"):
        heading, *rows = eventually(lambda kind=kind: (found := run("list", kind).rows())[1:] and found)
        if kind != "nodes":
            assert run("list", kind, "--vhost", "/").rows()[1]
        if kind not in ("queues", "exchanges", "bindings"):
            assert "-" not in rows[0], heading
    (mine,) = (row for row in run("list", "consumers", "--json").json() if row["queue"]["name"] == orders)
    connection = mine["channel_details"]["connection_name"]
    run("delete", "connection", connection).ok()
    eventually(lambda: connection not in run("list", "connections").ok())


def test_status_fails_while_a_member_is_absent(start_cluster):
    cluster = start_cluster(2)
    a, b = cluster.members
    assert [row[::2] for row in invoke("status", url=a.http_url).rows()[-2:]] == [["a", "leader"], ["b", "up"]]
    b.kill()
    cluster.await_list(a)
    ran = invoke("status", "--json", url=a.http_url)
    assert "b" in ran.failed(6) and json.loads(ran.out)["cluster"]["absent"] == ["b"]
