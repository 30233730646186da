"""The column-wise decoder and encoder, held to the broker's own codec."""

from decimal import Decimal

import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from qcluster.spark.decoding import decode_records
from qcluster.spark.encoding import encode_rows
from qcluster.spark.headers import MAP_TYPE
from qcluster.spark.schema import PROPERTY_COLUMNS
from qcluster.wire.message import NO_TTL, Message, pack_messages
from qcluster.wire.methods import BasicPublish
from qcluster.wire.properties import PROPERTIES, join_properties, split_properties
from qcluster.wire.tables import decode_table, encode_table, encode_value, join_table

TEXT = st.text(max_size=8)
INTEGERS = st.integers(-(2**63), 2**63 - 1)
VALUES = {
    "shortstr": TEXT,
    "octet": st.integers(0, 255),
    "timestamp": INTEGERS,
    "table": st.dictionaries(TEXT, TEXT | INTEGERS, max_size=4),
}
MESSAGES = st.tuples(
    TEXT, TEXT, st.fixed_dictionaries({}, optional={name: VALUES[kind] for name, kind in PROPERTIES}), st.binary()
)


def short(text):
    raw = text if isinstance(text, bytes) else text.encode()
    return bytes([len(raw)]) + raw


def encoded(properties):
    encoders = {
        "shortstr": short,
        "octet": lambda value: bytes([value]),
        "timestamp": lambda value: value.to_bytes(8, signed=True),
        "table": lambda value: value if isinstance(value, bytes) else encode_table(value),
    }
    return join_properties({name: encoders[kind](properties[name]) for name, kind in PROPERTIES if name in properties})


def decode(messages, start=0):
    records = []
    for offset, (exchange, key, properties, body) in enumerate(messages):
        records.append(Message(short(exchange) + short(key), encoded(properties), body, True, 0, NO_TTL))
        records[-1].seq = offset
        records[-1].notes = encode_table({"note": 1}) if offset % 2 else b""
    batch = decode_records("s", pack_messages(records), start, len(messages))
    batch.validate(full=True)
    return batch


@settings(max_examples=60, deadline=None)
@given(st.lists(MESSAGES, max_size=6), st.integers(0, 2))
def test_messages_survive_decoding_and_encoding(messages, start):
    batch = decode(messages, min(start, len(messages)))
    messages = messages[start:]
    for row, (exchange, key, properties, body) in zip(batch.to_pylist(), messages, strict=True):
        assert (row["exchange"], row["routing_key"], row["value"]) == (exchange, key, body)
        for column, (name, kind) in zip(PROPERTY_COLUMNS, PROPERTIES, strict=True):
            assert row[column] == properties.get(name) or kind == "table"
        headers = properties.get("headers")
        assert row["headers"] == (None if headers is None else [(name, str(value)) for name, value in headers.items()])
    assert encode_rows(batch, {}, {}) == [
        (BasicPublish(exchange, key, mandatory=True).encode(), encoded(properties | {"delivery_mode": 2}), body)
        for exchange, key, properties, body in messages
    ]


def test_every_type_of_header_becomes_text():
    texts = {
        b"b\xff": "-1",
        b"B\xff": "255",
        b"s\xff\xfe": "-2",
        b"u\xff\xfe": "65534",
        b"I\xff\xff\xff\xfd": "-3",
        b"i\x00\x00\x00\x04": "4",
        b"L" + bytes(7) + b"\x05": "5",
        b"T" + bytes(7) + b"\x06": "6",
        b"f\x3f\xc0\x00\x00": "1.5",
        b"t\x02": "true",
        b"S\x00\x00\x00\x01\xff": "\ufffd",
        encode_value(False): "false",
        encode_value(0.25): "0.25",
        encode_value(Decimal("1.50")): "1.50",
        encode_value(b"\xff"): "/w==",
        encode_value([b"\xff", {"a": None}]): '["/w==",{"a":null}]',
        encode_value(None): None,
    }
    table = join_table({str(index): raw for index, raw in enumerate(texts)})
    (row,) = decode([("", b"\xffkey", {"headers": table}, b"")]).to_pylist()
    assert [text for _, text in row["headers"]] == list(texts.values())
    assert (row["routing_key"], row["header_table"]) == ("\ufffdkey", table)


def test_an_edited_header_becomes_text_and_the_others_keep_their_types():
    batch = decode([("", "", {"headers": {"kept": 1, "edited": 2, "dropped": 3}}, b"")])
    edited = pa.array([[("kept", "1"), ("edited", "20"), ("added", "4")]], MAP_TYPE)
    batch = batch.set_column(batch.schema.names.index("headers"), "headers", edited)
    ((_, properties, _),) = encode_rows(batch, {}, {"constant": 5})
    assert decode_table(split_properties(properties)["headers"]) == {
        "kept": 1,
        "edited": "20",
        "added": "4",
        "constant": 5,
    }
