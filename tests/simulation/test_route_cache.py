"""A change to one binding or queue costs only the cached routes that it could alter."""

import pytest

from qcluster.wire.methods import QueueBind, QueueDelete
from tests.simulation.steps import declare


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
