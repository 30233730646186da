"""Rates that depend on the topology: fanning out, declaring queues and opening connections."""

import contextlib
import time
import uuid
from collections.abc import Callable

from pika import spec

from bench.brokers import Brokers, Cluster
from bench.client import Client, call_all, encode
from bench.loads import run_load
from bench.report import describe_rounds, report

FANOUT_QUEUES = 100
FANOUT_S = 3
DECLARES = 500
CONNECTIONS = 1000


def declare_many(port: int, numbers: range) -> None:
    """The queues that the load generator's option `queues` expects."""
    call_all(port, [spec.Queue.Declare(queue=f"many-{number}", durable=True) for number in numbers])


def measure_fanout(brokers: Brokers, rounds: int) -> None:
    def deliveries_per_second(cluster: Cluster) -> float:
        declare_many(cluster.ports[0], range(FANOUT_QUEUES))
        binds = [spec.Queue.Bind(0, f"many-{number}", "amq.fanout") for number in range(FANOUT_QUEUES)]
        call_all(cluster.ports[0], binds)
        return run_load(cluster, f"queues={FANOUT_QUEUES} fanout=1 consumers=4 seconds={FANOUT_S}")["per_second"]

    _compare("fanout", brokers, 1, rounds, deliveries_per_second)


def measure_declare(brokers: Brokers, rounds: int) -> None:
    """New durable queues, one at a time, on the last member."""

    def declares_per_second(cluster: Cluster) -> float:
        declares = [encode(spec.Queue.Declare(queue=uuid.uuid4().hex, durable=True)) for _ in range(DECLARES)]
        with Client(cluster.ports[-1]) as client:
            began = time.monotonic()
            for declare in declares:
                client.call(declare)
            return DECLARES / (time.monotonic() - began)

    _compare("declare", brokers, 1, rounds, declares_per_second)
    _compare("  on three members", brokers, 3, rounds, declares_per_second)


def measure_connect(brokers: Brokers, rounds: int) -> None:
    """One at a time: log in, open a channel and close."""

    def connections_per_second(cluster: Cluster) -> float:
        began = time.monotonic()
        for _ in range(CONNECTIONS):
            with Client(cluster.ports[0]):
                pass
        return CONNECTIONS / (time.monotonic() - began)

    _compare("connect", brokers, 1, rounds, connections_per_second)


def _compare(name: str, brokers: Brokers, size: int, rounds: int, measure: Callable[[Cluster], float]) -> None:
    with contextlib.ExitStack() as stack:
        clusters = [stack.enter_context(make(size)) for make in brokers.values()]
        figures = [[measure(cluster) for cluster in clusters] for _ in range(rounds)]
    report(name, describe_rounds(list(brokers), figures))
