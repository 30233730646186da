"""Each target takes any bytes, and raises only for a fault of the broker's. scripts/fuzz runs them under atheris."""

import struct
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from functools import cache, partial
from itertools import product
from typing import NamedTuple

from qcluster.amqp.handshake import accept as accept_amqp
from qcluster.cluster.handshake import decode_method
from qcluster.queues.settlement import pack_runs, unpack_runs
from qcluster.replication.entries import unpack_entries, unpack_extents
from qcluster.storage.blocks import HEADER_BYTES, PREAMBLE_BYTES, Block, FileImage
from qcluster.storage.disk import StorageError
from qcluster.wire import cluster_methods, headers, methods, tables
from qcluster.wire.errors import AmqpError
from qcluster.wire.fields import encode_shortstr
from qcluster.wire.frames import BODY, HEADER, METHOD, PROTOCOL_HEADER, method_frame
from qcluster.wire.message import Message, pack_messages, unpack_messages
from qcluster.wire.properties import PropertyScan, join_properties, split_properties
from qcluster.wire.timestamp import Timestamp
from tests.fuzz.lone_member import LoneMember
from tests.storage.harness import Rig, numbered
from tests.support import mqtt
from tests.support.fake_disk import FakeDisk
from tests.support.mqtt import PUBACK, PUBCOMP, PUBREC, PUBREL, Talker
from tests.support.wire import frame

TABLE = {"s": "é", "n": -5, "f": 0.5, "d": Decimal("1.5"), "t": Timestamp(9), "b": b"\xff", "l": [None, {"x": True}]}
DEATHS = {"CC": ["r"], "BCC": ["q"], "x-death": [{"queue": "q", "reason": "expired", "count": 1}]}
PROPERTIES = [
    b"\0\0",
    join_properties({"headers": tables.encode_table(TABLE | DEATHS), "delivery_mode": b"\2", "priority": b"\3"}),
    join_properties({name: encode_shortstr(text) for name, text in (("expiration", "1"), ("user_id", "guest"))}),
]
LOGIN = [
    methods.ConnectionStartOk({"capabilities": {"consumer_cancel_notify": True}}, "PLAIN", b"\0guest\0guest", "en_US"),
    methods.ConnectionTuneOk(),
    methods.ConnectionOpen("/"),
]
HANDSHAKE = PROTOCOL_HEADER + b"".join(method_frame(0, method) for method in LOGIN)
QUEUE_ARGUMENTS = [
    {"x-message-ttl": 1, "x-dead-letter-exchange": "amq.headers", "x-dead-letter-routing-key": "r", "x-expires": 900},
    {"x-max-length": 1, "x-max-priority": 4, "x-overflow": "reject-publish-dlx", "x-dead-letter-exchange": ""},
    {"x-queue-type": "quorum", "x-delivery-limit": 1, "x-single-active-consumer": True, "x-dead-letter-exchange": ""},
    {"x-queue-type": "stream", "x-max-age": "1s", "x-max-length-bytes": 10},
]


class Target(NamedTuple):
    run: Callable[[bytes], None]
    # Valid inputs to start from.
    samples: Callable[[], list[bytes]]


def read_tables(data):
    with suppress(AmqpError):
        table = tables.decode_table(data)
        canonical = tables.canonical_table(table)
        assert tables.canonical_table(tables.decode_table(canonical)) == canonical
        assert tables.decode_table(tables.join_table(tables.split_table(data))).keys() == table.keys()
    try:
        PropertyScan().scan(data)
    except AmqpError:
        return
    # What passes the scan is stored, and must never fail later.
    assert split_properties(join_properties(split_properties(data))) == split_properties(data)
    PropertyScan().scan(headers.without_header(headers.with_number(data, b"x-stream-offset", 1), "CC"))


def serve_amqp(data):
    """Unless it starts with a handshake, it is frames as a kind, a channel and a short size, which mutate better."""
    member = LoneMember()
    socket = member.connect(partial(accept_amqp, member.broker))
    if data.startswith(b"AMQP"):
        member.send(socket, data)
    else:
        member.send(socket, HANDSHAKE + method_frame(1, methods.ChannelOpen()))
        for kind, channel, payload in _split(data):
            member.send(socket, frame(kind, payload, channel))
    member.wait(0.01)
    member.drop(socket)
    member.wait(0.01)
    assert not member.broker.sessions


def _split(data):
    at = 0
    while at + 4 <= len(data):
        kind, channel, size = struct.unpack_from(">BBH", data, at)
        yield kind, channel, data[at + 4 : at + 4 + size]
        at += 4 + size


def _short_frame(kind, payload):
    return struct.pack(">BBH", kind, 1, len(payload)) + payload


def _conversation(arguments, properties, mode):
    offset = {"x-stream-offset": 0} if arguments.get("x-queue-type") == "stream" else {"x-priority": 1}
    before = [
        mode,
        methods.ExchangeDeclare("x", "topic", auto_delete=True, arguments={"alternate-exchange": "amq.fanout"}),
        methods.QueueDeclare("q", durable=True, arguments=arguments),
        methods.QueueDeclare("r", exclusive=True),
        methods.QueueBind("q", "x", "a.#"),
        methods.QueueBind("r", "amq.headers", arguments={"x-match": "any", "n": -5}),
        methods.BasicQos(prefetch_count=2),
        methods.BasicConsume("q", "c", arguments=offset),
    ]
    publish = [
        _short_frame(METHOD, methods.BasicPublish("x", "a.b", mandatory=True).encode()),
        _short_frame(HEADER, struct.pack(">HHQ", 60, 0, 2) + properties),
        _short_frame(BODY, b"hi"),
    ]
    after = [
        *([methods.TxCommit()] if isinstance(mode, methods.TxSelect) else []),
        methods.BasicGet("r"),
        methods.BasicNack(0, multiple=True),
        methods.BasicCancel("c"),
        methods.QueueDelete("r"),
    ]
    before, after = ([_short_frame(METHOD, method.encode()) for method in part] for part in (before, after))
    return b"".join([*before, *publish, *publish, *after])


def amqp_samples():
    modes = [methods.ConfirmSelect(), methods.TxSelect()]
    talks = [_conversation(*each, mode) for each in product(QUEUE_ARGUMENTS, PROPERTIES) for mode in modes]
    return [HANDSHAKE, *talks, *(_short_frame(METHOD, kind().encode()) for kind in methods.METHODS.values())]


def serve_mqtt(data):
    """Twice, so that the second connection meets the session, the will and the retained messages of the first."""
    member = LoneMember()
    for _ in range(2):
        socket = member.connect(member.mqtt.accept)
        for at in range(0, len(data), 24):
            member.send(socket, data[at : at + 24])
        member.wait(0.01)
        member.drop(socket)
    member.wait(0.01)
    assert not any(session.is_client for session in member.broker.sessions)


class _Recorder(Talker):
    data = b""

    def send(self, data):
        self.data += data


def _mqtt_conversation(version, resume):
    talker = _Recorder(version)
    properties = b"\0" if version == 5 else b""
    will = {"topic": "a/will", "payload": b"w", "retain": True, "delay": 0}
    talker.send_connect("c", resume, will, ("guest", "guest"), 5, receive_maximum=2, alias_maximum=2, maximum_size=200)
    for text, options in (("a/#", 2), ("+/b", 1), ("$share/g/a/b", 0)):
        talker.send(mqtt.frame(0x82, b"\0\1" + properties + mqtt.string(text) + bytes([options])))
    for qos in range(3):
        extra = {"expiry": 9, "alias": 1, "user": ("k", "v"), "correlation": "c", "response_topic": "r"}
        talker.send_publish("a/b", b"m", qos, retain=qos == 1, **extra)
    for kind, packet_id in ((PUBREL, 3), (PUBACK, 1), (PUBREC, 2), (PUBCOMP, 2)):
        talker.answer(kind, packet_id)
    return talker.data + mqtt.frame(0xA2, b"\0\1" + properties + mqtt.string("+/b")) + mqtt.frame(0xC0)


def mqtt_samples():
    talks = [_mqtt_conversation(version, resume) for version in (4, 5) for resume in (False, True)]
    upgrade = (
        b"GET /mqtt HTTP/1.1\r\nHost: a\r\nUpgrade: websocket\r\nConnection: upgrade\r\nSec-WebSocket-Version: 13\r\n"
        b"Sec-WebSocket-Protocol: mqtt\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
    )
    return [*talks, talks[-1] + mqtt.frame(0xE0), upgrade + b"\x82\xfc\0\0\0\0" + talks[0][:124]]


def read_cluster_frames(data):
    """A method, and the packed fields that methods carry."""
    with suppress(AmqpError):
        method = decode_method(data)
        assert decode_method(method.encode()).encode() == method.encode()
    for unpack in (unpack_messages, unpack_runs, unpack_entries, lambda packed: list(unpack_extents(packed))):
        with suppress(AmqpError):
            unpack(data)


def cluster_samples():
    message = Message(b"\0\1q", PROPERTIES[1], b"body", True, 0, 5)
    message.notes = tables.encode_table(TABLE)
    filled = [cluster_methods.Change("l", 1, "o", 1, 1, TABLE), cluster_methods.Deal("q", pack_messages([message]))]
    empty = [kind() for kind in cluster_methods.METHODS.values()]
    return [pack_messages([message] * 2), pack_runs([(0, 1, 2)]), *(method.encode() for method in (*filled, *empty))]


FORGED = 0x80


@cache
def _stored_files():
    rig = Rig(segment_bytes=1 << 10)
    backlog = rig.open()
    for body in numbered(30, size=40):
        rig.publish(backlog, body)
        rig.work()
    for _ in range(5):
        backlog.settle(rig.take(backlog))
    rig.work()
    return rig.disk.contents()


def _with_right_checksums(name, content):
    image, at = FileImage(name, 0), PREAMBLE_BYTES
    while at + HEADER_BYTES <= len(content):
        kind, flags, level, owner_bytes, payload_bytes, _, *numbers = struct.unpack_from(">2xBBBBIIqqIIq", content, at)
        payload_at = at + HEADER_BYTES + owner_bytes
        at = payload_at + payload_bytes
        block = Block(kind, content[payload_at - 4 - owner_bytes : payload_at - 4], level, content[payload_at:at])
        block.flags, (block.first, block.end, block.count, block.body_bytes, block.time_ms) = flags, numbers
        image.add(block)
    return image.data()


def open_message_files(data):
    """The first byte picks a file, and the rest replaces it. Whatever is served must be a message that was stored.

    With FORGED in that byte the checksums are put right, to reach the code behind them. Then anything may be served.
    """
    files, disk = _stored_files(), FakeDisk()
    chosen = sorted(files)[(data[0] & ~FORGED) % len(files)] if data else None
    is_forged = bool(data and data[0] & FORGED)
    for name, content in files.items():
        changed = _with_right_checksums(name, data[1:]) if is_forged and name == chosen else data[1:]
        disk.create(name)
        disk.write(name, 0, changed if name == chosen else content)
        disk.sync(name)
    with suppress(StorageError):
        rig = Rig(disk, segment_bytes=1 << 10)
        bodies = [message.body for message in rig.drain(rig.open())]
        assert is_forged or bodies == [body for body in numbered(30, size=40) if body in bodies]
        rig.wait(5)


def file_samples():
    contents = [content for _, content in sorted(_stored_files().items())]
    return [bytes([index | flag]) + content for index, content in enumerate(contents) for flag in (0, FORGED)]


TARGETS = {
    "tables": Target(read_tables, lambda: [tables.encode_table(TABLE), *PROPERTIES]),
    "amqp": Target(serve_amqp, amqp_samples),
    "mqtt": Target(serve_mqtt, mqtt_samples),
    "cluster": Target(read_cluster_frames, cluster_samples),
    "files": Target(open_message_files, file_samples),
}
