"""A change to one binding or queue costs only the cached routes that it could alter."""

import pytest

from qcluster.topology.entities import Policy, to_json
from qcluster.wire.methods import QueueBind, QueueDelete
from tests.simulation.steps import declare
from tests.simulation.test_administration import put


@pytest.mark.parametrize("exclusive", [False, True], ids=["shared", "private"])
def test_routes_with_other_keys_stay_cached(simulate, exclusive):
    cluster = simulate(2)
    publisher, cache = cluster.connect("a"), cluster["a"].broker.routes.cache("/", "guest")

    def routed():
        sent = {key: publisher.publish("amq.topic", key, key.encode()) for key in ("a.b", "a.b.c", "a.c")}
        cluster.run_until(lambda: not publisher.unconfirmed)
        return [key for key, publish in sent.items() if not publish.is_returned]

    assert routed() == []
    client = declare(cluster, "b", "q", exclusive=exclusive)
    for change, expected in ((QueueBind("q", "amq.topic", "a.b.#"), ["a.b", "a.b.c"]), (QueueDelete("q"), [])):
        cluster.call(client, change)
        assert [route.routing_key for route in cache.values()] == ["a.c"]
        assert routed() == expected


def test_a_route_follows_a_policy_that_reaches_its_queue_late(simulate, monkeypatch):
    cluster = simulate(1)
    publisher = declare(cluster, "a", "q")

    def is_confirmed():
        sent = publisher.publish("", "q", b"m")
        cluster.run_until(lambda: not publisher.unconfirmed)
        return sent.is_confirmed

    # As if many other queues came first.
    with monkeypatch.context() as patch:
        patch.setattr("qcluster.broker.catalog.Catalog._review_policies", lambda catalog: None)
        put(cluster, "a", Policy("/", "full", "^q$", to_json({"max-length": 1, "overflow": "reject-publish"})))
        assert is_confirmed()
    cluster["a"].broker.catalog._review_policies()
    assert not is_confirmed()
