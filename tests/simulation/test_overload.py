"""Memory alarms, and the limits on what one client can make a member hold."""

import pytest

from qcluster.amqp.client import MAX_UNREAD_BYTES
from qcluster.queues.credit import CREDIT_BYTES
from qcluster.wire.methods import (
    BasicConsume,
    BasicGet,
    ExchangeDeclare,
    QueueBind,
    QueueDeclare,
    QueueDelete,
    TxCommit,
)
from qcluster.wire.properties import join_properties
from qcluster.wire.tables import encode_table
from tests.simulation.client import Client, Closed
from tests.simulation.replicas import declare_quorum
from tests.simulation.steps import consume, count, declare, publish, received

LIMIT = 1000
LARGE = bytes(100_000)


def set_memory(cluster, member, used):
    cluster[member].process.turn(cluster[member].broker.gate.note_memory, used, LIMIT)
    cluster.run(0.1)


def fill(cluster, client, messages):
    for _ in range(messages):
        client.publish("", "q", LARGE)
    cluster.run_until(lambda: not client.unconfirmed)


def test_a_memory_alarm_blocks_publishers_while_consumers_drain_and_ends_below_its_limit(simulate):
    cluster = simulate(1)
    publisher = declare(cluster, "a", "q")
    publish(cluster, publisher, "q", range(3))
    set_memory(cluster, "a", LIMIT + 1)
    for number in range(3, 6):
        publisher.publish("", "q", b"%d" % number)
        cluster.run(0.1)
    worker = consume(cluster, "a", "q")
    set_memory(cluster, "a", LIMIT - 1)
    assert publisher.is_blocked and received(worker) == [0, 1, 2, 3]
    set_memory(cluster, "a", LIMIT // 2)
    assert not publisher.is_blocked and received(worker) == list(range(6))


@pytest.mark.parametrize("kind", ["homed", "quorum"])
def test_an_alarm_holds_back_what_other_members_send(simulate, kind):
    cluster = simulate(2)
    if kind == "homed":
        declare(cluster, "a", "q", arguments={"x-queue-placement": "single"})
    else:
        declare_quorum(cluster, "a")
    set_memory(cluster, "a", LIMIT + 1)
    publisher, total = cluster.connect("b"), 2 * CREDIT_BYTES // len(LARGE)
    for _ in range(total):
        publisher.publish("", "q", LARGE)
    cluster.run(1)
    assert len(publisher.unconfirmed) == total and publisher.is_blocked
    assert count(cluster, "a", "q") <= CREDIT_BYTES // len(LARGE) + 1
    set_memory(cluster, "a", 0)
    cluster.run_until(lambda: not publisher.unconfirmed)
    assert count(cluster, "a", "q") == total and not publisher.is_blocked


@pytest.mark.parametrize("place", ["arguments", "headers"])
def test_a_table_may_nest_as_deep_as_the_setting_says(simulate, place):
    cluster = simulate(1, max_table_depth=4)
    client = cluster.connect("a")

    def send(table):
        if place == "headers":
            client.publish("", "none", b"m", join_properties({"headers": encode_table(table)}))
        cluster.call(client, QueueDeclare("", arguments=table if place == "arguments" else {}))

    send({"a": [{"b": [1]}]})
    with pytest.raises(Closed, match=r"more than 4 deep \(max-table-depth\)"):
        send({"a": [{"b": [{}]}]})


def test_a_consumer_that_never_acks_gets_a_bounded_amount_and_the_rest_when_it_does(simulate):
    cluster = simulate(2, max_unacked_bytes=5 * len(LARGE))
    fill(cluster, declare(cluster, "a", "q"), 12)
    worker = consume(cluster, "b", "q")
    cluster.run(0.5)
    assert len(worker.deliveries) == 5
    worker.ack(3, multiple=True)
    cluster.run(0.5)
    assert len(worker.deliveries) == 8
    with pytest.raises(Closed, match="max-unacked-bytes"):
        cluster.call(worker, BasicGet("q"))


def test_during_a_memory_alarm_a_consumer_holds_little(simulate):
    cluster = simulate(1)
    fill(cluster, declare(cluster, "a", "q"), 20)
    set_memory(cluster, "a", LIMIT + 1)
    worker = consume(cluster, "a", "q")
    cluster.run(0.5)
    assert len(worker.deliveries) == 11
    set_memory(cluster, "a", 0)
    cluster.run_until(lambda: len(worker.deliveries) == 20)


def test_a_client_that_asks_and_never_reads_is_answered_only_so_far(simulate):
    cluster = simulate(1, max_message_bytes=len(LARGE))
    total = 2 * MAX_UNREAD_BYTES // len(LARGE)
    client = declare(cluster, "a", "q")
    fill(cluster, client, total)
    client.set_reading(False)
    for _ in range(total):
        client.request(BasicGet("q", no_ack=True))
    cluster.run(1)
    assert count(cluster, "a", "q") > total // 4
    client.set_reading(True)
    cluster.run_until(lambda: len(client.deliveries) == total)


def test_a_transaction_has_a_limit_that_each_commit_renews(simulate):
    cluster = simulate(1, max_transaction_bytes=3 * len(LARGE))
    declare(cluster, "a", "q")
    client = Client(cluster.clients.loop, "a", is_transactional=True)
    cluster.wait(client.opened)
    for size in (2, 2, 3):
        for _ in range(size):
            client.publish("", "q", LARGE)
        client.request(TxCommit())
    cluster.run_until(lambda: client.closed)
    assert "max-transaction-bytes" in str(client.closed) and count(cluster, "a", "q") == 4


@pytest.mark.parametrize(
    ("setting", "make"),
    [
        ("queues", QueueDeclare),
        ("queues", lambda name: QueueDeclare("", exclusive=True)),
        ("exchanges", lambda name: ExchangeDeclare(name, "direct")),
        ("bindings", lambda name: QueueBind("q", "amq.topic", name)),
    ],
)
def test_the_topology_has_limits(simulate, setting, make):
    cluster = simulate(2, **{f"max_{setting}": 2})
    client = cluster.connect("b") if setting == "queues" else declare(cluster, "b", "q")
    cluster.call(client, make("one"), make("two"))
    with pytest.raises(Closed, match=f"max-{setting}"):
        cluster.call(client, make("three"))


def test_what_is_deleted_makes_room(simulate):
    cluster = simulate(1, max_bindings=1, max_queues=1)
    for name in "qr":
        cluster.call(cluster.connect("a"), QueueDeclare(name), QueueBind(name, "amq.topic"), QueueDelete(name))


def test_connections_and_consumers_have_limits(simulate):
    cluster = simulate(1, max_connections=2, max_consumers=1)
    declare(cluster, "a", "q")
    worker = consume(cluster, "a", "q")
    with pytest.raises(Closed, match="max-connections"):
        cluster.connect("a")
    with pytest.raises(Closed, match="max-consumers"):
        cluster.call(worker, BasicConsume("q", "second"))
