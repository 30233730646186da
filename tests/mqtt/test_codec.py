"""The codec and the mapping, without a broker."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qcluster.mqtt.mapping import from_amqp, to_amqp
from qcluster.wire import mqtt_packets
from qcluster.wire.mqtt import Fields, PacketReader, packet
from qcluster.wire.mqtt_errors import MqttError
from qcluster.wire.mqtt_properties import Properties
from qcluster.wire.properties import PropertyScan
from tests.support.mqtt import encode_properties, frame, string

CONNECT = b"\xc6\0\0" + encode_properties({"session_expiry": 5}) + string("c") + b"\0" + string("t") * 4
TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=6).map(str.encode)


@pytest.mark.parametrize("step", [1, 2, 100, 1 << 20])
def test_packets_are_the_same_however_their_bytes_are_cut(step):
    contents = [bytes([size % 251]) * size for size in (0, 1, 127, 128, 16383, 16384, 0)]
    data, reader, found = b"".join(frame(0x30, content) for content in contents), PacketReader(1 << 20), []
    assert data == b"".join(packet(0x30, content) for content in contents)
    for at in range(0, len(data), step):
        reader.feed(data[at : at + step])
        while reader.advance():
            found.append(reader.fields.rest())
    assert found == contents


def test_a_connect_that_is_cut_short_or_runs_on_is_malformed():
    assert mqtt_packets.read_connect(Fields(CONNECT, 0, len(CONNECT)), 5).will.topic == b"t"
    for end in [*range(len(CONNECT)), len(CONNECT) + 1]:
        with pytest.raises(MqttError, match="MALFORMED"):
            mqtt_packets.read_connect(Fields(CONNECT + b"\0", 0, end), 5)


@settings(deadline=None, max_examples=50)
@given(st.lists(st.tuples(TEXT | st.sampled_from([b"CC", b"x-mqtt-topic"]), TEXT), max_size=3), st.binary(max_size=300))
def test_properties_come_back_from_amqp_unchanged_and_cannot_steer_the_broker(user, correlation):
    properties = Properties()
    properties.user, properties.strings = user, {0x09: correlation}
    mapped, scan = to_amqp(properties, 2, True, "", b""), PropertyScan()
    scan.scan(mapped)
    remarks = from_amqp(mapped)
    assert (remarks.properties, remarks.qos, remarks.retain, remarks.topic) == (properties.encode(), 2, True, b"")
    assert not scan.has_routing_headers
