from functools import partial

from librt.strings import BytesWriter

from qcluster.amqp.handshake import accept
from qcluster.wire.frames import method_frame, write_content
from qcluster.wire.methods import BasicPublish, ChannelOpen
from tests.fuzz.lone_member import LoneMember
from tests.fuzz.targets import HANDSHAKE


def publish(size):
    content = BytesWriter()
    write_content(content, 1, b"\0\0", bytes(size), 0)
    return method_frame(1, BasicPublish(routing_key="nowhere")) + content.getvalue()


def test_a_client_gets_large_reads_only_while_most_of_its_frames_are_large():
    member = LoneMember()
    socket = member.connect(partial(accept, member.broker))
    large, small = publish(65_536), publish(100)
    reads = [
        (HANDSHAKE + method_frame(1, ChannelOpen()), False),
        (large + large[:1000], True),
        (large[1000:2000], True),
        (large[2000:], True),
        (small * 1000 + large, False),
        (large, True),
        (small, False),
    ]
    for data, has_large_frames in reads:
        member.send(socket, data)
        assert (socket.has_large_frames, socket.closing) == (has_large_frames, False)
