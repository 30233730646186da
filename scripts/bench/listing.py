"""How long listing many queues takes, and how long it makes a message wait on any member."""

import base64
import http.client
import json
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import pika

from bench.brokers import BenchmarkError, Brokers
from bench.client import longest_wait
from bench.report import report

QUEUES = 10_000
LISTINGS_PER_ROUND = 5
LOGIN = {"Authorization": "Basic " + base64.b64encode(b"guest:guest").decode()}


def measure_listing(brokers: Brokers, rounds: int) -> None:
    """Every queue has a message on each of three members, so that all have the most to report."""
    with brokers["qcluster"](3) as cluster, ProcessPoolExecutor(len(cluster.ports)) as pool:
        list(pool.map(partial(_declare, len(cluster.ports)), range(len(cluster.ports)), cluster.ports))
        list(pool.map(_fill, cluster.ports))
        seconds, waits, baseline = [], [], []
        for _ in range(rounds):
            baseline += pool.map(partial(longest_wait, 1.0), cluster.ports)
            for _ in range(LISTINGS_PER_ROUND):
                probes = [pool.submit(longest_wait, 1.5 * max(seconds, default=1.0) + 0.2, at) for at in cluster.ports]
                time.sleep(0.1)
                seconds.append(_time_listing(cluster.ports[1], len(cluster.ports)))
                waits += [probe.result() for probe in probes]
    report(
        "listing",
        [
            f"{QUEUES:,} queues in {statistics.median(seconds):.2f} s, at worst {max(seconds):.2f} s",
            f"a message waits at worst {max(waits) * 1000:.0f} ms, and {max(baseline) * 1000:.0f} ms without a listing",
        ],
    )


def _connect(port: int) -> pika.BlockingConnection:
    return pika.BlockingConnection(pika.ConnectionParameters(port=port))


def _declare(step: int, first: int, port: int) -> None:
    with _connect(port) as connection:
        channel = connection.channel()
        for number in range(first, QUEUES, step):
            channel.queue_declare(f"listed-{number}", durable=True)


def _fill(port: int) -> None:
    with _connect(port) as connection:
        channel = connection.channel()
        for number in range(QUEUES):
            channel.basic_publish("", f"listed-{number}", b"x")


def _time_listing(port: int, depth: int) -> float:
    connection = http.client.HTTPConnection("127.0.0.1", port + 10000, timeout=60)
    began = time.monotonic()
    connection.request("GET", "/api/queues", headers=LOGIN)
    body = connection.getresponse().read()
    seconds = time.monotonic() - began
    connection.close()
    if [queue["messages"] for queue in json.loads(body)] != [depth] * QUEUES:
        raise BenchmarkError(f"the listing does not show {QUEUES} queues with {depth} messages each")
    return seconds
