"""What starting, idling, holding a backlog and losing the leader cost."""

import statistics
import time

from bench.brokers import BenchmarkError, Brokers, QCluster
from bench.loads import PERSISTENT, run_load
from bench.report import report

IDLE_S = 2
BACKLOG = 10_000_000
IDLE_QUEUES = 1000
IDLE_QUEUES_S = 10
FAILOVER_LIMIT_S = 10


def measure_startup(brokers: Brokers, rounds: int) -> None:
    columns = []
    for name, make in brokers.items():
        seconds, megabytes = [], []
        for _ in range(rounds):
            cluster = make(1)
            began = time.monotonic()
            with cluster:
                seconds.append(time.monotonic() - began)
                time.sleep(IDLE_S)
                megabytes.append(cluster.resident_megabytes(cluster.ports[0]))
        ready, idle = statistics.median(seconds), statistics.median(megabytes)
        columns.append(f"{name} ready in {ready:.2f} s, idle {idle:.0f} MB")
    report("startup", columns)


def measure_backlog(brokers: Brokers, rounds: int) -> None:
    """Once, and without RabbitMQ, which would take a quarter of an hour to fill."""
    with brokers["qcluster"](1) as cluster:
        port = cluster.ports[0]
        rate = run_load(cluster, f"{PERSISTENT} consumers=0 seconds=3600 count={BACKLOG}")["per_second"]
        peak = cluster.peak_megabytes(port)
        cluster.kill(port)
        began = time.monotonic()
        cluster.start(port, join=None)
        restart = f"ready {time.monotonic() - began:.2f} s after kill -9, in {cluster.peak_megabytes(port):.0f} MB"
    report("backlog", [f"{BACKLOG:,} messages at {rate:,.0f}/s, peak {peak:.0f} MB", restart])


def measure_failover(brokers: Brokers, rounds: int) -> None:
    """Of five members, the first two die together, and then each next leader."""
    seconds = []
    for _ in range(rounds):
        with brokers["qcluster"](5) as cluster:
            assert isinstance(cluster, QCluster)
            seconds += [_time_takeover(cluster, first, last) for first, last in ((0, 2), (2, 3), (3, 4))]
    report("failover", [f"survivors agree in {statistics.median(seconds):.3f} s, at worst {max(seconds):.3f} s"])


def measure_partition(brokers: Brokers, rounds: int) -> None:
    """The leader of three is cut off, then a follower. It uses qcluster.testing, and so that install."""
    from qcluster.testing import LocalCluster

    removals, merges = [], []
    with LocalCluster(3) as cluster:
        for place in [0, 2] * rounds:
            others = cluster.wait_for_list()
            cut_off = others.pop(place)
            began = time.monotonic()
            cluster.partition(cut_off, others)
            cluster.wait_for_list(*others)
            removals.append(time.monotonic() - began)
            cluster.wait_for_list(cut_off)
            began = time.monotonic()
            cluster.heal()
            cluster.wait_for_list()
            merges.append(time.monotonic() - began)
    report(
        "partition", [f"out of the list in at worst {max(removals):.2f} s", f"merged in at worst {max(merges):.2f} s"]
    )


def measure_idle_quorum(brokers: Brokers, rounds: int) -> None:
    columns = []
    for name, make in brokers.items():
        with make(3) as cluster:
            with cluster.connect(0) as connection:
                channel = connection.channel()
                for number in range(IDLE_QUEUES):
                    channel.queue_declare(f"idle-{number}", durable=True, arguments={"x-queue-type": "quorum"})
            time.sleep(IDLE_QUEUES_S)
            before = [cluster.processor_seconds(port) for port in cluster.ports]
            time.sleep(IDLE_QUEUES_S)
            used = max(cluster.processor_seconds(port) - at for port, at in zip(cluster.ports, before, strict=True))
        columns.append(f"{name} {used / IDLE_QUEUES_S:.1%} of a core on the busiest member")
    report("idle-quorum", columns)


def _time_takeover(cluster: QCluster, first_victim: int, first_survivor: int) -> float:
    survivors = cluster.ports[first_survivor:]
    began = time.monotonic()
    for port in cluster.ports[first_victim:first_survivor]:
        cluster.kill(port)
    while any(cluster.member_list(port) != [f"m{each}" for each in survivors] for port in survivors):
        if time.monotonic() - began > FAILOVER_LIMIT_S:
            raise BenchmarkError(f"the survivors did not agree within {FAILOVER_LIMIT_S} s")
    return time.monotonic() - began
