"""MQTT beside Mosquitto and RabbitMQ: message rates from mqttload.c, and the memory of idle connections."""

import contextlib
import json
import os
import resource
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from bench.brokers import MQTT_ABOVE_AMQP, READY_TIMEOUT_S, BenchmarkError, Brokers, Cluster
from bench.loads import load_generator
from bench.report import describe_rounds, report

# name: options of mqttload.c
LOADS = {
    "mqtt-qos0": "qos=0",
    "mqtt-qos1": "qos=1",
    "mqtt-qos0-single": "qos=0 per_write=1 pairs=4 window=200",
    "mqtt-qos1-single": "qos=1 per_write=1 pairs=4 window=200",
}
IDLE = "mqtt-idle"
SCENARIOS = [*LOADS, IDLE]
IDLE_CONNECTIONS = 10_000
# Its defaults would let only 20 messages be in flight, and drop those beyond 1,000.
MOSQUITTO_SETTINGS = (
    "allow_anonymous true\nset_tcp_nodelay true\nmax_inflight_messages 1024\nmax_queued_messages 100000\n"
)


class Mosquitto(Cluster):
    def start(self, port: int, join: int | None) -> None:
        program = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
        if program is None:
            raise BenchmarkError("mosquitto is not installed; `--only qcluster` runs without it")
        with tempfile.NamedTemporaryFile("w") as settings:
            print(f"listener {port + MQTT_ABOVE_AMQP} 127.0.0.1\nlog_dest none\n{MOSQUITTO_SETTINGS}", file=settings)
            settings.flush()
            self._process = subprocess.Popen([program, "-c", settings.name])
            deadline = time.monotonic() + READY_TIMEOUT_S
            while time.monotonic() < deadline and self._process.poll() is None:
                with contextlib.suppress(ConnectionError), _connect(port, "probe", subscribes=False):
                    return
                time.sleep(0.01)
        raise BenchmarkError("Mosquitto did not start")

    def pid(self, port: int) -> int:
        return self._process.pid

    def stop(self) -> None:
        if hasattr(self, "_process"):
            self._process.kill()
            self._process.wait()


def measure_mqtt(brokers: Brokers, names: list[str], rounds: int, seconds: int) -> None:
    # Before the brokers start, which inherit it.
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard_limit, 2 * IDLE_CONNECTIONS), hard_limit))
    if loads := [name for name in names if name in LOADS]:
        with contextlib.ExitStack() as stack:
            clusters = [stack.enter_context(make(1)) for make in brokers.values()]
            for name in loads:
                runs = [[_run(one, f"seconds={seconds} {LOADS[name]}") for one in clusters] for _ in range(rounds)]
                _compare(name, list(brokers), [[rate for rate, _ in each] for each in runs], "/s")
                _compare("  per CPU second", list(brokers), [[rate for _, rate in each] for each in runs], "  ")
    if IDLE in names:
        for label, subscribes in ((IDLE, False), ("  subscribed", True)):
            sizes = [_idle_bytes(make(1), subscribes) for make in brokers.values()]
            report(label, [f"{name} {size:>9,.0f} B" for name, size in zip(brokers, sizes, strict=True)])


def _compare(scenario: str, names: list[str], rounds: list[list[float]], unit: str) -> None:
    """A line for the first broker beside each of the others."""
    for other in range(1, len(names)) or [0]:
        pair = sorted({0, other})
        report(scenario, describe_rounds([names[at] for at in pair], [[r[at] for at in pair] for r in rounds], unit))


def _run(cluster: Cluster, options: str) -> tuple[float, float]:
    """Messages a second, and messages for each second of the broker's processor time."""
    port = cluster.ports[0]
    command = [load_generator("mqttload"), f"port={port + MQTT_ABOVE_AMQP}", *options.split()]
    cpu_before_s = _cpu_s(cluster.pid(port))
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    if run.returncode:
        raise BenchmarkError(f"'{options}' failed on {type(cluster).__name__}: {run.stderr.strip()}")
    result = json.loads(run.stdout)
    return result["per_second"], result["messages"] / (_cpu_s(cluster.pid(port)) - cpu_before_s)


def _cpu_s(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def _idle_bytes(cluster: Cluster, subscribes: bool) -> float:
    with cluster, contextlib.ExitStack() as connections:
        port = cluster.ports[0]
        connections.enter_context(_connect(port, "first", subscribes))
        before = cluster.resident_megabytes(port)
        for number in range(IDLE_CONNECTIONS):
            connections.enter_context(_connect(port, f"idle-{number}", subscribes))
        return (cluster.resident_megabytes(port) - before) * (1 << 20) / IDLE_CONNECTIONS


def _connect(port: int, client_id: str, subscribes: bool) -> socket.socket:
    """With a keep-alive of 10 minutes, and perhaps one subscription at QoS 1."""
    name = bytes([0, len(client_id)]) + client_id.encode()
    exchanges = [(0x10, b"\0\4MQTT\4\2\x02\x58" + name, b"\x20\2\0\0"), (0x82, b"\0\1" + name + b"\1", b"\x90\3\0\1\1")]
    connection = socket.create_connection(("127.0.0.1", port + MQTT_ABOVE_AMQP), READY_TIMEOUT_S)
    with connection.makefile("rb") as replies:
        for first, content, expected in exchanges[: 1 + subscribes]:
            connection.sendall(bytes([first, len(content)]) + content)
            if replies.read(len(expected)) != expected:
                raise BenchmarkError(f"the broker refused the idle client {client_id}")
    return connection
