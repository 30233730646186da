"""What a message or a declare costs when there is ten times as much of something, or three times the members."""

import contextlib
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

from pika import spec

from bench.brokers import Brokers, Cluster, QCluster
from bench.client import Client, allow_many_connections, call_all, encode, longest_wait, publish
from bench.loads import PERSISTENT, run_load
from bench.report import report
from bench.topology import declare_many

LOAD_S = 3
DECLARES = 2000
BOUND_QUEUES = 100
ROUND_TRIPS = 20_000
TAKEN = 500_000
NEWCOMER_QUEUES = 10_000
NEWCOMER_BINDINGS = 100_000
NEWCOMER_WATCH_S = 15

# Seconds for one operation, by its name.
Costs = dict[str, float]
# Grows a cluster to a size, and gives a function that measures it.
Prepare = Callable[[contextlib.ExitStack, Cluster, int], Callable[[], Costs]]


def measure_queues(brokers: Brokers, rounds: int) -> None:
    """Every queue has a consumer, and the publisher goes round all of them."""

    def prepare(stack: contextlib.ExitStack, cluster: Cluster, queues: int) -> Callable[[], Costs]:
        declare_many(cluster.ports[0], range(queues))
        return lambda: {"message": _message_s(cluster, f"queues={queues}"), "declare": _declare_s(cluster)}

    _compare("tenfold-queues", brokers, rounds, {1000: 1, 10_000: 1}, prepare)


def measure_bindings(brokers: Brokers, rounds: int) -> None:
    """Topic bindings, and the publisher goes round all of their keys."""

    def prepare(stack: contextlib.ExitStack, cluster: Cluster, bindings: int) -> Callable[[], Costs]:
        _bind_many(cluster.ports[0], BOUND_QUEUES, bindings)
        load = f"queues={BOUND_QUEUES} keys={bindings}"
        return lambda: {"message": _message_s(cluster, load), "declare": _declare_s(cluster)}

    _compare("tenfold-bindings", brokers, rounds, {10_000: 1, 100_000: 1}, prepare)


def measure_connections(brokers: Brokers, rounds: int) -> None:
    """Every connection publishes to a queue of its own and consumes from it, a hundred of them at a time."""

    def prepare(stack: contextlib.ExitStack, cluster: Cluster, connections: int) -> Callable[[], Costs]:
        talkers = []
        for name in (f"own-{number}" for number in range(connections)):
            client = stack.enter_context(Client(cluster.ports[0]))
            client.call(encode(spec.Queue.Declare(queue=name, exclusive=True)))
            client.call(encode(spec.Basic.Consume(queue=name, no_ack=True)))
            talkers.append((client, publish(name, bytes(100))))

        def talk() -> int:
            for first in range(0, ROUND_TRIPS, 100):
                some = talkers[first % connections :][:100]
                for client, message in some:
                    client.send(message)
                for client, _ in some:
                    client.receive(3)
            return ROUND_TRIPS

        talk()
        return lambda: {"message": _processor_s(cluster, talk), "declare": _declare_s(cluster)}

    allow_many_connections()
    _compare("tenfold-connections", brokers, rounds, {1000: 1, 10_000: 1}, prepare)


def measure_backlog(brokers: Brokers, rounds: int) -> None:
    """Persistent messages join the end of the queue, and as many are taken from its head."""

    def prepare(stack: contextlib.ExitStack, cluster: Cluster, waiting: int) -> Callable[[], Costs]:
        def put(count: int) -> float:
            return run_load(cluster, f"{PERSISTENT} queues=1 consumers=0 seconds=3600 count={count}")["sent"]

        def take() -> int:
            with contextlib.closing(Client(cluster.ports[0])) as client:
                client.call(encode(spec.Basic.Consume(queue="many-0", no_ack=True)))
                client.input.read(client.receive(3) * TAKEN)
            return TAKEN

        declare_many(cluster.ports[0], range(1))
        put(waiting)
        return lambda: {"publish": _processor_s(cluster, partial(put, TAKEN)), "delivery": _processor_s(cluster, take)}

    _compare("tenfold-backlog", brokers, rounds, {1_000_000: 1, 10_000_000: 1}, prepare)


def measure_scale_out(brokers: Brokers, rounds: int) -> None:
    """In the ring, each member has a publisher whose consumer is on the next. The shared queue has one on each."""

    def prepare(stack: contextlib.ExitStack, cluster: Cluster, size: int) -> Callable[[], Costs]:
        def publish_everywhere(options: Callable[[int], str]) -> float:
            loads = [f"seconds={LOAD_S} port={port} {options(at)}" for at, port in enumerate(cluster.ports)]
            with ThreadPoolExecutor(size) as pool:
                return sum(run["sent"] for run in pool.map(partial(run_load, cluster), loads))

        ring = partial(publish_everywhere, lambda at: f"consume_port={cluster.ports[at - 1]}")
        shared = partial(
            publish_everywhere, lambda _: f"consume_port={cluster.ports[0]} consumers={size} spread={size}"
        )
        return lambda: {"ring": _processor_s(cluster, ring), "shared": _processor_s(cluster, shared)}

    _compare("scale-out", brokers, rounds, {3: 3, 9: 9}, prepare)


def measure_newcomer(brokers: Brokers, rounds: int) -> None:
    """Each round adds a member to the same cluster, which starts with two."""
    seconds, waits = [], []
    with brokers["qcluster"](2) as cluster, ProcessPoolExecutor(2) as pool:
        assert isinstance(cluster, QCluster)
        leader, before = cluster.ports[0], cluster.status(cluster.ports[0])["epoch"]
        _bind_many(leader, NEWCOMER_QUEUES, NEWCOMER_BINDINGS)
        for port in range(cluster.ports[-1] + 1, cluster.ports[-1] + 1 + rounds):
            probes = [pool.submit(longest_wait, NEWCOMER_WATCH_S, at) for at in cluster.ports]
            began = time.monotonic()
            cluster.start(port, join=leader)
            seconds.append(time.monotonic() - began)
            waits += [probe.result() for probe in probes]
        changes = cluster.status(leader)["epoch"] - before
    ready = f"ready in {statistics.median(seconds):.1f} s, at worst {max(seconds):.1f} s"
    waited = f"a message waits at worst {max(waits) * 1000:.0f} ms"
    report("newcomer", [ready, waited, f"{changes} changes of the list for {rounds} newcomers"])


def _compare(name: str, brokers: Brokers, rounds: int, members: dict[int, int], prepare: Prepare) -> None:
    """`members` has the small size and the large one, each with the number of members for it."""
    with contextlib.ExitStack() as stack:
        measures, above = [], 0
        for size, count in members.items():
            cluster = brokers["qcluster"](count)
            cluster.ports = [port + above for port in cluster.ports]
            above += count
            measures.append(prepare(stack, stack.enter_context(cluster), size))
        # In turn within each round, so that a slow spell of the machine hits both.
        figures = [[measure() for measure in measures] for _ in range(rounds)]
    columns = [" to ".join(f"{size:,}" for size in members)]
    for what in figures[0][0]:
        small, large = (statistics.median(costs[at][what] for costs in figures) * 1e6 for at in (0, 1))
        ratio = statistics.median(large[what] / small[what] for small, large in figures)
        columns.append(f"{what} {small:.1f} to {large:.1f} µs, ratio {ratio:.2f}")
    report(name, columns)


def _bind_many(port: int, queues: int, bindings: int) -> None:
    declare_many(port, range(queues))
    call_all(port, [spec.Queue.Bind(0, f"many-{n % queues}", "amq.topic", f"many.{n}.*") for n in range(bindings)])


def _message_s(cluster: Cluster, options: str) -> float:
    """The first run is for the route cache."""
    run_load(cluster, f"{options} seconds={LOAD_S}")
    return 1 / run_load(cluster, f"{options} seconds={LOAD_S}")["per_second"]


def _declare_s(cluster: Cluster) -> float:
    """For a durable queue, with a binding and its delete."""

    def declare() -> int:
        names = [f"passing-{number}" for number in range(DECLARES)]
        for some in (names[first : first + 100] for first in range(0, DECLARES, 100)):
            call_all(cluster.ports[0], [spec.Queue.Declare(queue=name, durable=True) for name in some])
            call_all(cluster.ports[0], [spec.Queue.Bind(0, name, "amq.topic", f"{name}.*") for name in some])
            call_all(cluster.ports[0], [spec.Queue.Delete(queue=name) for name in some])
        return DECLARES

    return _processor_s(cluster, declare)


def _processor_s(cluster: Cluster, work: Callable[[], float]) -> float:
    """What all members together spend on each of the things that `work` counts."""
    before = sum(map(cluster.processor_seconds, cluster.ports))
    count = work()
    return (sum(map(cluster.processor_seconds, cluster.ports)) - before) / count
