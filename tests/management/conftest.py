import pika
import pytest


@pytest.fixture
def log_in(cluster, vhost):
    """log_in(user): a confirming channel in `vhost`, on the third member."""

    def open_channel(user="guest", password=None, member=2):
        credentials = pika.PlainCredentials(user, password or ("guest" if user == "guest" else "secret"))
        channel = cluster.connect(member, virtual_host=vhost, credentials=credentials).channel()
        channel.confirm_delivery()
        return channel

    return open_channel


@pytest.fixture
def new_user(api, vhost, new_name):
    """new_user(**rights): the name of a user with the password `secret` and a permission in `vhost`."""
    names = []

    def add(**options):
        names.append(new_name())
        api.add_user(names[-1], vhost, **options)
        return names[-1]

    yield add
    for name in names:
        api.call("DELETE", "users", name)
