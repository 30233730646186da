import pytest

from tests.support.mqtt import MqttClient


@pytest.fixture
def dial():
    """dial(port, version): a client that has sent nothing yet."""
    clients = []

    def make(*arguments, **options):
        clients.append(MqttClient(*arguments, **options))
        return clients[-1]

    yield make
    for client in clients:
        client.vanish()


@pytest.fixture
def connect(cluster, dial):
    """connect(member, client_id, version=, **options): a client of the shared cluster, after its CONNACK."""

    def make(member, *arguments, version=5, **options):
        return dial(cluster[member].mqtt_port, version).connect(*arguments, **options)

    return make


@pytest.fixture
def vhost(cluster, name):
    """A virtual host of the test's own, with a user of the same name."""
    api = cluster.api(0)
    api.put("vhosts", name)
    api.add_user(name, name)
    yield name
    api.delete("vhosts", name)
    api.call("DELETE", "users", name)


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name == "mqtt":
            item.add_marker(pytest.mark.qcluster_only)
