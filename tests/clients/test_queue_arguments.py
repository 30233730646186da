"""Which queue arguments are valid, and when a redeclare is equivalent."""

import struct

import pytest
from pika.spec import Queue

from tests.support.clients import queue_exists, refused
from tests.support.dead_letters import DEAD_LETTER_EXCHANGE, DEAD_LETTER_KEY
from tests.support.wire import METHOD, frame, ids

TEN_YEARS_MS = 315_360_000_000
PLACEMENT = "x-queue-placement"

BAD = {
    "x-message-ttl": [-1, "1", None, TEN_YEARS_MS + 1],
    "x-expires": [0, -1, "1", TEN_YEARS_MS + 1],
    "x-max-length": [-1, "1", True],
    "x-max-length-bytes": [-1, "1"],
    "x-max-priority": [-1, 256, "1"],
    "x-overflow": ["drop-tail", 1],
    DEAD_LETTER_EXCHANGE: [1],
    # Even a string, without a dead-letter exchange.
    DEAD_LETTER_KEY: [1, "key"],
    "x-single-active-consumer": [1, "true"],
    "x-queue-type": ["unknown", 1],
    "x-queue-mode": ["unknown"],
    "x-queue-version": [3],
    "x-queue-leader-locator": ["unknown"],
    # These belong to other types of queue.
    "x-delivery-limit": [1],
    "x-max-age": ["1D"],
}

# Two valid values of each argument that a redeclare must repeat.
COMPARED = {
    "x-message-ttl": (0, TEN_YEARS_MS),
    "x-expires": (600_000, TEN_YEARS_MS),
    "x-max-length": (0, 2**40),
    "x-max-length-bytes": (0, 2**40),
    "x-max-priority": (1, 255),
    "x-overflow": ("drop-head", "reject-publish"),
    DEAD_LETTER_EXCHANGE: ("", "missing"),
    DEAD_LETTER_KEY: ("", "key"),
    "x-single-active-consumer": (False, True),
    "x-queue-mode": ("default", "lazy"),
}


@pytest.mark.parametrize(
    ("argument", "value"),
    [(argument, value) for argument, values in BAD.items() for value in values]
    + [pytest.param(PLACEMENT, value, marks=pytest.mark.qcluster_only) for value in ("everywhere", 1)],
)
def test_a_bad_argument_is_refused_with_406_and_its_name(declarer, name, argument, value):
    with refused(406, argument):
        declarer.queue_declare(name, durable=True, arguments={argument: value})
    assert not queue_exists(declarer, name)


def test_the_arguments_of_a_private_queue_are_checked_too(reader):
    with refused(406, "x-message-ttl"):
        reader.queue_declare("", exclusive=True, arguments={"x-message-ttl": -1})


@pytest.mark.parametrize("argument", COMPARED)
def test_a_redeclare_may_not_add_drop_or_change_an_argument(reader, new_queue, argument):
    base = {DEAD_LETTER_EXCHANGE: ""} if argument == DEAD_LETTER_KEY else {}
    variants = [base, *(base | {argument: value} for value in COMPARED[argument])]
    for declared in variants:
        queue = new_queue(arguments=declared)
        reader.queue_declare(queue, durable=True, arguments=declared)
        for other in variants:
            if other is not declared:
                with refused(406, argument):
                    reader.connection.channel().queue_declare(queue, durable=True, arguments=other)


def test_the_order_of_arguments_does_not_matter(reader, new_queue):
    queue = new_queue(arguments={"x-message-ttl": 5, "x-max-length": 6})
    reader.queue_declare(queue, durable=True, arguments={"x-max-length": 6, "x-message-ttl": 5})


@pytest.mark.parametrize(("letter", "layout"), [(b"b", ">b"), (b"s", ">h"), (b"l", ">q")])
def test_integers_are_compared_by_value_whatever_their_width(wire, new_queue, letter, layout):
    queue = new_queue(arguments={"x-max-length": 100})
    table = b"\x0cx-max-length" + letter + struct.pack(layout, 100)
    durable = b"\x02"
    fields = struct.pack(">HB", 0, len(queue)) + queue.encode() + durable + struct.pack(">I", len(table)) + table
    wire.write(frame(METHOD, struct.pack(">HH", *ids(Queue.Declare)) + fields))
    wire.expect(Queue.DeclareOk)


def test_the_classic_type_equals_no_type_and_differs_from_quorum(reader, new_queue):
    classic = {"x-queue-type": "classic"}
    plain, typed = new_queue(), new_queue(arguments=classic)
    reader.queue_declare(plain, durable=True, arguments=classic)
    reader.queue_declare(typed, durable=True)
    with refused(406, "x-queue-type"):
        reader.queue_declare(plain, durable=True, arguments={"x-queue-type": "quorum"})


@pytest.mark.parametrize("durable", [False, True])
def test_another_connections_private_queue_is_locked_before_it_is_compared(declarer, reader, name, durable):
    declarer.queue_declare(name, exclusive=True)
    with refused(405):
        reader.queue_declare(name, durable=durable, exclusive=True, arguments={"x-max-length": 1})
