"""A member's worst days: stuck consumers, a crowd, and no processor time to spare."""

import contextlib
import resource
import socket
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import pika
from pika.adapters.blocking_connection import BlockingChannel

from bench.brokers import BenchmarkError, Brokers, Cluster, QCluster
from bench.client import allow_many_connections
from bench.loads import PERSISTENT, run_load
from bench.report import describe_rounds, report

CAP_BYTES = 512 << 20
STUCK_BYTES = 5 * 10**9
STUCK_BODY_BYTES = 100_000
STALLED_HANDSHAKES = 1000
CROWDED_S = 5
SATURATED_S = 300
SATURATING_LOADS = ["publishers=2 consumers=2", PERSISTENT, PERSISTENT + " quorum=1"]


def measure_stuck(brokers: Brokers, rounds: int) -> None:
    """One consumer never reads, and one on another member reads and never acks. Neither has a prefetch."""
    total = STUCK_BYTES // STUCK_BODY_BYTES
    for mode, name in ((1, "transient"), (2, "persistent")):
        with brokers["qcluster"](2) as cluster:
            for port in cluster.ports:
                resource.prlimit(cluster.pid(port), resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES))
            publisher, deaf, greedy = (cluster.connect(member).channel() for member in (0, 0, 1))
            publisher.queue_declare("stuck", durable=True)
            for consumer in (deaf, greedy):
                consumer.basic_consume("stuck", lambda *delivery: None)
            for number in range(total):
                body = b"%d" % number + bytes(STUCK_BODY_BYTES)
                publisher.basic_publish("", "stuck", body[:STUCK_BODY_BYTES], pika.BasicProperties(delivery_mode=mode))
                greedy.connection.process_data_events(0)
            for consumer in (deaf, greedy):
                consumer.connection.close()
            if _drain(cluster.connect(1).channel(), total) != set(range(total)):
                raise BenchmarkError(f"some {name} messages did not arrive")
            peaks = " and ".join(f"{cluster.peak_megabytes(port):.0f}" for port in cluster.ports)
        report("stuck", [f"{STUCK_BYTES / 1e9:g} GB {name}, all delivered", f"the members peak at {peaks} MB"])


def measure_crowded(brokers: Brokers, rounds: int) -> None:
    """A quiet client's 99th percentile, beside a flooding publisher and stalled handshakes."""
    allow_many_connections()
    with contextlib.ExitStack() as stack:
        clusters = [stack.enter_context(make(1)) for make in brokers.values()]
        figures = [[_crowded_round_trip_us(cluster) for cluster in clusters] for _ in range(rounds)]
    report("crowded", describe_rounds(list(brokers), figures, " µs"))


def measure_saturated(brokers: Brokers, rounds: int) -> None:
    with brokers["qcluster"](3) as cluster, ThreadPoolExecutor() as pool:
        assert isinstance(cluster, QCluster)
        before = [cluster.status(port)["epoch"] for port in cluster.ports]
        runs = pool.map(lambda load: run_load(cluster, f"{load} seconds={SATURATED_S}"), SATURATING_LOADS)
        rate = sum(run["per_second"] for run in runs)
        changes = max(cluster.status(port)["epoch"] for port in cluster.ports) - max(before)
    report("saturated", [f"{rate:,.0f}/s for {SATURATED_S} s", f"{changes} changes of the list"])


def _drain(channel: BlockingChannel, total: int) -> set[int]:
    numbers: set[int] = set()
    channel.basic_qos(prefetch_count=100)
    for method, _, body in channel.consume("stuck", inactivity_timeout=30):
        if method is not None:
            numbers.add(int(body[: body.index(0)]))
            channel.basic_ack(method.delivery_tag)
        if method is None or len(numbers) == total:
            break
    return numbers


def _crowded_round_trip_us(cluster: Cluster) -> float:
    with cluster.connect(0) as connection, contextlib.ExitStack() as stack, ThreadPoolExecutor() as pool:
        channel = connection.channel()
        queue = channel.queue_declare("", exclusive=True).method.queue
        deliveries = channel.consume(queue, auto_ack=True)
        for _ in range(STALLED_HANDSHAKES):
            stack.enter_context(socket.create_connection(("127.0.0.1", cluster.ports[0]))).sendall(b"AMQP\0\0\x09\1")
        flood = pool.submit(run_load, cluster, f"window=0 seconds={CROWDED_S}")
        seconds, until = [], time.monotonic() + CROWDED_S
        while (began := time.monotonic()) < until:
            channel.basic_publish("", queue, b"ping")
            next(deliveries)
            seconds.append(time.monotonic() - began)
            time.sleep(0.005)
        flood.result()
    return statistics.quantiles(seconds, n=100)[-1] * 1e6
