from contextlib import suppress

import pika.spec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qcluster.wire import properties
from qcluster.wire.errors import AmqpError
from qcluster.wire.fields import Writer
from qcluster.wire.properties import PropertyScan, join_properties, read_shortstr, split_properties
from qcluster.wire.tables import decode_table, skip_table
from tests.wire.spec import ANY_VALUE, PLAIN_VALUE, PROPERTIES, damaged, some_examples

TYPE_OF = dict(PROPERTIES)
SAMPLE_OF = {"shortstr": "text", "octet": 2, "timestamp": 7, "table": {"CC": ["q"]}}
EVERY_PROPERTY = {name: SAMPLE_OF[type_name] for name, type_name in PROPERTIES}


def property_sets(values):
    return st.fixed_dictionaries({}, optional={name: values[type_name] for name, type_name in PROPERTIES})


def encode_each(values):
    encoded = {}
    for name, value in values.items():
        writer = Writer()
        getattr(writer, TYPE_OF[name])(value)
        encoded[name] = writer.getvalue()
    return encoded


def encode(values):
    return join_properties(encode_each(values))


def scanned(data):
    """Scan with an instance that has seen every property, so that a stale attribute shows."""
    scan = PropertyScan()
    scan.scan(encode(EVERY_PROPERTY))
    scan.scan(data)
    return scan


def test_the_property_list_matches_the_spec():
    assert properties.PROPERTIES == PROPERTIES


@some_examples
@given(property_sets(ANY_VALUE))
def test_properties_survive_a_round_trip(values):
    assert split_properties(encode(values)) == encode_each(values)


@some_examples
@given(property_sets(ANY_VALUE))
def test_a_scan_finds_what_the_broker_needs(values):
    data = encode(values)
    scan = scanned(data)
    assert scan.persistent == (values.get("delivery_mode") == 2)
    assert scan.priority == values.get("priority", 0)
    for name in ("reply_to", "expiration", "user_id"):
        at = getattr(scan, f"{name}_at")
        assert (read_shortstr(data, at) if at else None) == values.get(name)
    at = scan.headers_at
    assert (decode_table(data[at : skip_table(data, at, len(data))]) if at else None) == values.get("headers")


@pytest.mark.parametrize(("mode", "persistent"), [(0, False), (1, False), (2, True), (3, False)])
def test_only_delivery_mode_two_is_persistent(mode, persistent):
    assert scanned(encode({"delivery_mode": mode})).persistent == persistent


@pytest.mark.parametrize(
    ("values", "found"),
    [
        ({"headers": {"CC": None}}, True),
        ({"headers": {"a": 1, "BCC": ["q"], "zz": 1}}, True),
        ({"headers": {"cc": [], "CCC": [], "BC": [], "BCCX": [], "": None}}, False),
        ({"headers": {"inner": {"CC": []}}}, False),
        ({}, False),
    ],
)
def test_only_top_level_cc_and_bcc_are_routing_headers(values, found):
    assert scanned(encode(values)).has_routing_headers == found


@some_examples
@given(property_sets(PLAIN_VALUE))
def test_pika_agrees_in_both_directions(values):
    theirs = pika.spec.BasicProperties().decode(encode(values))
    assert {name: value for name, value in vars(theirs).items() if value is not None} == values
    data = b"".join(theirs.encode())
    scanned(data)
    ours = split_properties(data)
    if "headers" in ours:
        assert decode_table(ours.pop("headers")) == values["headers"]
    assert ours == encode_each({name: value for name, value in values.items() if name != "headers"})


@pytest.mark.parametrize("parse", [scanned, split_properties])
def test_wrong_lengths_and_undefined_flags_are_frame_errors(parse):
    data = encode(EVERY_PROPERTY)
    for bad in [b"\x00\x01", b"\x00\x02", data + b"\0", *(data[:size] for size in range(len(data)))]:
        with pytest.raises(AmqpError, match="FRAME_ERROR"):
            parse(bad)


@some_examples
@given(damaged(property_sets(ANY_VALUE).map(encode)) | st.binary())
def test_damaged_properties_raise_only_amqp_errors_and_both_parsers_agree(data):
    accepted = []
    for parse in (scanned, split_properties):
        with suppress(AmqpError):
            parse(data)
            accepted.append(parse)
    assert len(accepted) in (0, 2)


@pytest.mark.parametrize("data", [b"", b"\x02a"])
def test_a_shortstr_cut_short_is_a_frame_error(data):
    with pytest.raises(AmqpError, match="FRAME_ERROR"):
        read_shortstr(data, 0)


def test_an_unknown_property_is_not_dropped_in_silence():
    with pytest.raises(AmqpError, match="unknown message properties: colour"):
        join_properties({"priority": b"\x01", "colour": b"\0"})
