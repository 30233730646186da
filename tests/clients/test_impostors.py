"""Without the cluster secret, no client passes for a member, whatever login it has."""

import struct

import pytest
from pika.spec import Connection

from tests.support.wire import METHOD, frame

pytestmark = pytest.mark.qcluster_only

CLUSTER_METHODS = {
    "leave": struct.pack(">HH", 101, 12),
    "suspect": struct.pack(">HH", 101, 13) + b"\x01b" + b"\x01c",
    "ping": struct.pack(">HHIB", 101, 15, 0, 1),
}


def epoch_and_list(cluster):
    return cluster[0].status()["epoch"], cluster[0].members()


def test_a_client_that_asks_for_cluster_peer_is_refused(cluster):
    wire = cluster.dial(0)
    wire.tune()
    refusal = wire.refusal_of(Connection.Open("/", capabilities="cluster-peer"), channel=0)
    assert refusal.closes == "connection"
    assert refusal.code in (403, 530)


@pytest.mark.parametrize("channel", [0, 1])
@pytest.mark.parametrize("method", CLUSTER_METHODS)
def test_a_cluster_method_from_a_client_closes_its_connection_and_changes_nothing(cluster, method, channel):
    before = epoch_and_list(cluster)
    wire = cluster.wire(0)
    wire.write(frame(METHOD, CLUSTER_METHODS[method], channel))
    assert wire.refusal().closes == "connection"
    assert epoch_and_list(cluster) == before


@pytest.mark.parametrize("stage", ["greet", "log_in", "tune"])
def test_a_cluster_method_during_the_handshake_ends_the_connection(cluster, stage):
    wire = cluster.dial(0)
    getattr(wire, stage)()
    wire.write(frame(METHOD, CLUSTER_METHODS["ping"], channel=0))
    assert wire.is_turned_away()
