"""x-expires while members are out of reach."""

from qcluster.wire.methods import BasicGet
from tests.simulation.steps import count, declare, has_queue, merge, publish, split


def poll(cluster, client, times):
    for _ in range(times):
        cluster.call(client, BasicGet("q"))
        cluster.run(0.25)


def test_a_queue_does_not_expire_under_a_get_that_waits_for_a_silent_member(simulate):
    cluster = simulate(3)
    poller = declare(cluster, "b", "q", arguments={"x-expires": 1000})
    cluster["c"].pause()
    poll(cluster, poller, 4)
    cluster.run_until(lambda: not has_queue(cluster, "a", "q"), within_s=1.0)


def test_a_queue_that_is_polled_on_one_side_outlives_its_expiry_on_the_other(simulate):
    cluster = simulate(3)
    poller = declare(cluster, "c", "q", arguments={"x-expires": 5000})
    publish(cluster, poller, "q", range(30))
    cluster.run(1.0)
    split(cluster, "ab", "c")
    poll(cluster, poller, 28)
    assert not has_queue(cluster, "a", "q")
    merge(cluster, "abc")
    assert count(cluster, "a", "q") == 2
