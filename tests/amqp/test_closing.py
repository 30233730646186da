from functools import partial

from qcluster.amqp.connection import HANG_UP_S
from qcluster.amqp.handshake import accept
from qcluster.wire.frames import method_frame
from qcluster.wire.methods import ConnectionClose
from tests.fuzz.lone_member import LoneMember
from tests.fuzz.targets import HANDSHAKE


def test_after_close_ok_the_client_has_a_moment_to_hang_up_first():
    member = LoneMember()
    socket = member.connect(partial(accept, member.broker))
    member.send(socket, HANDSHAKE + method_frame(0, ConnectionClose(200)))
    member.wait(HANG_UP_S / 2)
    assert not member.broker.sessions and not socket.closing
    member.wait(HANG_UP_S)
    assert socket.closing
