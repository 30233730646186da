import decimal
import math
import struct
from decimal import Decimal

import pamqp.decode
import pamqp.encode
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qcluster.wire.errors import AmqpError
from qcluster.wire.tables import (
    MAX_TABLE_DEPTH,
    Timestamp,
    canonical_table,
    decode_table,
    decode_value,
    encode_table,
    encode_value,
    join_table,
    skip_table,
    split_table,
)
from tests.wire.spec import damaged, some_examples, tables

EVERY_LETTER = [
    (b"t\x02", True),
    (b"b\xff", -1),
    (b"B\xff", 255),
    (b"s\xff\xfe", -2),
    (b"u\xff\xfe", 65534),
    (b"I\xff\xff\xff\xfd", -3),
    (b"i\xff\xff\xff\xfd", 2**32 - 3),
    (b"l" + b"\xff" * 8, -1),
    (b"L" + b"\xff" * 8, -1),
    (b"f" + struct.pack(">f", 1.5), 1.5),
    (b"d" + struct.pack(">d", 0.1), 0.1),
    (b"D\x02\xff\xff\xff\x85", Decimal("-1.23")),
    (b"S\0\0\0\x02a\xff", "a\udcff"),
    (b"x\0\0\0\x01a", b"a"),
    (b"A\0\0\0\x03Vb\x01", [None, 1]),
    (b"T" + b"\xff" * 8, Timestamp(2**64 - 1)),
    (b"F\0\0\0\x03\x01kV", {"k": None}),
    (b"V", None),
]


def sized(content):
    return struct.pack(">I", len(content)) + content


def skip_whole(data):
    if skip_table(data, 0, len(data)) != len(data):
        decode_table(data)  # Raises, for the bytes left over.


def accepts(parse, data):
    try:
        parse(data)
    except AmqpError:
        return False
    return True


@pytest.mark.parametrize(("raw", "value"), EVERY_LETTER)
def test_type_letters_mean_what_they_do_in_rabbitmq(raw, value):
    for decoded in (decode_value(raw), decode_value(encode_value(value))):
        assert (decoded, type(decoded)) == (value, type(value))
    assert not any(accepts(decode_value, bad) for bad in [raw + b"V", *(raw[:size] for size in range(len(raw)))])


def test_other_letters_are_refused():
    known = {raw[0] for raw, _ in EVERY_LETTER}
    for letter in set(range(256)) - known:
        with pytest.raises(AmqpError, match=r"FRAME_ERROR.*unknown type"):
            decode_value(bytes([letter, 0, 0]))


@some_examples
@given(tables)
def test_tables_survive_a_round_trip(table):
    data = encode_table(table)
    assert decode_table(data) == table
    assert encode_table(decode_table(data)) == data
    assert decode_table(canonical_table(table)) == table
    assert skip_table(b"ab" + data + b"cd", 2, len(data) + 4) == len(data) + 2


def test_pamqp_agrees_in_both_directions():
    table = {
        "integers": [sign * (2**bits - 1) for bits in (0, 6, 8, 15, 16, 31, 32, 63) for sign in (1, -1)],
        "nested": {"text": "é", "flag": False, "void": None, "float": 1.5, "decimal": Decimal("3.14")},
    }
    assert decode_table(pamqp.encode.field_table(table)) == table
    assert pamqp.decode.field_table(encode_table(table))[1] == table


def test_splitting_and_joining_keeps_each_value_as_it_arrived():
    entries = {f"name{index}": raw for index, (raw, _) in enumerate(EVERY_LETTER)}
    data = join_table(entries)
    assert split_table(data) == entries
    assert list(decode_table(data).values()) == [value for _, value in EVERY_LETTER]


def test_the_first_of_a_repeated_name_counts():
    data = sized(b"\x01kb\x01\x01kb\x02")
    assert decode_table(data) == {"k": 1}
    assert split_table(data) == {"k": b"b\x01"}


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"a": 1, "b": [{"c": 2, "d": 3}]}, {"b": [{"d": 3, "c": 2}], "a": 1}),
        (decode_value(b"b\x05"), decode_value(b"I\0\0\0\x05")),
        (0.0, -0.0),
        (math.nan, -math.nan),
        (Decimal("1.50"), Decimal("1.5")),
        (Decimal("1E+2"), Decimal("100.0")),
        (Decimal("0.00"), Decimal("-0")),
    ],
)
def test_equal_values_have_one_canonical_form(one, other):
    assert canonical_table({"k": one}) == canonical_table({"k": other})


def test_the_canonical_form_keeps_types_apart():
    values = [1, 1.0, True, Decimal(1), Timestamp(1), "1", b"1"]
    assert len({canonical_table({"k": value}) for value in values}) == len(values)


def test_decimals_do_not_depend_on_the_decimal_context():
    with decimal.localcontext(prec=2):
        assert decode_value(encode_value(Decimal("1234.567"))) == Decimal("1234.567")


@pytest.mark.parametrize(
    "value",
    [
        2**63,
        -(2**63) - 1,
        Timestamp(-1),
        Timestamp(2**64),
        Decimal(2**31),
        Decimal("1E-256"),
        Decimal("1E+999999"),
        Decimal("NaN"),
        Decimal("Infinity"),
        "\ud800",
        {1: 1},
        {"n" * 256: 1},
        {1, 2},
    ],
)
def test_a_value_without_an_encoding_is_refused(value):
    with pytest.raises(AmqpError, match="SYNTAX_ERROR"):
        encode_table({"k": value})


@pytest.mark.parametrize("opening", [b"A", b"F"])
@pytest.mark.parametrize("depth", [MAX_TABLE_DEPTH, MAX_TABLE_DEPTH + 1, 5000])
def test_nesting_is_limited_alike_in_every_direction(opening, depth):
    raw, value = b"V", None
    for _ in range(depth - 1):
        raw = opening + sized(raw if opening == b"A" else b"\x01k" + raw)
        value = [value] if opening == b"A" else {"k": value}
    allowed = depth <= MAX_TABLE_DEPTH
    for parse in (decode_table, split_table, skip_whole):
        assert accepts(parse, join_table({"k": raw})) == allowed
    assert accepts(encode_table, {"k": value}) == allowed


def test_a_value_may_not_reach_past_its_table():
    with pytest.raises(AmqpError, match="cut short"):
        skip_table(sized(b"\x01kI\0\0") + b"\0\0", 0, 11)


@some_examples
@given(damaged(tables.map(encode_table)) | st.binary().map(sized))
def test_damaged_tables_raise_only_amqp_errors_and_all_parsers_agree(data):
    assert accepts(decode_table, data) == accepts(split_table, data) == accepts(skip_whole, data)
