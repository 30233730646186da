"""The protocol spec, read without the generator's help, and strategies for its types."""

import tomllib
from decimal import Decimal
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st

from qcluster.wire.tables import Timestamp

ROOT = Path(__file__).resolve().parents[2]
SPECS = {path.stem: tomllib.loads(path.read_text("utf-8")) for path in (ROOT / "protocol_spec").glob("*.toml")}
PROPERTIES = [tuple(text.split(":")) for text in SPECS["amqp"]["basic"]["properties"]]

# For tests that run once per method.
few_examples = settings(max_examples=10, deadline=None)
some_examples = settings(max_examples=100, deadline=None)


def unsigned(bits):
    return st.integers(0, 2**bits - 1)


def nested_tables(names, scalars):
    values = st.recursive(
        scalars,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=3),
        max_leaves=5,
    )
    return st.dictionaries(names, values, max_size=3)


def wire_types(shortstrs, longstrs, tables):
    return {
        "bit": st.booleans(),
        "octet": unsigned(8),
        "short": unsigned(16),
        "long": unsigned(32),
        "longlong": unsigned(64),
        "timestamp": unsigned(64),
        "shortstr": shortstrs,
        "longstr": longstrs,
        "table": tables,
    }


shortstrs = (st.binary(max_size=12) | st.just(b"n" * 255)).map(lambda raw: raw.decode("utf-8", "surrogateescape"))
integers = st.integers(-(2**63), 2**63 - 1)
decimals = st.builds(lambda digits, scale: Decimal(f"{digits}E-{scale}"), st.integers(-(2**31), 2**31 - 1), unsigned(8))
tables = nested_tables(
    shortstrs,
    st.one_of(
        st.none(),
        st.booleans(),
        integers,
        st.floats(allow_nan=False),
        decimals,
        shortstrs,
        st.binary(max_size=12),
        unsigned(64).map(Timestamp),
    ),
)
ANY_VALUE = wire_types(shortstrs, st.binary(max_size=300), tables)

# What pika gives back unchanged: it needs UTF-8, and rounds floats.
plain_text = st.text(max_size=12)
plain_tables = nested_tables(plain_text, st.none() | st.booleans() | integers | plain_text | st.binary(max_size=12))
PLAIN_VALUE = wire_types(plain_text, plain_text.map(str.encode), plain_tables)


@st.composite
def damaged(draw, intact):
    """Bytes from `intact` with a few stretches replaced, dropped or inserted, and perhaps cut short."""
    data = bytearray(draw(intact))
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(data)))
        data[at : at + draw(st.integers(0, 2))] = draw(st.binary(max_size=2))
    return bytes(data[: draw(st.none() | st.integers(0, len(data)))])
