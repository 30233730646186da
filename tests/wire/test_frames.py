import itertools
import struct
from contextlib import suppress

import pamqp.body
import pamqp.commands
import pamqp.frame
import pamqp.header
import pamqp.heartbeat
import pytest
from hypothesis import given
from hypothesis import strategies as st
from librt.strings import BytesWriter

from qcluster.wire.errors import AmqpError
from qcluster.wire.fields import encode_shortstr
from qcluster.wire.frames import (
    BODY,
    FRAME_OVERHEAD,
    HEADER,
    HEARTBEAT,
    HEARTBEAT_FRAME,
    METHOD,
    PROTOCOL_HEADER,
    FrameReader,
    method_frame,
    write_confirm,
    write_content,
    write_deliver,
    write_frame,
)
from qcluster.wire.methods import BasicAck, BasicDeliver, BasicNack
from tests.wire.spec import damaged, shortstrs, some_examples, unsigned

FRAME_MAX = 64

frame_lists = st.lists(
    st.tuples(
        st.sampled_from([METHOD, HEADER, BODY, HEARTBEAT]),
        unsigned(16),
        st.binary(max_size=FRAME_MAX - FRAME_OVERHEAD),
    ),
    max_size=5,
)


def written(write, *arguments):
    out = BytesWriter()
    write(out, *arguments)
    return out.getvalue()


def stream_of(frames):
    return b"".join(written(write_frame, *frame) for frame in frames)


def drain(reader):
    frames = []
    while reader.advance():
        assert reader.payload() == reader.data[reader.start : reader.end]
        frames.append((reader.kind, reader.channel, reader.payload()))
    return frames


def read_in_pieces(stream, cuts=(), frame_max=FRAME_MAX):
    reader = FrameReader(frame_max)
    frames = []
    for start, end in itertools.pairwise([0, *cuts, len(stream)]):
        reader.feed(stream[start:end])
        frames += drain(reader)
    return frames


def test_every_way_of_splitting_the_bytes_gives_the_same_frames():
    frames = [(BODY, 258, b"\xce"), (HEARTBEAT, 0, b"")]
    stream = stream_of(frames)
    for count in range(len(stream)):
        for cuts in itertools.combinations(range(1, len(stream)), count):
            assert read_in_pieces(stream, cuts) == frames


def check_interleaving(frames, steps, frame_max=FRAME_MAX):
    """Each step feeds so many bytes and then advances so many times."""
    stream = stream_of(frames)
    reader = FrameReader(frame_max)
    fed, seen = 0, []
    for size, advances in steps:
        reader.feed(stream[fed : fed + size])
        fed = min(fed + size, len(stream))
        for _ in range(advances):
            if reader.advance():
                seen.append((reader.kind, reader.channel, reader.payload()))
        assert reader.buffered() == fed - len(stream_of(seen))
    assert seen == frames[: len(seen)]
    rest = reader.take_rest()
    assert reader.buffered() == 0
    reader.feed(rest + stream[fed:])
    assert seen + drain(reader) == frames


@some_examples
@given(frame_lists, st.lists(st.tuples(st.integers(0, 40), st.integers(0, 2))))
def test_feeding_and_advancing_may_interleave_in_any_order(frames, steps):
    check_interleaving(frames, steps)


def test_feeding_leaves_the_current_frame_in_place():
    reader = FrameReader(FRAME_MAX)
    reader.feed(stream_of([(BODY, 1, b"first")]))
    assert reader.advance()
    reader.feed(HEARTBEAT_FRAME)
    assert reader.payload() == b"first"


def test_whole_frames_are_read_in_place_and_then_let_go():
    stream = HEARTBEAT_FRAME * 2
    reader = FrameReader(FRAME_MAX)
    reader.feed(stream)
    assert reader.advance() and reader.advance()
    assert reader.data is stream
    assert not reader.advance()
    assert reader.data == b""


@some_examples
@given(
    st.lists(st.integers(0, 100_000), max_size=8),
    st.lists(st.tuples(st.integers(0, 8) | st.integers(0, 200_000), st.integers(0, 3))),
    st.randoms(use_true_random=True),
)
def test_large_frames_and_reads_may_interleave_in_any_order(sizes, steps, random):
    check_interleaving([(BODY, 1, random.randbytes(size)) for size in sizes], steps, frame_max=0)


@pytest.mark.parametrize("cut", [1, 7, 8, 65_000, 65_007])
def test_only_the_frame_that_spans_two_large_reads_is_copied(cut):
    frames = [(BODY, 1, bytes([number]) * 65_000) for number in range(3)]
    stream = stream_of(frames)
    second = stream[cut:]
    reader = FrameReader(0)
    reader.feed(stream[:cut])
    assert not reader.advance()
    reader.feed(second)
    assert reader.advance() and reader.payload() == frames[0][2] and len(reader.data) == 65_008
    assert reader.advance() and reader.payload() == frames[1][2] and reader.data is second
    assert reader.take_rest() == stream_of(frames[2:])


def test_a_big_frame_is_not_copied_until_its_last_read():
    body = bytes(100_000)
    stream = stream_of([(BODY, 1, body)])
    reader = FrameReader(0)
    for at in range(0, len(stream), 100):
        assert not reader.advance()
        assert len(reader.data) <= 100
        reader.feed(stream[at : at + 100])
    assert drain(reader) == [(BODY, 1, body)]


@pytest.mark.parametrize(
    ("stream", "reason"),
    [
        (struct.pack(">BHI", 4, 0, 10), "unknown frame type 4"),
        (struct.pack(">BHI", BODY, 1, FRAME_MAX - FRAME_OVERHEAD + 1), "65 bytes is over the frame_max of 64"),
        (struct.pack(">BHI", BODY, 1, 2**32 - 1), "over the frame_max"),
        (HEARTBEAT_FRAME[:-1] + b"\0", "ends with octet 0"),
    ],
)
def test_a_bad_frame_is_refused_as_soon_as_it_shows(stream, reason):
    with pytest.raises(AmqpError, match=f"FRAME_ERROR.*{reason}"):
        read_in_pieces(stream)


def test_a_new_frame_max_applies_to_frames_already_fed():
    reader = FrameReader(FRAME_MAX)
    reader.feed(HEARTBEAT_FRAME + stream_of([(BODY, 1, bytes(FRAME_MAX))]))
    assert reader.advance()
    reader.frame_max = FRAME_MAX + FRAME_OVERHEAD
    assert reader.advance()


@some_examples
@given(damaged(frame_lists.map(stream_of)) | st.binary())
def test_damaged_streams_raise_only_amqp_errors(stream):
    with suppress(AmqpError):
        read_in_pieces(stream, range(1, len(stream), 5))


@pytest.mark.parametrize(
    ("frame_max", "sizes"),
    [(64, []), (64, [1]), (64, [56]), (64, [56, 1]), (64, [56, 56]), (64, [56, 56, 3]), (0, [200])],
)
def test_a_body_is_split_into_as_few_frames_as_frame_max_allows(frame_max, sizes):
    body = bytes(range(sum(sizes)))
    header, *parts = read_in_pieces(written(write_content, 7, b"\x10\x00\x02", body, frame_max), (), frame_max)
    assert header == (HEADER, 7, struct.pack(">HHQ", 60, 0, len(body)) + b"\x10\x00\x02")
    assert [(kind, channel, len(part)) for kind, channel, part in parts] == [(BODY, 7, size) for size in sizes]
    assert b"".join(part for _, _, part in parts) == body


def test_a_frame_max_without_room_for_a_body_is_refused():
    with pytest.raises(AmqpError, match="no room"):
        written(write_content, 1, b"\0\0", b"body", FRAME_OVERHEAD)


@some_examples
@given(unsigned(16), shortstrs, unsigned(64), st.booleans(), shortstrs, shortstrs)
def test_the_fast_writers_match_the_generated_codec(channel, consumer_tag, tag, flag, exchange, key):
    address = encode_shortstr(exchange) + encode_shortstr(key)
    deliver = written(write_deliver, channel, encode_shortstr(consumer_tag), tag, flag, address)
    assert deliver == method_frame(channel, BasicDeliver(consumer_tag, tag, flag, exchange, key))
    assert written(write_confirm, channel, tag, flag, True) == method_frame(channel, BasicAck(tag, flag))
    assert written(write_confirm, channel, tag, flag, False) == method_frame(channel, BasicNack(tag, flag))


def test_pamqp_frames_a_message_the_same_way():
    theirs = [
        pamqp.commands.Basic.Deliver("tag", 9, True, "exchange", "key"),
        pamqp.header.ContentHeader(0, 4, pamqp.commands.Basic.Properties(delivery_mode=2)),
        pamqp.body.ContentBody(b"body"),
    ]
    ours = method_frame(3, BasicDeliver("tag", 9, True, "exchange", "key"))
    ours += written(write_content, 3, b"\x10\x00\x02", b"body", FRAME_MAX)
    assert ours == b"".join(pamqp.frame.marshal(frame, 3) for frame in theirs)
    assert pamqp.heartbeat.Heartbeat().marshal() == HEARTBEAT_FRAME
    assert pamqp.header.ProtocolHeader().marshal() == PROTOCOL_HEADER
