import signal
import socket

import pika
import pytest

from tests.support.ports import HOST
from tests.support.waiting import PATIENCE_S

READY = "ready: amqp://"


@pytest.fixture
def serve(qcluster, free_ports):
    def start(*arguments, **variables):
        port = free_ports(2)
        command = qcluster("serve", "--port", port, "--http-port", port + 1, *arguments, **variables)
        command.port, command.address = port, f"{HOST}:{port}"
        return command

    return start


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=lambda number: number.name)
def test_a_signal_closes_clients_with_a_reason_and_exits_with_0(serve, number):
    member = serve().await_output(READY)
    client = pika.BlockingConnection(pika.ConnectionParameters(HOST, member.port))
    member.process.send_signal(number)
    with pytest.raises(pika.exceptions.ConnectionClosedByBroker, match="320"):
        client.sleep(PATIENCE_S)
    assert member.await_exit(0)[-1].endswith("stopped")


def test_members_on_one_machine_join_with_no_secret_name_or_directory_given(serve, tmp_path):
    first = serve().await_output(READY)
    second = serve("--join", first.address).await_output(READY)
    assert {path.name for path in (tmp_path / "qcluster-data").iterdir()} == {str(first.port), str(second.port)}


def test_a_secret_in_a_file_matches_the_same_in_a_variable(serve, tmp_path):
    (tmp_path / "secret").write_text("open sesame\n")
    first = serve(secret="open sesame").await_output(READY)
    serve("--join", first.address, "--secret-file", "secret").await_output(READY)


def test_the_mqtt_port_follows_from_the_amqp_port_and_only_a_chosen_one_must_be_free(serve, qcluster, free_ports):
    first = serve().await_output(READY)
    assert f"mqtt://{HOST}:{first.port - 3789}" in first.output
    port = free_ports(2)
    with socket.create_server((HOST, port - 3789)):
        second = qcluster("serve", "--port", port, "--http-port", port + 1).await_output(READY)
        assert "starting without this port: cannot listen for MQTT" in second.output
        assert "mqtt://" not in second.output
        assert "choose another --mqtt-port" in serve(mqtt_port=port - 3789).await_exit(1)[-1]


@pytest.mark.parametrize("flag", ["--port", "--http-port"])
def test_a_port_in_use_is_one_line(serve, free_ports, flag):
    port = free_ports()
    with socket.create_server((HOST, port)):
        (line,) = serve(flag, port).await_exit(1)
    assert f"{HOST}:{port}: address already in use" in line and line.endswith(flag)


def test_a_locked_data_directory_is_one_line(serve):
    serve("--data-dir", "shared").await_output(READY)
    (line,) = serve("--data-dir", "shared").await_exit(1)
    assert "shared is in use by another member" in line


def test_a_wrong_secret_ends_the_newcomer_with_a_clear_line(serve):
    first = serve(secret="one").await_output(READY)
    line = serve("--join", first.address, secret="another").await_exit(1)[-1]
    assert line.startswith("qcluster: ") and "secret" in line
    assert first.process.poll() is None


def test_an_unreachable_join_ends_with_a_clear_line(serve, free_ports):
    nowhere = f"{HOST}:{free_ports()}"
    line = serve("--join", nowhere, "--join-timeout-s", 0.3).await_exit(1)[-1]
    assert line.startswith("qcluster: ") and nowhere in line


def test_a_name_that_is_taken_ends_with_a_clear_line(serve):
    first = serve("--name", "twin").await_output(READY)
    line = serve("--name", "twin", "--join", first.address).await_exit(1)[-1]
    assert line.startswith("qcluster: ") and "twin" in line


def test_a_member_that_is_still_joining_stops_on_a_signal(serve, free_ports):
    with socket.create_server((HOST, port := free_ports())) as silent:
        member = serve("--join", f"{HOST}:{port}")
        silent.settimeout(PATIENCE_S)
        with silent.accept()[0]:
            member.process.terminate()
            member.await_exit(0)
