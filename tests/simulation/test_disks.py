from itertools import permutations

import pytest

from qcluster.wire.errors import Reply
from qcluster.wire.methods import QueueDeclare
from tests.simulation.convergence import disagreements, has_one_list
from tests.simulation.faults import HUNG_DISK_ERROR
from tests.simulation.steps import consume, count, declare, epochs, publish, received

SEGMENT_BYTES = 16 << 10


def padded(number):
    return (b"%d" % number).ljust(1000)


@pytest.mark.parametrize(("hung", "rest"), [("a", "bc"), ("c", "ab")], ids=["leader", "follower"])
def test_a_member_with_a_hung_disk_confirms_nothing_and_is_out_until_it_answers(simulate, hung, rest):
    cluster = simulate(3, disk_timeout_s=1.0)
    publisher = declare(cluster, hung, "q", durable=True)
    publish(cluster, publisher, "q", range(3))
    cluster[hung].hang_disk()
    unsynced = publisher.publish("", "q", b"3")
    cluster.await_list(rest, within_s=2.5)
    declare(cluster, rest[0], "later", durable=True)
    cluster.run(5.0)
    assert unsynced.is_confirmed is None and publisher.closed.code == Reply.CONNECTION_FORCED
    assert cluster.has_list(rest) and not cluster[hung].is_ready
    assert HUNG_DISK_ERROR in cluster.journal.errors.pop()

    cluster[hung].release_disk()
    cluster.await_list(rest + hung)
    worker = consume(cluster, rest[0], "q")
    cluster.run(0.1)
    assert received(worker)[:3] == [0, 1, 2] and disagreements(cluster) == []


def test_a_disk_that_answers_within_its_timeout_only_delays_confirms(simulate):
    cluster = simulate(3)
    before = epochs(cluster)
    publisher = declare(cluster, "a", "q", durable=True)
    cluster["a"].hang_disk()
    sent = publisher.publish("", "q", b"0")
    cluster.run(5.0)
    assert sent.is_confirmed is None
    cluster["a"].release_disk()
    cluster.run(0.1)
    assert sent.is_confirmed and epochs(cluster) == before


def test_a_change_waits_for_a_hung_disk_only_until_its_member_is_out(simulate):
    cluster = simulate(3, disk_timeout_s=1.0)
    client = cluster.connect("a")
    cluster["c"].hang_disk()
    declared = client.request(QueueDeclare("q", durable=True))
    cluster.run(0.9)
    assert not declared.is_done
    cluster.wait(declared, within_s=1.5)
    assert HUNG_DISK_ERROR in cluster.journal.errors.pop()


def full_disk(simulate):
    """200 confirmed messages on a, whose disk then has no room for the next."""
    cluster = simulate(2, segment_bytes=SEGMENT_BYTES, message_memory_bytes=32 << 10)
    publisher = declare(cluster, "a", "q", durable=True)
    for number in range(200):
        publisher.publish("", "q", padded(number))
        cluster.run_until(lambda: not publisher.unconfirmed)
    cluster.run(0.1)
    cluster["a"].fill_disk()
    late = []
    for number in range(200, 203):
        late.append(publisher.publish("", "q", padded(number)))
        cluster.run(1.0)
    return cluster, publisher, late


def test_a_full_disk_blocks_publishers_until_consumers_have_made_room(simulate):
    cluster, publisher, late = full_disk(simulate)
    assert publisher.is_blocked and all(each.is_confirmed is None for each in late)
    publish(cluster, declare(cluster, "b", "elsewhere", durable=True), "elsewhere", range(1))

    worker, seen = consume(cluster, "b", "q", prefetch=10), []
    cluster.run_until(lambda: len(worker.unacked) == 10)
    seen += worker.ack(10, multiple=True)
    worker.on_delivery = lambda delivery: seen.extend(worker.ack(delivery.tag))
    cluster.run_until(lambda: not publisher.is_blocked and len(seen) == 203 and not publisher.unconfirmed)
    assert [int(each.body) for each in seen] == list(range(203)) and all(each.is_confirmed for each in late)


def test_a_full_disk_clears_when_it_is_given_room(simulate):
    cluster, publisher, late = full_disk(simulate)
    cluster["a"].make_room()
    cluster.run(2.0)
    assert not publisher.is_blocked and all(each.is_confirmed for each in late)


def test_a_member_that_restarts_on_a_full_disk_delivers_all_that_it_confirmed(simulate):
    cluster, _, _ = full_disk(simulate)
    cluster["a"].kill()
    cluster["a"].start()
    cluster.await_list("ba")
    worker = consume(cluster, "b", "q")
    cluster.run(2.0)
    assert received(worker) == list(range(200))


@pytest.mark.parametrize("order", ["".join(each) for each in permutations("abc")])
def test_a_cluster_that_loses_power_starts_in_any_order_with_all_that_it_confirmed(simulate, order):
    cluster = simulate(3)
    for name in "abc":
        publish(cluster, declare(cluster, name, "q", durable=True), "q", range(5))
    for name in order:
        cluster[name].kill()
    for name in order:
        cluster[name].start()
        cluster.run(1.5)
    cluster.run_until(lambda: has_one_list(cluster))
    assert count(cluster, "a", "q") == 15
