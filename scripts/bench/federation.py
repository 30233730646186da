"""What a federation link carries between two brokers of one kind, and how soon it runs again after its member dies."""

import contextlib
import statistics
import time

import requests

from bench.brokers import BenchmarkError, Brokers, Cluster
from bench.loads import PERSISTENT, run_load
from bench.report import describe_rounds, report

LOADS = {"federation": "", "federation-disk": PERSISTENT}
PATIENCE_S = 30


def measure_federation(brokers: Brokers, rounds: int, seconds: int) -> None:
    """Publishers use the upstream and consumers the downstream. The link has its default settings: on-confirm."""
    with contextlib.ExitStack() as stack:
        pairs = [stack.enter_context(_linked(make(2))) for make in brokers.values()]
        for name, options in LOADS.items():
            load = f"seconds={seconds} keys=1 federated=1 {options}"
            figures = [[run_load(pair, load)["per_second"] for pair in pairs] for _ in range(rounds)]
            report(name, describe_rounds(list(brokers), figures))


def measure_link_failover(brokers: Brokers, rounds: int) -> None:
    """Of three members downstream, the link's is killed, and then its next one."""
    seconds = []
    for _ in range(rounds):
        with _linked(brokers["qcluster"](4)) as cluster:
            living = cluster.ports[1:]
            while len(living) > 1:
                victim = int(_await_link(living[0])["node"].removeprefix("m"))
                living.remove(victim)
                began = time.monotonic()
                cluster.kill(victim)
                _await_link(living[0])
                seconds.append(time.monotonic() - began)
    report("link-failover", [f"running elsewhere in {statistics.median(seconds):.3f} s, at worst {max(seconds):.3f} s"])


@contextlib.contextmanager
def _linked(cluster: Cluster):
    """The first port is a broker of its own. The rest are one cluster, whose amq.topic is federated from it."""
    upstream, downstream = cluster.ports[:2]
    try:
        for port in cluster.ports:
            cluster.start(port, join=None if port in (upstream, downstream) else downstream)
        for port in (upstream, downstream):
            # RabbitMQ's link is several times slower while its cluster has no name.
            _call(port, "PUT", "cluster-name", {"name": f"site-{port}"})
        # With everything bound already, a load need not wait for its own binding to reach the upstream.
        _call(downstream, "POST", "bindings/%2F/e/amq.topic/e/amq.fanout", {"routing_key": "#"})
        value = {"uri": f"amqp://127.0.0.1:{upstream}"}
        _call(downstream, "PUT", "parameters/federation-upstream/%2F/origin", {"value": value})
        policy = {"pattern": "^amq.topic$", "definition": {"federation-upstream": "origin"}}
        _call(downstream, "PUT", "policies/%2F/federate", policy)
        _await_link(downstream)
        _await(lambda: _call(upstream, "GET", "exchanges/%2F/amq.topic/bindings/source"))
        yield cluster
    finally:
        cluster.stop()


def _await_link(port: int) -> dict:
    return _await(lambda: [link for link in _call(port, "GET", "federation-links") if link["status"] == "running"])[0]


def _await(check):
    deadline = time.monotonic() + PATIENCE_S
    while not (found := check()):
        if time.monotonic() > deadline:
            raise BenchmarkError(f"the federation link was not running within {PATIENCE_S} s")
        time.sleep(0.005)
    return found


def _call(port: int, method: str, path: str, body: object = None):
    with requests.Session() as http:
        http.trust_env = False
        url = f"http://127.0.0.1:{port + 10000}/api/{path}"
        reply = http.request(method, url, json=body, auth=("guest", "guest"), timeout=PATIENCE_S)
    reply.raise_for_status()
    return reply.json() if reply.content else None
