"""Fixtures for the tests that drive real broker processes with real clients.

`pytest tests/clients --rabbitmq PORT` runs them against a RabbitMQ on 127.0.0.1 instead, which checks the
tests themselves: whatever is not marked `qcluster_only` states a rule that RabbitMQ keeps.
"""

import uuid

import pytest

pytest.register_assert_rewrite("tests.support")

from tests.support.cluster import Cluster, RabbitMQ  # noqa: E402

# The clusters that a test uses: their faults fail it, and their logs go into its report.
WATCHED = pytest.StashKey[list[Cluster]]()
# pika's blocking calls have no time limit of their own.
TEST_LIMIT_S = 60


def pytest_addoption(parser):
    parser.addoption("--rabbitmq", type=int, metavar="PORT", help="run the client tests against this local RabbitMQ")


def pytest_configure(config):
    config.addinivalue_line("markers", "qcluster_only: a rule of qcluster's own, skipped under --rabbitmq")
    config.addinivalue_line("filterwarnings", "ignore:BlockingConnection is deprecated")


def pytest_collection_modifyitems(config, items):
    for item in items:
        if config.getoption("rabbitmq") and item.get_closest_marker("qcluster_only"):
            item.add_marker(pytest.mark.skip(reason="about qcluster alone"))
        if {"cluster", "start_cluster"} & set(item.fixturenames) and not item.get_closest_marker("timeout"):
            item.add_marker(pytest.mark.timeout(TEST_LIMIT_S))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    clusters = item.stash.get(WATCHED, [])
    faults = [fault for cluster in clusters for fault in cluster.faults()]
    if faults and report.passed:
        report.outcome, report.longrepr = "failed", "\n".join(faults)
    if report.failed:
        report.sections += [("faults", "\n".join(faults))] if faults else []
        report.sections += [(f"log of {member}", member.log()) for cluster in clusters for member in cluster.members]
        clusters.clear()
    return report


def watch(request, cluster):
    request.node.stash.setdefault(WATCHED, []).append(cluster)


@pytest.fixture(scope="session")
def shared_clusters():
    """Holds the shared cluster from the first test that needs it."""
    clusters = []
    yield clusters
    for cluster in clusters:
        cluster.close()


@pytest.fixture
def cluster(request, shared_clusters, tmp_path_factory):
    """Three members, shared by all the tests that break nothing."""
    if port := request.config.getoption("rabbitmq"):
        broker = RabbitMQ(port)
    elif shared_clusters and all(member.running for member in shared_clusters[0].members):
        broker = shared_clusters[0]
        for member in broker.members:
            member.forget_log()
        watch(request, broker)
    else:
        # A crash fails the test that caused it, not all the later ones.
        while shared_clusters:
            shared_clusters.pop().close()
        broker = Cluster(tmp_path_factory.mktemp("cluster"))
        watch(request, broker)
        try:
            broker.start(3)
        except BaseException:
            broker.close()
            raise
        shared_clusters.append(broker)
    yield broker
    broker.close_clients()


@pytest.fixture
def start_cluster(request, tmp_path_factory):
    """start_cluster(size, **settings): a cluster of the test's own, to break. Mark the test `qcluster_only`."""

    def start(size, **settings):
        cluster = Cluster(tmp_path_factory.mktemp("cluster"), **settings)
        request.addfinalizer(cluster.close)
        watch(request, cluster)
        cluster.start(size)
        return cluster

    return start


@pytest.fixture
def new_name(request):
    """new_name(): a name that no queue or exchange has."""
    names = []

    def make():
        names.append(f"t{uuid.uuid4().hex[:12]}")
        return names[-1]

    yield make
    if port := request.config.getoption("rabbitmq"):
        RabbitMQ(port).delete(names)


@pytest.fixture
def name(new_name):
    return new_name()


@pytest.fixture
def declarer(cluster):
    """A confirming channel to the second member, so that its changes travel to the leader and back."""
    return cluster.channel(1)


@pytest.fixture
def publisher(cluster):
    """A confirming channel to the first member."""
    return cluster.channel(0)


@pytest.fixture
def reader(cluster):
    """A confirming channel to the third member."""
    return cluster.channel(2)


@pytest.fixture
def wire(cluster):
    """A frame-by-frame client of the third member, with channel 1 open."""
    return cluster.wire(2)


@pytest.fixture
def new_queue(declarer, new_name):
    """new_queue(**flags): the name of a new shared queue."""
    return lambda **flags: declarer.queue_declare(new_name(), durable=True, **flags).method.queue


@pytest.fixture
def queue(new_queue):
    return new_queue()


@pytest.fixture
def new_exchange(declarer, new_name):
    """new_exchange(kind, **flags): the name of a new exchange."""

    def declare(kind, **flags):
        exchange = new_name()
        declarer.exchange_declare(exchange, kind, **flags)
        return exchange

    return declare


@pytest.fixture
def bound_queue(declarer, new_queue):
    """bound_queue(exchange, key, arguments): the name of a new shared queue with that binding."""

    def declare(exchange, key="", arguments=None):
        queue = new_queue()
        declarer.queue_bind(queue, exchange, key, arguments)
        return queue

    return declare


@pytest.fixture
def api(cluster):
    """The management API of the second member, as guest."""
    return cluster.api(1)


@pytest.fixture
def vhost(api, new_name):
    """The name of a new virtual host, in which guest may do everything."""
    name = new_name()
    api.put("vhosts", name)
    yield name
    api.call("DELETE", "vhosts", name)
