import os
import re
import signal
import socket

import pytest
import requests

from qcluster.cli.child import serve_command
from qcluster.cli.main import serve
from qcluster.cli.settings import SettingError, Settings
from qcluster.cli.sources import load_settings
from qcluster.cli.up import plan_members
from qcluster.config import Address
from tests.cli.harness import is_listening
from tests.support.ports import HOST
from tests.support.waiting import PATIENCE_S, eventually


@pytest.fixture
def port(free_ports):
    """Three AMQP ports from here, and then three HTTP ports."""
    return free_ports(6)


@pytest.fixture
def up(qcluster, port):
    command = qcluster("up", "--port", port, "--http-port", port + 3, "--data-dir", "data")
    # The last row of the table. A URL alone would not do: each member logs its own before the table is printed.
    command.await_output(f"  m3  amqp://{HOST}:{port + 2}")
    command.pids = [int(pid) for pid in re.findall(r"http://\S+ +mqtt://\S+ +pid (\d+)", command.output)]
    assert len(command.pids) == 3, command.output
    return command


def listed(http_port):
    with requests.Session() as http:
        http.trust_env = False
        reply = http.get(f"http://{HOST}:{http_port}/api/cluster", timeout=PATIENCE_S)
    return [member["name"] for member in reply.json()["members"]]


def assert_gone(pids):
    for pid in pids:
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)


def test_members_form_one_list_in_order_with_their_urls_and_logs_shown(up, port, tmp_path):
    for index, name in enumerate(["m1", "m2", "m3"]):
        eventually(lambda index=index: listed(port + 3 + index), ["m1", "m2", "m3"])
        assert f"{name}  amqp://{HOST}:{port + index}" in up.output
        assert re.search(rf"^{name} \| .* INFO +starting {name}", up.output, re.MULTILINE)
        assert (tmp_path / "data" / name).is_dir()


def test_the_rest_carry_on_when_the_leader_is_killed_and_stop_on_ctrl_c(up, port):
    os.kill(up.pids[0], signal.SIGKILL)
    up.await_output("m1 ended: signal 9")
    eventually(lambda: listed(port + 5), ["m2", "m3"])
    os.killpg(up.process.pid, signal.SIGINT)
    assert up.await_exit(0)[-1] == "qcluster: stopped"
    assert_gone(up.pids)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP], ids=lambda number: number.name)
def test_a_signal_stops_the_leader_last(up, number):
    up.process.send_signal(number)
    stopped = [line[:2] for line in up.await_exit(0) if re.search(r"INFO +stopped$", line)]
    assert stopped == ["m3", "m2", "m1"]


def test_a_second_signal_kills_a_member_that_does_not_stop(up):
    os.kill(up.pids[0], signal.SIGSTOP)
    up.process.terminate()
    up.await_output("stopping on SIGTERM")
    up.process.terminate()
    up.await_exit(0)
    assert_gone(up.pids)


def test_members_do_not_outlive_a_killed_up(up, port):
    up.process.kill()
    eventually(lambda: not any(is_listening(port + index) for index in range(6)))


def test_it_ends_when_no_member_is_left(up):
    for pid in up.pids:
        os.kill(pid, signal.SIGKILL)
    assert up.await_exit(1)[-1] == "qcluster: every member has ended"


def test_a_member_that_cannot_start_stops_them_all(qcluster, port):
    with socket.create_server((HOST, port + 1)):
        lines = qcluster("up", "--port", port, "--http-port", port + 3).await_exit(1)
    assert lines[-1].startswith(f"qcluster: m2 could not start: cannot listen for AMQP on {HOST}:{port + 1}")
    assert not is_listening(port)


def test_each_member_gets_its_own_addresses_and_the_shared_settings():
    flags = {"host": "::", "advertise": "[::1]:7000", "propagation": "2", "detection_s": "0.5", "data_dir": "-a b"}
    member = plan_members(load_settings(flags, {}))[2]
    assert (member.name, member.port, member.http_port, str(member.advertise)) == ("m3", 5674, 15674, "[::1]:7002")
    assert member.join == (Address(HOST, 5672), Address(HOST, 5673))
    command = serve_command(member)
    assert load_settings(serve.make_context("serve", command[command.index("serve") + 1 :]).params, {}) == member


@pytest.mark.parametrize(("http_port", "message"), [(5674, "overlap"), (65534, "would pass 65535")])
def test_ports_that_cannot_count_up_are_refused(http_port, message):
    with pytest.raises(SettingError, match=message):
        plan_members(Settings(http_port=http_port))
