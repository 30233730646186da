from contextlib import ExitStack

import pytest

from tests.simulation.cluster import Cluster


@pytest.fixture(params=range(3), ids="seed{}".format)
def simulate(request):
    """simulate(size, **settings): a simulated cluster with a tap on its links. The test runs under a few seeds."""
    clusters = []

    def start(size, conditions=None, **settings):
        cluster = Cluster(request.param, conditions, is_tapped=True, **settings)
        clusters.append(cluster)
        stack.enter_context(cluster.journal.capturing())
        cluster.grow(size)
        cluster.run(0.1)
        cluster.tap.clear()
        return cluster

    with ExitStack() as stack:
        yield start
    for cluster in clusters:
        print(cluster.journal.text())
        assert not cluster.journal.errors
