"""Real members and real clients over TLS."""

import asyncio
import json
import signal
import socket
import ssl

import aio_pika
import amqp
import pika
import pytest
import requests
from pika.credentials import ExternalCredentials

from qcluster.wire.frames import PROTOCOL_HEADER
from tests.cli.harness import invoke, is_listening
from tests.support.certificates import Authority
from tests.support.ports import HOST
from tests.support.waiting import PATIENCE_S, eventually


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path / "ca")


def files(authority, name="member", **options):
    cert, key = authority.issue(name, **options)
    return {"tls_cert": cert, "tls_key": key, "tls_ca": authority.file}


def ports(first):
    """AMQP and HTTP at first + 1 and first + 3, each with its TLS port just below."""
    return {"port": first + 1, "http_port": first + 3}


def connect(port, context, **options):
    return pika.BlockingConnection(
        pika.ConnectionParameters(HOST, port, ssl_options=pika.SSLOptions(context), **options)
    )


def greet(port, context=None):
    """The broker's first frame, and its certificate's subject."""
    raw = socket.create_connection((HOST, port), PATIENCE_S)
    with context.wrap_socket(raw, server_hostname=HOST) if context else raw as stream:
        stream.sendall(PROTOCOL_HEADER)
        return stream.recv(4096), context and str(stream.getpeercert()["subject"])


def test_clients_log_in_by_password_or_certificate_and_certificates_reload(qcluster, free_ports, authority, tmp_path):
    first = free_ports(4)
    settings = files(authority)
    member = qcluster("serve", log_format="json", **ports(first), **settings).await_output("ready:")
    https = {"url": f"https://{HOST}:{first + 2}", "ca_file": authority.file}
    invoke("users", "add", "ann", "--no-password", **https).ok()
    invoke("permissions", "set", "ann", "--all", ".*", **https).ok()
    assert "--ca-file" in invoke("users", "list", url=https["url"]).failed(3)
    assert "https://" in invoke("users", "list", url=f"{HOST}:{first + 2}").failed(3)
    assert "does not speak TLS" in invoke("users", "list", url=f"https://{HOST}:{first + 3}").failed(3)

    ann = authority.issue("ann")
    assert b"EXTERNAL" in greet(first, authority.client(ann))[0]
    for without in (greet(first, authority.client())[0], greet(first + 1)[0]):
        assert b"PLAIN" in without and b"EXTERNAL" not in without
    with pytest.raises(pika.exceptions.ProbableAuthenticationError, match="names 'bob'"):
        connect(first, authority.client(authority.issue("bob")), credentials=ExternalCredentials())
    with pytest.raises(ssl.SSLError, match="UNKNOWN_CA"):
        greet(first, authority.client(Authority(tmp_path / "other").issue("ann")))

    channel = connect(first, authority.client(ann), credentials=ExternalCredentials()).channel()
    channel.confirm_delivery()
    channel.queue_declare("q")
    body = bytes(range(256)) * 4096
    for _ in range(2):
        # The broker refuses a user_id that is not the login.
        channel.basic_publish("", "q", body, pika.BasicProperties(user_id="ann"))
    options = {"ca_certs": authority.file, "certfile": ann[0], "keyfile": ann[1], "cert_reqs": ssl.CERT_REQUIRED}
    with amqp.Connection(f"{HOST}:{first}", ssl=options, login_method="EXTERNAL") as other:
        assert other.channel().basic_get("q", no_ack=True).body == body

    async def get_by_password():
        async with await aio_pika.connect(f"amqps://{HOST}:{first}", ssl_context=authority.client()) as connection:
            return (await (await (await connection.channel()).get_queue("q")).get(no_ack=True)).body

    assert asyncio.run(get_by_password()) == body

    settings["tls_cert"].write_text("not a certificate")
    member.await_output("keeping the old TLS certificates")
    assert "Renewed" not in greet(first, authority.client())[1]
    authority.issue("member", organization_name="Renewed")
    eventually(lambda: "Renewed" in greet(first, authority.client())[1])
    member.process.send_signal(signal.SIGHUP)
    eventually(lambda: "reloaded" in member.output.partition("on SIGHUP")[2])
    channel.queue_delete("q")
    channel.connection.close()
    member.process.terminate()
    assert json.loads(member.await_exit(0)[-1])["message"] == "stopped"
    assert all(json.loads(line)["level"] for line in member.output.splitlines())


def test_a_cluster_runs_on_tls_alone(qcluster, free_ports, authority):
    first = free_ports(12)
    settings = files(authority) | {"tls_only": True, "tls_require_client_cert": True}
    up = qcluster("up", members=2, port=first + 2, http_port=first + 6, log_format="json", **settings)
    up.await_output("Ctrl-C").await_output(f"m2  amqps://{HOST}:{first + 1}  https://{HOST}:{first + 5}")
    assert not any(is_listening(first + plain) for plain in (2, 3, 6, 7))
    assert {json.loads(line)["member"] for line in up.output.splitlines() if line.startswith("{")} == {"m1", "m2"}
    pair = authority.issue("client")
    login = {"ca_file": authority.file, "cert_file": pair[0], "key_file": pair[1]}
    m1, m3 = ({"url": f"https://{HOST}:{first + offset}"} | login for offset in (4, 10))
    invoke("members", url=m1["url"], ca_file=authority.file).failed(3)
    with pytest.raises(ssl.SSLError, match="CERTIFICATE_REQUIRED"):
        greet(first, authority.client())
    with requests.Session() as http:
        http.trust_env = False
        reply = http.get(m1["url"] + "/api/cluster", verify=authority.file, cert=tuple(map(str, pair)))
    assert reply.json()["leader"] == "m1"

    third = qcluster("serve", name="m3", **ports(first + 8), **settings).await_output("ready:")
    settings["tls_key"].write_text("broken before m3 has dialled anyone")
    third.await_output("keeping the old TLS certificates")
    invoke("join", f"{HOST}:{first + 8}", **m1).ok()
    assert [row[0] for row in invoke("members", **m3).rows()[1:]] == ["m1", "m2", "m3"]
    with connect(first + 8, authority.client(pair)) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        channel.queue_declare("q", durable=True, arguments={"x-queue-type": "quorum"})
        channel.basic_publish("", "q", bytes(1 << 20))
    invoke("leave", **m3).ok()
    third.process.kill()
    with connect(first + 1, authority.client(pair)) as connection:
        assert next(connection.channel().consume("q"))[2] == bytes(1 << 20)
    assert "no member 'z'" in invoke("forget", "z", **m1).failed(5)


def test_a_link_needs_a_trusted_certificate_at_both_ends(qcluster, free_ports, authority, tmp_path):
    first = free_ports(16)
    qcluster("serve", name="a", tls_links=True, **ports(first), **files(authority)).await_output("ready:")
    foreign = files(Authority(tmp_path / "other")) | {"tls_links": True}
    attempts = [
        (first, foreign, "certificate is not accepted"),
        (first, foreign | {"tls_ca": authority.file}, "does not trust"),
        (first + 1, {}, "links need TLS"),
    ]
    joiners = [
        qcluster("serve", join=f"{HOST}:{port}", **ports(first + 4 * number), **settings)
        for number, (port, settings, _) in enumerate(attempts, 1)
    ]
    for joiner, (_, _, cause) in zip(joiners, attempts, strict=True):
        assert cause in joiner.await_exit(1)[-1]


def test_a_failure_to_start_is_json_too(qcluster, free_ports):
    (line,) = qcluster("serve", log_format="json", tls_cert="absent.pem", **ports(free_ports(4))).await_exit(1)
    assert "absent.pem: no such file" in json.loads(line)["message"]


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ("--tls-only true", "needs --tls-cert"),
        ("--tls-cert c --tls-links true", "needs --tls-ca"),
        ("--tls-cert c --tls-only true", "needs --tls-ca"),
        ("--tls-cert c --tls-port 5672", "both 5672"),
        ("--tls-cert c --tls-port 5671", "overlap"),
        ("--tls-cert c --port 2", "set it"),
    ],
)
def test_settings_that_contradict_each_other_are_named(flags, advice):
    assert advice in invoke("up", *flags.split()).failed(2)
