"""A member that has the secret sends well-framed methods whose fields make no sense. The receiver must live on."""

from functools import partial
from random import Random

import pytest

from qcluster.topology.entities import Exchange, to_table
from qcluster.wire import cluster_methods
from qcluster.wire.methods import BasicConsume, BasicQos, QueueBind, QueueDeclare
from qcluster.wire.tables import encode_table, encode_value
from tests.simulation.cluster import Cluster
from tests.simulation.replicas import declare_quorum
from tests.simulation.steps import declare

METHODS_A_KIND = 20
TABLES = [
    {},
    {"a": 1},
    {"name": []},
    {"puts": [{"kind": "unheard-of"}], "removes": []},
    {"puts": [to_table(Exchange("/", "x", "direct")) | {"name": {}}], "removes": []},
    {"puts": [], "removes": [["unheard-of"], []]},
]
PACKED = [
    b"",
    b"\xff",
    encode_value([{}]),
    encode_value(5),
    encode_table({"a": 1}),
    *(method.encode() for method in (BasicQos(), BasicConsume("s"), QueueDeclare("p"), QueueBind("s", "none"))),
    *(cluster_methods.Administer(table).encode() for table in TABLES),
]


def senseless(kind, random, leadership, queue_ids):
    choices = {
        bool: [False, True],
        int: [0, 1, 2, 3, 200],
        str: ["a", "b", "x", "/", leadership, *queue_ids, *queue_ids],
        bytes: [*PACKED, random.randbytes(40), queue_ids[0].encode()],
        dict: TABLES,
    }
    method = kind()
    for name in kind.FIELDS:
        value = leadership if name == "leadership" else random.choice(choices[type(getattr(method, name))])
        setattr(method, name, value)
    return method


@pytest.mark.parametrize(("source", "target"), ["ab", "ba"])
@pytest.mark.parametrize("kind", cluster_methods.METHODS.values(), ids=lambda kind: kind.NAME)
def test_the_receiver_lives_on(kind, source, target):
    random, cluster = Random(f"{kind.NAME} {source}"), Cluster(0)
    with cluster.journal.capturing():
        cluster.grow(2)
        declare_quorum(cluster, "a")
        declare(cluster, "a", "s")
        sender, receiver = cluster[source].broker, cluster[target].broker
        queue_ids = [record.id for record in sender.catalog.all()]
        for _ in range(METHODS_A_KIND):
            method = senseless(kind, random, sender.cluster.view.leadership, queue_ids)
            for send in (partial(sender.cluster.mesh.send, target), sender.cluster.traffic.broadcast):
                cluster[source].process.turn(send, method)
                cluster.run(0.05)
        cluster.run_until(lambda: cluster[target].is_ready)
    assert cluster[target].broker is receiver
