from qcluster.wire.cluster_methods import Hello, Relay
from qcluster.wire.methods import BasicConsume, QueueBind, QueueDeclare
from tests.simulation.network import Conditions
from tests.simulation.steps import consume, count, declare, epochs, is_any_flagged, publish, received

LARGE = bytes(100_000)


def test_a_link_resumes_with_nothing_lost_or_applied_twice(simulate):
    cluster = simulate(2, Conditions(split_chance=0.5))
    before = epochs(cluster)
    publisher = declare(cluster, "a", "shared")
    worker = consume(cluster, "b", "shared")
    owner = declare(cluster, "b", "private", exclusive=True)
    cluster.call(owner, BasicConsume("private"))

    for number in range(200):
        publisher.publish("", "shared", b"%d" % number)
        publisher.publish("", "private", b"%d" % number)
        cluster.run(0.002)
        if number % 10 == 0:
            cluster.network.reset(*("ab" if number % 20 else "ba"))
    cluster.run(1.0)

    assert any(hello.method.received for hello in cluster.tap.seen(Hello))
    assert received(worker) == received(owner) == list(range(200))
    assert not is_any_flagged(worker) and not publisher.unconfirmed
    assert epochs(cluster) == before


def test_a_message_crosses_to_a_member_once_however_many_proxies_match(simulate):
    cluster = simulate(3)
    owners = {name: cluster.connect(name) for name in "bc"}
    for name, owner in owners.items():
        for queue in (f"{name}{number}" for number in range(4)):
            cluster.call(owner, QueueDeclare(queue, exclusive=True), QueueBind(queue, "amq.fanout"))
            cluster.call(owner, BasicConsume(queue))

    cluster.connect("a").publish("amq.fanout", "", b"the body")
    cluster.run(0.1)

    relays = cluster.tap.seen(Relay)
    assert sorted((relay.target, relay.method.messages.count(b"the body")) for relay in relays) == [("b", 1), ("c", 1)]
    assert [len(owner.deliveries) for owner in owners.values()] == [4, 4]


def test_a_publish_to_a_private_queue_is_refused_if_its_member_dies_first(simulate):
    cluster = simulate(2)
    declare(cluster, "b", "private", exclusive=True)
    publisher = cluster.connect("a")
    cluster["b"].pause()
    sent = publisher.publish("", "private", b"0")
    cluster.run(0.5)
    assert sent.is_confirmed is None
    cluster["b"].kill()
    cluster.run(0.1)
    assert sent.is_confirmed is False


def test_a_publisher_without_credit_is_not_read_until_the_link_moves(simulate):
    cluster = simulate(2)
    declare(cluster, "b", "private", exclusive=True)
    publisher = cluster.connect("a")
    cluster.network.cut("a", "b")
    sent = [publisher.publish("", "private", LARGE) for _ in range(60)]
    cluster.run(0.5)
    assert sum(socket.paused for socket in cluster["a"].process.transports) == 1

    cluster.network.heal()
    cluster.run(0.5)
    assert all(each.is_confirmed for each in sent)


def test_deliveries_wait_for_a_consumer_that_does_not_read_and_go_on_when_it_does(simulate):
    cluster = simulate(2)
    publisher = declare(cluster, "a", "q")
    slow = consume(cluster, "b", "q")
    slow.set_reading(False)
    for _ in range(40):
        publisher.publish("", "q", LARGE)
    publish(cluster, publisher, "q", range(1))
    cluster.run(0.5)
    assert count(cluster, "a", "q") > 20

    slow.set_reading(True)
    cluster.run(0.5)
    assert len(slow.deliveries) == 41


def test_a_link_resumes_in_the_middle_of_what_one_turn_wrote(simulate):
    window_bytes = 25_000
    cluster = simulate(2, Conditions(min_latency_s=0.001, split_chance=0))
    publisher = cluster.connect("a")
    owner = cluster.connect("b")
    for queue in "xy":
        cluster.call(owner, QueueDeclare(queue, exclusive=True), BasicConsume(queue))
    # Changing queues makes a frame of each message, and one read makes one chunk of them all.
    for number in range(20):
        publisher.publish("", "xy"[number % 2], (b"%d" % number).ljust(10_000))
    cluster.run(0)
    cluster.network.conditions.window_bytes = window_bytes
    cluster.run_until(lambda: cluster.tap.seen(Relay))
    assert len(cluster.tap.seen(Relay)) == 2
    cluster.network.reset("a", "b")
    cluster.run(0.5)

    assert [hello.method.received > window_bytes / 2 for hello in cluster.tap.seen(Hello, source="b")] == [True]
    assert sorted(received(owner)) == list(range(20)) and len(cluster.tap.seen(Relay)) == 20
    assert not publisher.unconfirmed


def test_a_consumer_is_woken_when_its_socket_drains_though_it_acks_nothing(simulate):
    cluster = simulate(2)
    publisher = declare(cluster, "a", "busy")
    cluster.call(publisher, QueueDeclare("quiet"))
    slow = consume(cluster, "b", "busy")
    cluster.call(slow, BasicConsume("quiet"))
    slow.set_reading(False)
    publisher.publish("", "busy", LARGE * 20)
    cluster.run(0.5)
    assert any(socket.is_congested() for socket in cluster["b"].process.transports)
    publish(cluster, publisher, "quiet", range(3))
    cluster.run(0.5)
    assert count(cluster, "a", "quiet") == 3

    slow.set_reading(True)
    cluster.run(0.5)
    assert [delivery.queue for delivery in slow.deliveries] == ["busy", "quiet", "quiet", "quiet"]
