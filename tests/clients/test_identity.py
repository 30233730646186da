"""The validated user-id property, and Connection.UpdateSecret."""

import pytest
from pika.spec import Basic, Connection

from tests.support.clients import drain, get, publish
from tests.support.wire import channel_error, encoded


def test_the_publishers_own_user_id_arrives(publisher, reader, queue):
    publish(publisher, queue, [b"m"], user_id="guest")
    assert get(reader, queue).properties.user_id == "guest"


@pytest.mark.parametrize("user_id", ["admin", "Guest", ""])
def test_another_user_id_is_refused_with_406(wire, publisher, queue, user_id):
    wire.publish("", queue, b"honest", encoded(user_id="guest"))
    wire.publish("", queue, b"forged", encoded(user_id=user_id))
    assert wire.refusal() == channel_error(406, Basic.Publish)
    assert "user_id" in wire.reason
    assert get(publisher, queue).body == b"honest"
    assert drain(publisher, queue) == []


def test_a_connection_carries_on_after_updating_its_secret(wire):
    wire.call(Connection.UpdateSecret("guest", "renewal"), channel=0)
    wire.round_trip()
