import pytest

from qcluster.wire.errors import Reply
from qcluster.wire.methods import QueueDelete
from tests.simulation.client import Closed
from tests.simulation.replicas import await_voters, contents, declare_quorum, group, leader, restart
from tests.simulation.steps import consume, count, has_queue, is_any_flagged, publish, received

FAULTS = {
    "kill": lambda cluster: cluster["a"].kill(),
    "stop": lambda cluster: cluster["a"].stop(),
    "freeze": lambda cluster: cluster["a"].pause(),
    "cut": lambda cluster: cluster.network.cut("a", "bc"),
}


def test_a_minority_confirms_nothing_and_its_publishes_are_stored_once_after_the_merge(simulate):
    cluster = simulate(3)
    here, there = declare_quorum(cluster, "a"), cluster.connect("b")
    assert leader(cluster, "a") == "a"
    cluster.network.cut("a", "bc")
    stranded = here.publish("", "q", b"1")
    publish(cluster, there, "q", range(1))
    cluster.run(5.0)
    assert stranded.is_confirmed is None
    cluster.network.heal()
    cluster.run_until(lambda: stranded.is_confirmed)
    assert contents(cluster, "c") == [0, 1]


def test_a_confirm_waits_for_the_syncs_of_a_majority_and_for_no_more(simulate):
    cluster = simulate(3)
    publisher = declare_quorum(cluster, "a")
    cluster["b"].hang_disk()
    cluster["c"].hang_disk()
    sent = publisher.publish("", "q", b"0")
    cluster.run(1.0)
    assert sent.is_confirmed is None
    cluster["c"].release_disk()
    cluster.run_until(lambda: sent.is_confirmed, within_s=0.1)


def test_no_vote_counts_before_it_is_synced(simulate):
    cluster = simulate(3)
    declare_quorum(cluster, "a")
    await_voters(cluster, "abc")
    cluster["c"].hang_disk()
    cluster["a"].kill()
    assert not cluster.run(3.0, until=lambda: any(group(cluster, name).raft.leading for name in "bc"))
    cluster["c"].release_disk()
    cluster.run_until(lambda: leader(cluster, "b"))


@pytest.mark.parametrize("fault", FAULTS)
def test_an_election_keeps_publishes_and_acks_in_flight_once_each(simulate, fault):
    cluster = simulate(3)
    publisher = declare_quorum(cluster, "b")
    worker = consume(cluster, "c", "q", prefetch=5)
    worker.on_delivery = lambda delivery: (worker.deliveries.append(delivery), worker.ack(delivery.tag))
    sent = []
    for number in range(40):
        sent.append(publisher.publish("", "q", b"%d" % number))
        cluster.run(0.001)
        if number == 20:
            FAULTS[fault](cluster)
    cluster.run_until(lambda: len(worker.deliveries) == 40, within_s=0.3 if fault in ("kill", "stop") else 3.0)
    cluster.run(0.2)
    assert all(each.is_confirmed for each in sent) and received(worker) == list(range(40))
    assert not publisher.closed and not worker.closed and not worker.cancelled_queues
    worker.drop()
    cluster.run(0.1)
    assert count(cluster, "b", "q") == 0


def test_what_a_consumer_holds_stays_with_it_through_an_election(simulate):
    cluster = simulate(3)
    publish(cluster, declare_quorum(cluster, "b"), "q", range(6))
    holder = consume(cluster, "c", "q", prefetch=3)
    cluster.run(0.1)
    cluster["a"].kill()
    assert contents(cluster, "b") == [3, 4, 5]
    assert received(holder) == [0, 1, 2] and not is_any_flagged(holder)


def test_what_consumers_hold_does_not_make_a_new_leader_refuse_publishes(simulate):
    cluster = simulate(3)
    publisher = declare_quorum(cluster, "b", arguments={"x-max-length": 3, "x-overflow": "reject-publish"})
    holder = consume(cluster, "c", "q", prefetch=5)
    for number in range(5):
        publish(cluster, publisher, "q", range(number, number + 1))
    cluster.run_until(lambda: len(holder.unacked) == 5)
    cluster["a"].kill()
    sent = [publisher.publish("", "q", b"%d" % number) for number in range(5, 9)]
    cluster.run_until(lambda: not publisher.unconfirmed)
    assert [each.is_confirmed for each in sent] == [True, True, True, False]


def test_a_power_cut_of_every_member_keeps_what_was_confirmed_and_not_what_was_acked(simulate):
    cluster = simulate(3)
    publish(cluster, declare_quorum(cluster, "b"), "q", range(6))
    worker = consume(cluster, "c", "q", prefetch=3)
    cluster.run(0.1)
    worker.ack(2, multiple=True)
    cluster.run(0.1)
    restart(cluster, "abc")
    await_voters(cluster, "abc")
    assert contents(cluster, "a") == [2, 3, 4, 5]


@pytest.mark.parametrize("after_s", [0.0, 3.0], ids=["before the cut is noticed", "after"])
def test_creation_without_a_majority_fails_with_the_reason(simulate, after_s):
    cluster = simulate(3)
    cluster.network.cut("a", "bc")
    cluster.run(after_s)
    began = cluster.clock.now
    with pytest.raises(Closed, match="needs a majority of the members, and this one cannot reach b, c") as refusal:
        declare_quorum(cluster, "a")
    assert refusal.value.code == Reply.PRECONDITION_FAILED and cluster.clock.now - began < 3.0
    cluster.network.heal()
    cluster.await_list("bca")
    assert not any(has_queue(cluster, name, "q") for name in "abc")


def test_idle_groups_send_nothing_and_write_nothing(simulate):
    cluster = simulate(3)
    for queue in "pqr":
        publish(cluster, declare_quorum(cluster, "b", queue), queue, range(2))
        consume(cluster, "c", queue, prefetch=1)
    cluster.run(6.0)
    cluster.tap.clear()
    written = [member.disk.bytes_written for member in cluster.members.values()]
    cluster.run(10.0)
    assert cluster.tap.crossings == []
    assert written == [member.disk.bytes_written for member in cluster.members.values()]


def test_a_deleted_queue_leaves_nothing_behind(simulate):
    cluster = simulate(3)
    client = declare_quorum(cluster, "b")
    publish(cluster, client, "q", range(3))
    cluster["c"].kill()
    cluster.call(client, QueueDelete("q"))
    cluster["c"].start()
    cluster.await_list("abc")
    for member in cluster.members.values():
        assert not member.broker.store.logs() and not member.broker.groups.all
        assert not member.broker.groups._rescue._due
