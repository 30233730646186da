import sys

import pytest

# A checkout that is not installed has no entry point to bring this in.
from qcluster.testing.plugin import start_local_cluster  # noqa: F401
from tests.faults.harness import DETECTION_S, SCRIPTS, Clients

sys.path.append(str(SCRIPTS))


@pytest.fixture
def clients():
    clients = Clients()
    yield clients
    clients.close_clients()


@pytest.fixture
def start(clients, start_local_cluster):  # noqa: F811
    """start(size, **settings): a LocalCluster. A member that crashes or logs a traceback fails the test."""
    clusters = []

    def start(size, **settings):
        clusters.append(start_local_cluster(size, **{"detection_s": DETECTION_S} | settings))
        return clusters[-1]

    yield start
    assert [problem for cluster in clusters for problem in cluster.problems()] == []
