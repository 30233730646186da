import datetime
import logging
import random
import socket
import ssl
import threading

import pytest
import trio
from cryptography.hazmat.primitives import serialization as pem

from qcluster.loop.tls import TLS_FAILED, Tls
from qcluster.runtime import tcp
from qcluster.runtime.certificates import CertificateError, Certificates, refresh
from tests.runtime.harness import FLOOD_BYTES, Recorder, read_all, read_exactly, until
from tests.support.certificates import Authority
from tests.support.ports import HOST


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path)


class Secure:
    """A TLS port on the server's edge."""

    def __init__(self, server, authority, clients=ssl.CERT_OPTIONAL, name="common-name", **leaf):
        self.server, self.authority = server, authority
        cert, key = authority.issue("server", **leaf)
        self.certificates = Certificates(Tls(ca_file=authority.file, cert_file=cert, key_file=key), clients, name)
        (listener,) = tcp.listen(HOST, 0)
        self.port = listener.getsockname()[1]
        self.accepted = []
        server.edge.serve(listener, self._accept, self.certificates)

    def _accept(self, end):
        end.handler = Recorder()
        end.handler.socket = end
        self.accepted.append(end.handler)

    async def open_tcp(self):
        self.server.streams.append(await trio.open_tcp_stream(HOST, self.port))
        return self.server.streams[-1]

    async def connect(self, pair=None):
        count = len(self.accepted)
        stream = trio.SSLStream(await self.open_tcp(), self.authority.client(pair), server_hostname=HOST)
        await stream.do_handshake()
        await until(lambda: len(self.accepted) > count)
        return self.accepted[-1], stream

    def dial(self, early=b"", port=None, **options):
        handler, edge = Recorder(), self.server.edge

        def begin():
            files = Tls(**{"ca_file": self.authority.file} | options)
            handler.socket = edge.loop.dial(HOST, port or self.port, handler, files)
            handler.socket.write(early)

        edge.turn(begin)
        return handler


@pytest.fixture
async def secure(server, authority):
    return Secure(server, authority)


@pytest.mark.parametrize("write", ["write", "splice"])
async def test_a_flood_passes_whole_both_ways_and_is_followed_by_drained(secure, write):
    handler, stream = await secure.connect()
    flood = random.Random(1).randbytes(FLOOD_BYTES)
    await stream.send_all(flood)
    await until(lambda: len(handler.data) == len(flood))
    assert handler.data == flood
    secure.server.edge.turn(getattr(handler.socket, write), flood)
    assert handler.socket.is_congested()
    assert await read_exactly(stream, len(flood)) == flood
    await until(lambda: "drained" in handler.events)


async def test_closing_sends_the_last_bytes_and_ends_tls_properly(secure):
    handler, stream = await secure.connect()
    secure.server.edge.turn(lambda: (handler.socket.write(b"bye"), handler.socket.close()))
    assert await read_all(stream) == b"bye"


async def test_text_and_the_end_that_come_with_the_handshake_are_not_missed(secure, authority):
    incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = authority.client().wrap_bio(incoming, outgoing, server_hostname=HOST)
    stream = await secure.open_tcp()
    while True:
        try:
            client.do_handshake()
            break
        except ssl.SSLWantReadError:
            await stream.send_all(outgoing.read())
            incoming.write(await stream.receive_some())
    client.write(b"hello")
    with pytest.raises(ssl.SSLWantReadError):
        client.unwrap()
    await stream.send_all(outgoing.read())
    await until(lambda: secure.accepted and secure.accepted[0].reason)
    assert (secure.accepted[0].data, secure.accepted[0].reason) == (b"hello", "closed by the other end")


async def test_a_paused_socket_gets_nothing_until_it_resumes(secure):
    handler, stream = await secure.connect()
    await secure.server.settle()
    secure.server.edge.turn(handler.socket.set_paused, True)
    await stream.send_all(b"later")
    await secure.server.settle()
    assert not handler.data
    secure.server.edge.turn(handler.socket.set_paused, False)
    await until(lambda: handler.data == b"later")


async def test_a_damaged_record_ends_the_connection_with_the_cause(secure):
    handler, stream = await secure.connect()
    await stream.transport_stream.send_all(b"\x17\x03\x03\x00\x20" + bytes(32))
    await until(lambda: handler.reason)
    assert handler.reason.startswith(TLS_FAILED) and not handler.data


@pytest.mark.parametrize(
    ("part", "name"),
    [("common-name", "a,b"), ("distinguished-name", r"CN=a\,b,OU=Unit,O=Firm"), ("alt-name", "ann.example")],
)
async def test_the_socket_has_the_name_in_the_clients_certificate(server, authority, part, name):
    secure = Secure(server, authority, name=part)
    pair = authority.issue("a,b", "ann.example", organization_name="Firm", organization_unit_name="Unit")
    named, nameless = (await secure.connect(pair))[0].socket, (await secure.connect())[0].socket
    assert (named.peer_name, named.tls_version, nameless.peer_name) == (name, "TLSv1.3", None)


async def test_a_dial_shows_its_certificate_and_keeps_what_was_written_early(secure, authority):
    cert, key = authority.issue("dialler")
    handler = secure.dial(b"early", cert_file=cert, key_file=key)
    await until(lambda: secure.accepted and secure.accepted[0].data == b"early")
    assert handler.events[0] == "connected"
    assert (handler.socket.peer_name, secure.accepted[0].socket.peer_name) == ("server", "dialler")


async def test_a_dial_that_fails_says_why(server, secure, authority, tmp_path):
    stranger = Authority(tmp_path / "other")
    cert, key = stranger.issue("stranger")
    strict = Secure(server, Authority(tmp_path / "strict"), ssl.CERT_REQUIRED)
    expired = Secure(server, Authority(tmp_path / "old"), not_after=datetime.datetime(2001, 1, 1))
    for handler, cause in [
        (secure.dial(ca_file=stranger.file), "certificate is not accepted"),
        (secure.dial(ca_file=None), "certificate is not accepted"),
        (secure.dial(server_name="other.example"), "mismatch"),
        (secure.dial(server_name=".bad"), TLS_FAILED),
        (secure.dial(ca_file=tmp_path / "absent"), "no such file"),
        (secure.dial(cert_file=cert, key_file=key), "does not trust"),
        (strict.dial(), "requires a client certificate"),
        (expired.dial(), "expired"),
    ]:
        await until(lambda handler=handler: handler.reason)
        assert handler.reason.startswith(TLS_FAILED) and cause in handler.reason and not handler.refused
    assert not (secure.accepted or strict.accepted or expired.accepted)


async def test_a_dial_may_skip_verifying_and_then_learns_no_name(secure):
    handler = secure.dial(ca_file=None, server_name="other.example", verify=False)
    await until(lambda: handler.events)
    assert (handler.events, handler.socket.peer_name) == (["connected"], None)


async def test_a_silent_peer_is_dropped_at_either_end(secure):
    secure.server.edge.handshakes.timeout_s = 0.05
    assert await read_all(await secure.open_tcp()) == b""
    with socket.create_server((HOST, 0)) as silent:
        handler = secure.dial(port=silent.getsockname()[1])
        await until(lambda: handler.reason)
    assert "handshake took over" in handler.reason and handler.events == ["lost"]


async def test_a_slow_handshake_holds_up_no_one_else(secure):
    entered, released = threading.Event(), threading.Event()

    def hold(*_):
        entered.set()
        released.wait(30)

    secure.certificates.context.sni_callback = hold
    handler = secure.dial()
    await until(entered.is_set)
    await secure.server.settle()
    assert not handler.events
    released.set()
    await until(lambda: handler.events == ["connected"])


async def test_new_files_are_loaded_and_bad_ones_are_logged_once(secure, authority, caplog):
    first = secure.certificates.context
    (authority.directory / "server.key").write_text("half a key")
    await refresh(secure.certificates)
    await refresh(secure.certificates)
    assert secure.certificates.context is first
    (error,) = [record.getMessage() for record in caplog.records if record.levelno == logging.ERROR]
    assert "server.key" in error
    authority.issue("server", "new.example")
    await refresh(secure.certificates)
    handler = secure.dial(server_name="new.example")
    await until(lambda: handler.events)
    assert handler.events == ["connected"]


def test_a_bad_file_is_named_with_its_fault(authority, tmp_path):
    cert, key = authority.issue("one")
    wide, locked = tmp_path / "wide.pem", tmp_path / "locked.key"
    wide.write_text(cert.read_text(), "utf-16")
    private = pem.load_pem_private_key(key.read_bytes(), None)
    locked.write_bytes(
        private.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.BestAvailableEncryption(b"x"))
    )
    for files, fault in [
        (Tls(cert_file=cert, key_file=authority.issue("two")[1]), "two.key does not belong"),
        (Tls(cert_file=cert), "one.pem holds no whole private key"),
        (Tls(cert_file=key, key_file=key), "one.key holds no whole certificate"),
        (Tls(cert_file=wide, key_file=key), "wide.pem .* ASCII"),
        (Tls(cert_file=cert, key_file=locked), "locked.key has a passphrase"),
        (Tls(ca_file=tmp_path), "not a regular file"),
    ]:
        with pytest.raises(CertificateError, match=fault):
            Certificates(files, ssl.CERT_NONE)


def test_files_may_have_a_byte_order_mark_and_crlf(authority):
    cert, key = authority.issue("one")
    for path in (cert, key, authority.file):
        path.write_text(path.read_text(), "utf-8-sig", newline="\r\n")
    loaded = Certificates(Tls(ca_file=authority.file, cert_file=cert, key_file=key), ssl.CERT_REQUIRED)
    assert len(loaded.context.get_ca_certs()) == 1
