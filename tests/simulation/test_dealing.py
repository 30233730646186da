import pytest

from qcluster.wire.cluster_methods import Deal, Grant, Recall, Recalled
from qcluster.wire.methods import BasicCancel, BasicConsume, BasicGet, QueueDeclare
from tests.simulation.network import Conditions
from tests.simulation.process import TIMER_LATENESS_S
from tests.simulation.steps import consume, count, declare, is_any_flagged, publish, received

LATENCY_S = 0.001
STEADY = Conditions(min_latency_s=LATENCY_S, max_latency_s=LATENCY_S)
HOLD = {"x-stale-consumer": "hold", "x-stale-consumer-hold-ms": 500}


@pytest.mark.parametrize("burst", [1, 120])
def test_consumers_get_equal_shares_wherever_they_are(simulate, burst):
    cluster = simulate(3)
    publisher = declare(cluster, "a", "q")
    workers = [consume(cluster, name, "q") for name in "abbccc"]
    for first in range(0, 120, burst):
        publish(cluster, publisher, "q", range(first, first + burst))
    cluster.run(0.1)
    assert [len(worker.deliveries) for worker in workers] == [20] * 6


def test_a_consumer_takes_from_every_holder_in_turn(simulate):
    cluster = simulate(3, STEADY)
    for at, name in enumerate("abc"):
        publish(cluster, declare(cluster, name, "q"), "q", range(100 * at, 100 * at + 30))
    worker = consume(cluster, "a", "q", prefetch=1)
    for tag in range(1, 31):
        cluster.run_until(lambda: worker.unacked)
        cluster.run(0.003)
        worker.ack(tag)
    shares = [sum(number // 100 == at for number in received(worker)) for at in range(3)]
    assert min(shares) >= 8


def stuck_inbox(simulate, arguments=None):
    """Two holders each deal to a consumer on c that has room for one, so the second message waits in an inbox."""
    cluster = simulate(4, STEADY)
    publishers = [declare(cluster, name, "q", arguments=arguments) for name in "ab"]
    full = consume(cluster, "c", "q", prefetch=1)
    for number, publisher in enumerate(publishers):
        publisher.publish("", "q", b"%d" % number)
    cluster.run(0.1)
    assert len(cluster.tap.seen(Deal, target="c")) == 2 and len(full.deliveries) == 1
    return cluster, full, 1 - received(full)[0]


def test_a_stuck_inbox_goes_back_within_ten_ms_and_two_round_trips(simulate):
    cluster = simulate(4, STEADY)
    publishers = [declare(cluster, name, "q") for name in "ab"]
    full, free = consume(cluster, "c", "q", prefetch=1), consume(cluster, "d", "q")
    for at, publisher in enumerate(publishers):
        for number in range(2 * at, 2 * at + 2):
            publisher.publish("", "q", b"%d" % number)
    cluster.run(0.1)

    assert len(cluster.tap.seen(Recall, target="c")) == 1
    assert len(full.deliveries) == 1 and sorted(received(full) + received(free)) == [0, 1, 2, 3]
    assert not is_any_flagged(free)
    # Both deliveries took the same last hop, from a member to its client. The 10 ms are two timers.
    waited_s = free.deliveries[-1].at - full.deliveries[0].at
    assert round(waited_s - 2 * TIMER_LATENESS_S, 6) <= 0.010 + 4 * LATENCY_S


def test_a_stuck_inbox_goes_back_as_soon_as_another_member_has_room(simulate):
    cluster, _, waiting = stuck_inbox(simulate)
    free = consume(cluster, "d", "q")
    cluster.run(4 * LATENCY_S)
    assert received(free) == [waiting] and not is_any_flagged(free)


def test_nothing_is_dealt_to_a_member_during_its_recall_even_under_a_grant_that_crossed_it(simulate):
    cluster, full, waiting = stuck_inbox(simulate)
    holder = "ab"[waiting]
    publisher, counter = cluster.connect(holder), cluster.connect(holder)
    cluster.tap.clear()
    cluster.network.cut_one_way(holder, "c")
    counted = counter.request(QueueDeclare("q", passive=True))
    cluster.run(0.01)
    for tag in (1, 2):
        full.ack(tag)
        cluster.run(0.01)
    publish(cluster, publisher, "q", range(2, 4))
    assert cluster.tap.seen(Grant, "c", holder)[-1].method.count_limit > 1
    cluster.network.heal()
    cluster.wait(counted)
    cluster.run(0.1)

    (recalled,) = cluster.tap.seen(Recalled, "c", holder)
    assert min(deal.at for deal in cluster.tap.seen(Deal, holder)) > recalled.at
    assert received(full)[1:] == [waiting, 2] and not is_any_flagged(full)


def test_a_lone_consumer_never_bounces(simulate):
    cluster, full, waiting = stuck_inbox(simulate)
    cluster.run(5.0)
    full.ack(1)
    cluster.run(0.1)
    assert received(full)[1:] == [waiting]
    assert len(cluster.tap.seen(Deal)) == 2 and not cluster.tap.seen(Recall)


@pytest.mark.parametrize("arguments", [{}, {"x-stale-consumer": "pass-on"}], ids=["default", "named"])
def test_pass_on_returns_an_inbox_without_consumers_to_its_holder(simulate, arguments):
    cluster, full, waiting = stuck_inbox(simulate, arguments)
    cluster.call(full, BasicCancel("q"))
    cluster.run(0.01)
    assert len(cluster.tap.seen(Recall, target="c")) == 1
    other = consume(cluster, "d", "q")
    cluster.run(0.01)
    assert received(other) == [waiting] and not is_any_flagged(other)


def test_hold_keeps_an_inbox_for_the_next_consumer_on_its_member(simulate):
    cluster, full, waiting = stuck_inbox(simulate, HOLD)
    cluster.call(full, BasicCancel("q"))
    elsewhere = consume(cluster, "d", "q")
    cluster.run(0.4)
    local = consume(cluster, "c", "q")
    cluster.run(1.0)
    assert (received(local), received(elsewhere)) == ([waiting], [])
    assert not cluster.tap.seen(Recall)


def test_hold_passes_on_when_its_time_is_up(simulate):
    cluster, full, waiting = stuck_inbox(simulate, HOLD)
    cancelled_at = cluster.clock.now
    cluster.call(full, BasicCancel("q"))
    elsewhere = consume(cluster, "d", "q")
    cluster.run(1.0)
    assert received(elsewhere) == [waiting]
    assert 0.5 <= elsewhere.deliveries[0].at - cancelled_at <= 0.52


def test_discard_drops_an_inbox_without_consumers_but_not_what_was_delivered(simulate):
    cluster, full, _ = stuck_inbox(simulate, {"x-stale-consumer": "discard"})
    cluster.call(full, BasicCancel("q"))
    assert count(cluster, "d", "q") == 0
    full.nack(1)
    other = consume(cluster, "d", "q")
    cluster.run(1.0)
    assert received(other) == received(full)


def test_what_a_dead_members_consumers_held_comes_again_flagged(simulate):
    cluster = simulate(3)
    publish(cluster, declare(cluster, "a", "q"), "q", range(5))
    doomed = consume(cluster, "b", "q", prefetch=3)
    cluster.run(0.1)
    doomed.ack(1)
    cluster.run(0.1)
    cluster["b"].kill()
    heir = consume(cluster, "c", "q")
    cluster.run(0.1)
    flags = {int(delivery.body): delivery.redelivered for delivery in heir.deliveries}
    assert flags == {1: True, 2: True, 3: True, 4: False}


def test_a_lone_consumer_that_moves_between_members_keeps_the_order(simulate):
    cluster = simulate(3, Conditions(max_latency_s=0.005))
    publisher = declare(cluster, "a", "q")
    clients, seen = [cluster.connect(name) for name in "abc"], []
    for client in clients:
        client.on_delivery = lambda delivery: seen.append(int(delivery.body))
    for move in range(60):
        client = clients[move % 3]
        cluster.call(client, BasicConsume("q", "q", no_ack=True))
        cancelled = client.request(BasicCancel("q"))
        for number in range(10 * move, 10 * move + 10):
            publisher.publish("", "q", b"%d" % number)
            cluster.run(0.001 * (not cancelled.is_done))
        cluster.wait(cancelled)
    assert len(seen) > 500 and seen == list(range(len(seen)))


@pytest.mark.parametrize("getters", ["a", "b", "aab"])
def test_gets_that_race_a_consumer_elsewhere_end_and_someone_has_the_message(simulate, getters):
    cluster = simulate(2, Conditions(split_chance=0))
    publisher = declare(cluster, "a", "q")
    worker = consume(cluster, "b", "q")
    clients = [publisher if name == "a" else cluster.connect(name) for name in getters]
    for number in range(10):
        publisher.publish("", "q", b"%d" % number)
        for reply in [client.request(BasicGet("q")) for client in clients]:
            cluster.wait(reply, within_s=0.05)
        cluster.run(0.01)
    assert sorted(number for client in {worker, *clients} for number in received(client)) == list(range(10))
