import importlib
import inspect
from contextlib import suppress

import pika.spec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qcluster.wire import methods
from qcluster.wire.errors import AmqpError, Reply
from qcluster.wire.fields import Reader, Writer, encode_shortstr
from tests.wire.spec import ANY_VALUE, PLAIN_VALUE, SPECS, damaged, few_examples, some_examples

MODULES = {"amqp": "qcluster.wire.methods", "cluster": "qcluster.wire.cluster_methods"}


class Case:
    """One method of a spec, with the class generated from it."""

    def __init__(self, spec_name, amqp_class, entry):
        module = importlib.import_module(MODULES[spec_name])
        self.ids = amqp_class["id"], entry["id"]
        self.cls = module.METHODS[self.ids]
        self.decode = module.decode_method
        self.wire_fields = [tuple(text.split(":")) for text in entry.get("fields", [])]
        self.fields = [field for field in self.wire_fields if not field[0].startswith("reserved")]

    def __str__(self):
        return self.cls.NAME

    def instances(self, values=ANY_VALUE):
        return st.builds(self.cls, *(values[type_name] for _, type_name in self.fields))


CASES = [
    Case(spec_name, amqp_class, entry)
    for spec_name, spec in sorted(SPECS.items())
    for amqp_class in spec.values()
    for entry in amqp_class["methods"].values()
]
# 0-9-1 dropped Connection.Redirect, so pika does not know it.
METHODS_0_9_1 = {ids: cls for ids, cls in methods.METHODS.items() if cls is not methods.ConnectionRedirect}
AMQP_CASES = [case for case in CASES if case.ids in METHODS_0_9_1]


@pytest.mark.parametrize("case", CASES, ids=str)
@few_examples
@given(data=st.data())
def test_every_method_survives_a_round_trip(case, data):
    method = data.draw(case.instances())
    assert case.decode(method.encode()) == method


def test_a_method_cut_short_or_with_bytes_to_spare_is_a_frame_error():
    for case in CASES:
        payload = case.cls().encode()
        for bad in [payload + b"\0", *(payload[:size] for size in range(len(payload)))]:
            with pytest.raises(AmqpError) as caught:
                case.decode(bad)
            assert caught.value.code == Reply.FRAME_ERROR


def test_defaults_and_reserved_fields_are_written_as_zero():
    for case in CASES:
        assert not any(case.cls().encode()[4:])


@some_examples
@given(st.data())
def test_damaged_methods_raise_only_amqp_errors(data):
    case = data.draw(st.sampled_from(CASES))
    payload = data.draw(damaged(case.instances().map(case.cls.encode)) | st.binary())
    with suppress(AmqpError):
        case.decode(payload)


def test_pika_knows_the_same_methods_and_replies():
    assert {divmod(index, 1 << 16) for index in pika.spec.methods} == set(METHODS_0_9_1)
    for (class_id, method_id), cls in METHODS_0_9_1.items():
        index = class_id << 16 | method_id
        assert pika.spec.methods[index].NAME.replace(".", "") == cls.__name__
        assert pika.spec.has_content(index) == cls.HAS_CONTENT
    for reply in Reply:
        assert getattr(pika.spec, "REPLY_SUCCESS" if reply == Reply.SUCCESS else reply.name) == reply


@pytest.mark.parametrize("case", AMQP_CASES, ids=str)
@few_examples
@given(data=st.data())
def test_pika_agrees_in_both_directions(case, data):
    ours = data.draw(case.instances(PLAIN_VALUE))
    theirs = pika.spec.methods[case.ids[0] << 16 | case.ids[1]]()
    theirs.decode(ours.encode(), 4)
    pika_names = inspect.signature(type(theirs)).parameters
    for (name, type_name), pika_name in zip(case.wire_fields, pika_names, strict=True):
        if (name, type_name) in case.fields:
            assert pika_name == name.replace("global_", "global_qos")
            value = getattr(ours, name)
            assert getattr(theirs, pika_name) in (value, value.decode() if type_name == "longstr" else value)
    assert methods.decode_method(ours.encode()[:4] + b"".join(theirs.encode())) == ours


def test_reserved_fields_are_ignored_on_arrival():
    assert methods.decode_method(b"\x00\x3c\x00\x46\x12\x34\x01q\x01") == methods.BasicGet("q", no_ack=True)


def test_an_unknown_method_is_not_implemented():
    with pytest.raises(AmqpError, match="NOT_IMPLEMENTED - unknown method 7 of class 60"):
        methods.decode_method(b"\x00\x3c\x00\x07")


def test_methods_are_equal_by_class_and_fields():
    assert methods.BasicAck(1) == methods.BasicAck(delivery_tag=1)
    assert methods.BasicAck(1) != methods.BasicAck(2)
    assert methods.TxSelect() != methods.TxCommit()


def test_default_tables_are_not_shared():
    assert methods.QueueDeclare().arguments is not methods.QueueDeclare().arguments


def test_repr_hides_passwords():
    shown = repr(methods.ConnectionStartOk(mechanism="PLAIN", response=b"\0guest\0secret"))
    assert shown == "ConnectionStartOk(client_properties={}, mechanism='PLAIN', response=<13 bytes>, locale='')"


@pytest.mark.parametrize(
    "method",
    [
        methods.ConnectionStart(version_major=256),
        methods.BasicQos(prefetch_count=1 << 16),
        methods.QueuePurgeOk(1 << 32),
        methods.BasicAck(1 << 64),
        methods.BasicAck(-1),
        methods.QueueDeclare("é" * 128),
        methods.QueueDeclare("\ud800"),
    ],
)
def test_a_value_that_does_not_fit_its_field_is_refused(method):
    with pytest.raises(AmqpError, match="SYNTAX_ERROR"):
        method.encode()


def test_a_shortstr_is_measured_in_bytes():
    assert encode_shortstr("é\udcff") == b"\x03\xc3\xa9\xff"


def test_a_ninth_bit_or_another_field_starts_a_new_octet():
    bits = [True] + [False] * 7 + [True]
    writer = Writer()
    for bit in bits:
        writer.bit(bit)
    writer.octet(6)
    writer.bit(True)
    assert writer.getvalue() == b"\x01\x01\x06\x01"
    reader = Reader(writer.getvalue())
    assert ([reader.bit() for _ in bits], reader.octet(), reader.bit()) == (bits, 6, True)
