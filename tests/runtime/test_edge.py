import errno
import logging
import random
import socket
import time

import pytest
import trio

from qcluster.loop.loop import Batcher
from qcluster.loop.pending import Pending
from qcluster.runtime import tcp
from qcluster.runtime.edge import open_edge
from qcluster.runtime.errors import sole_cause
from tests.runtime.harness import FLOOD_BYTES, Recorder, open_server, read_all, until
from tests.support.ports import HOST


async def test_a_turn_sets_the_clocks_and_finishes_its_work(autojump_clock):
    done = []

    class Batch(Batcher):
        def flush(self):
            done.append("batch")

    async with open_edge() as edge:
        autojump_clock.jump(5)
        edge.turn(lambda: (Batch(edge.loop).schedule(), edge.loop.soon(lambda: done.append("soon"))))
        assert done == ["soon", "batch"]
        assert edge.loop.now == trio.current_time()
        assert edge.loop.wall_ms == pytest.approx(time.time() * 1000, abs=10_000)
        assert isinstance(edge.loop.random, random.SystemRandom)


async def test_timers_fire_on_time_whatever_the_order_they_were_set_in(autojump_clock):
    fired = []
    async with open_edge() as edge:
        for delay_s in (30, 10, 20):
            edge.turn(edge.loop.call_later, delay_s, lambda: fired.append(edge.loop.now))
            await trio.lowlevel.checkpoint()
        edge.turn(edge.call(edge.loop.call_later, 5, lambda: fired.append("cancelled")).cancel)
        last = Pending(edge.loop)
        edge.turn(edge.loop.call_later, 40, lambda: last.resolve("over"))
        assert await edge.wait(last) == "over"
    assert fired == [10, 20, 30]


async def test_waiting_raises_the_error_of_a_failed_result():
    async with open_edge() as edge:
        pending = Pending(edge.loop)
        edge.turn(pending.fail, KeyError("gone"))
        with pytest.raises(KeyError):
            await edge.wait(pending)


async def test_a_timer_that_always_sets_another_does_not_starve_sockets(server):
    def again():
        server.edge.loop.call_later(0, again)

    server.edge.turn(again)
    await server.settle()


async def test_an_exception_from_the_logic_ends_the_edge_and_nothing_more_is_called():
    class Broken(Recorder):
        def received(self, data):
            self.socket.write(b"half a turn")
            # Of all errors, this one could be mistaken for the socket's own.
            raise ConnectionResetError("a bug")

    handler = Broken()

    async def run():
        async with open_server() as server:
            _, stream = await server.connect(handler)
            await stream.send_all(b"x")
            await trio.sleep_forever()

    with pytest.raises(ExceptionGroup) as raised:
        await run()
    assert str(sole_cause(raised.value)) == "a bug"
    assert handler.events == []


async def test_leaving_the_edge_flushes_and_closes_without_calling_the_logic():
    received = []

    async def read(stream):
        async with stream:
            received.append(await read_all(stream))

    async with trio.open_nursery() as nursery, open_server() as server:
        handler, stream = await server.connect()
        server.streams.clear()
        nursery.start_soon(read, stream)
        server.edge.turn(handler.socket.write, bytes(FLOOD_BYTES // 4))
    assert len(received[0]) == FLOOD_BYTES // 4
    assert handler.events == []
    with pytest.raises(ConnectionRefusedError):
        await tcp.connect(HOST, server.port)


async def test_running_out_of_files_only_delays_accepting(server, monkeypatch, caplog):
    real_accept, failures = socket.socket.accept, [errno.EMFILE] * 2

    def accept(listener):
        if failures:
            raise OSError(failures.pop(), "")
        return real_accept(listener)

    monkeypatch.setattr(socket.socket, "accept", accept)
    with caplog.at_level(logging.WARNING):
        await server.settle()
    (record,) = caplog.records
    assert "too many open files" in record.message


async def test_a_port_can_be_bound_again_while_its_old_connections_wait():
    async with open_server() as server:
        handler, stream = await server.connect()
        server.edge.turn(handler.socket.close)
        await read_all(stream)
    for listener in tcp.listen(HOST, server.port):
        listener.close()


async def test_both_ends_send_without_delay_and_know_their_peer(server):
    accepted = server.expect(Recorder())
    dialled = server.dial(server.port)
    await until(lambda: accepted.socket and dialled.events)
    assert (accepted.socket.host, dialled.socket.port) == (HOST, server.port)
    for transport in server.edge.transports.values():
        assert transport._raw.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
