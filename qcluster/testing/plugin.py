"""Fixtures that pytest finds by itself wherever qcluster is installed."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import pytest

from qcluster.testing.cluster import LocalCluster


@pytest.fixture
def start_local_cluster(request: pytest.FixtureRequest) -> Iterator[Callable[..., LocalCluster]]:
    """start_local_cluster(size=3, **settings): a running qcluster.testing.LocalCluster, until the test ends."""

    def attach_logs(cluster: LocalCluster) -> None:
        # pytest shows these only if the test failed.
        for member in cluster.members:
            request.node.add_report_section("teardown", f"log of {member}", member.log())

    def start(size: int = 3, **options: Any) -> LocalCluster:
        cluster = stack.enter_context(LocalCluster(size, **options))
        stack.callback(attach_logs, cluster)
        return cluster

    with ExitStack() as stack:
        yield start


@pytest.fixture
def local_cluster(start_local_cluster: Callable[..., LocalCluster]) -> LocalCluster:
    """A running qcluster.testing.LocalCluster of three members, for this test alone."""
    return start_local_cluster()
