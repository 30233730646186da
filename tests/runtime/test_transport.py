import errno
import os
import socket

import pytest
import trio

from qcluster.loop import socket as loop_socket
from qcluster.runtime import tcp, transport
from qcluster.runtime.edge import READ_BYTES
from tests.runtime.harness import FLOOD_BYTES, Recorder, read_all, read_exactly, reset, until
from tests.support.ports import HOST


class Echo(Recorder):
    def received(self, data):
        self.socket.write(data)


@pytest.mark.parametrize("has_large_frames", [False, True])
async def test_bytes_pass_both_ways_whole_and_in_order(server, has_large_frames):
    handler, stream = await server.connect(Echo())
    handler.socket.has_large_frames = has_large_frames
    data = os.urandom(FLOOD_BYTES)
    await stream.send_all(data)
    assert await read_exactly(stream, len(data)) == data


async def test_a_write_that_fits_leaves_within_its_turn(server):
    handler, stream = await server.connect()
    await server.settle()
    server.edge.turn(handler.socket.write, b"hello")
    assert handler.socket.unsent == 0
    assert await stream.receive_some() == b"hello"
    await server.settle()
    assert handler.events == []


async def test_a_slow_reader_congests_the_socket_until_it_is_drained(server):
    handler, stream = await server.connect()
    server.edge.turn(handler.socket.write, bytes(FLOOD_BYTES))
    await server.settle()
    assert handler.socket.is_congested()
    assert handler.events == []
    await read_exactly(stream, FLOOD_BYTES)
    await until(lambda: handler.events)
    assert (handler.events, handler.socket.unsent) == (["drained"], 0)


@pytest.mark.parametrize(("count", "size"), [(3, 100), (transport.MAX_PARTS, 10), (8, FLOOD_BYTES // 8)])
async def test_spliced_pieces_keep_their_place_among_other_writes(server, count, size):
    handler, stream = await server.connect()
    await server.settle()
    pieces = [os.urandom(size) for _ in range(count)]
    expected = b"".join(b"<" + piece + b">" for piece in pieces)

    def write():
        before = handler.socket.waiting_bytes()
        for piece in pieces:
            handler.socket.write(b"<")
            handler.socket.splice(piece)
            handler.socket.write(b">")
        assert handler.socket.waiting_bytes() == before + len(expected)

    server.edge.turn(write)
    server.edge.turn(write)
    assert await read_exactly(stream, 2 * len(expected)) == 2 * expected
    await until(lambda: handler.socket.waiting_bytes() == 0)
    assert handler.socket.sent_bytes == 2 * len(expected)


async def test_a_congested_socket_is_drained_even_if_one_write_took_it_all(server, monkeypatch):
    rounds = 1100  # Past the recursion limit.
    chunk = bytes(loop_socket.HIGH_WATER_BYTES)

    class Pump(Recorder):
        def drained(self):
            super().drained()
            if len(self.events) < rounds:
                self.socket.write(chunk)

    handler, _ = await server.connect(Pump())
    await server.settle()
    monkeypatch.setattr(server.edge.transports[handler.socket], "_send", len)
    server.edge.turn(handler.socket.write, chunk)
    assert handler.events == []
    await server.settle()
    assert len(handler.events) < rounds, "other sockets get their turns in between"
    await until(lambda: len(handler.events) == rounds)


@pytest.mark.parametrize(("has_large_frames", "limit"), [(False, READ_BYTES), (True, transport.LARGE_READ_BYTES)])
async def test_a_busy_socket_does_not_starve_the_others(server, nursery, has_large_frames, limit):
    class Sink(Recorder):
        def received(self, data):
            self.events.append(len(data))

    busy, stream = await server.connect(Sink())
    busy.socket.has_large_frames = has_large_frames

    async def flood():
        while True:
            await stream.send_all(bytes(1 << 20))

    nursery.start_soon(flood)
    await until(lambda: len(busy.events) > 10)
    await server.settle()
    nursery.cancel_scope.cancel()
    assert max(busy.events) <= limit


async def test_a_paused_socket_is_not_read_but_still_writes(server):
    handler, stream = await server.connect()
    server.edge.turn(handler.socket.set_paused, True)
    await stream.send_all(b"later")
    server.edge.turn(handler.socket.write, b"now")
    assert await stream.receive_some() == b"now"
    await server.settle()
    assert handler.events == []
    server.edge.turn(handler.socket.set_paused, False)
    await until(lambda: handler.data == b"later")


@pytest.mark.parametrize("write", ["write", "splice"])
async def test_a_paused_socket_is_lost_once_a_write_fails(server, write):
    handler, stream = await server.connect()
    server.edge.turn(handler.socket.set_paused, True)
    reset(stream)
    await server.settle()
    server.edge.turn(getattr(handler.socket, write), b"anyone there?")
    await until(lambda: handler.events == ["lost"])


@pytest.mark.parametrize("end", [reset, lambda stream: stream.socket.close()], ids=["reset", "close"])
async def test_lost_comes_once_and_last_when_the_peer_ends(server, end):
    handler, stream = await server.connect()
    end(stream)
    await until(lambda: handler.events)
    server.edge.turn(handler.socket.write, b"too late")
    server.edge.turn(handler.socket.close)
    await server.settle()
    assert (handler.events, handler.refused) == (["lost"], False)
    assert handler.socket not in server.edge.transports


async def test_a_failed_write_does_not_hide_the_peers_last_bytes(server):
    handler, stream = await server.connect()
    await server.settle()
    os.write(stream.socket.fileno(), b"goodbye")
    reset(stream)
    server.edge.turn(handler.socket.write, b"hello")
    await until(lambda: "lost" in handler.events)
    assert handler.data == b"goodbye"


async def test_closing_delivers_the_last_bytes_to_a_peer_that_is_still_sending(server):
    class Refuser(Recorder):
        def received(self, data):
            super().received(data)
            self.socket.write(bytes(FLOOD_BYTES // 4) + b"why")
            self.socket.close()

    handler, stream = await server.connect(Refuser())
    await stream.send_all(bytes(FLOOD_BYTES))
    assert (await read_all(stream))[FLOOD_BYTES // 4 :] == b"why"
    assert handler.events == ["received", "lost"]


async def test_closing_gives_up_on_a_peer_that_does_not_read(server, monkeypatch):
    monkeypatch.setattr(transport, "CLOSE_TIMEOUT_S", 0.01)
    handler, _ = await server.connect()
    await server.settle()
    raw = server.edge.transports[handler.socket]._raw
    server.edge.turn(handler.socket.write, bytes(FLOOD_BYTES))
    server.edge.turn(handler.socket.close)
    await until(lambda: raw.fileno() == -1)
    assert handler.events == ["lost"]


async def test_a_connection_can_be_answered_and_closed_in_the_turn_that_accepts_it(server):
    (listener,) = tcp.listen(HOST, 0)
    server.edge.serve(listener, lambda end: (end.write(b"full"), end.close()))
    async with await trio.open_tcp_stream(*listener.getsockname()) as stream:
        assert await read_all(stream) == b"full"


@pytest.mark.parametrize("host", [HOST, "localhost"])
async def test_a_dial_connects_and_sends_what_was_written_meanwhile(server, host):
    server.expect(Echo())
    handler = server.dial(server.port, host)
    server.edge.turn(handler.socket.write, b"early")
    await until(lambda: handler.data == b"early")
    assert handler.events[0] == "connected"


@pytest.mark.parametrize("host", [HOST, "localhost"])
async def test_a_dial_to_a_closed_port_is_refused(server, host):
    with socket.socket() as unlistening:
        unlistening.bind((HOST, 0))
        handler = server.dial(unlistening.getsockname()[1], host)
        await until(lambda: handler.events)
    assert (handler.events, handler.reason, handler.refused) == (["lost"], "connection refused", True)


@pytest.mark.parametrize(
    ("error", "reason"),
    [
        (socket.gaierror(socket.EAI_NONAME, "Name or service not known"), "name or service not known"),
        (UnicodeError("label too long"), "not a valid address: label too long"),
    ],
)
async def test_a_name_that_does_not_resolve_is_not_a_refusal(server, monkeypatch, error, reason):
    async def fail(*_, **__):
        raise error

    monkeypatch.setattr(trio, "open_tcp_stream", fail)
    handler = server.dial(server.port, "nowhere")
    await until(lambda: handler.events)
    assert (handler.events, handler.reason, handler.refused) == (["lost"], reason, False)


@pytest.mark.parametrize(("other", "refused"), [(errno.ETIMEDOUT, False), (errno.EADDRNOTAVAIL, True)])
async def test_a_host_refuses_only_if_all_its_usable_addresses_do(server, monkeypatch, other, refused):
    async def fail(*_, **__):
        raise OSError("all failed") from ExceptionGroup("", [OSError(errno.ECONNREFUSED, ""), OSError(other, "")])

    monkeypatch.setattr(trio, "open_tcp_stream", fail)
    handler = server.dial(server.port)
    await until(lambda: handler.events)
    assert handler.refused is refused


async def test_closing_abandons_a_dial_that_hangs(server, monkeypatch):
    async def hang(*_):
        await trio.sleep_forever()

    monkeypatch.setattr(tcp, "connect", hang)
    handler = server.dial(server.port)
    await server.settle()
    server.edge.turn(handler.socket.close)
    await until(lambda: handler.events)
    assert (handler.events, handler.refused) == (["lost"], False)


async def test_a_dial_that_is_closed_at_once_never_connects(server):
    handler = Recorder()
    server.edge.turn(lambda: server.edge.loop.dial(HOST, server.port, handler).close())
    await until(lambda: handler.events)
    assert handler.events == ["lost"]
