"""Starts and stops a local cluster of qcluster or of RabbitMQ, through one interface."""

import http.client
import json
import os
import secrets
import shutil
import signal
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path

import pika

HERE = Path(__file__).resolve().parent
READY_TIMEOUT_S = 30
# As rabbitmq-peer has it.
MQTT_ABOVE_AMQP = 15000


class BenchmarkError(Exception):
    pass


class Cluster:
    """Member i has AMQP on port+i, and HTTP 10000 above that."""

    def __init__(self, size: int, port: int) -> None:
        self.ports = [port + index for index in range(size)]

    def __enter__(self) -> "Cluster":
        try:
            for port in self.ports:
                self.start(port, join=None if port == self.ports[0] else self.ports[0])
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def resident_megabytes(self, port: int) -> float:
        kilobytes = subprocess.check_output(["ps", "-o", "rss=", "-p", str(self.pid(port))])
        return int(kilobytes) / 1024

    def peak_megabytes(self, port: int) -> float:
        status = Path(f"/proc/{self.pid(port)}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) / 1024

    def processor_seconds(self, port: int) -> float:
        user, system = Path(f"/proc/{self.pid(port)}/stat").read_text().rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def connect(self, member: int) -> pika.BlockingConnection:
        return pika.BlockingConnection(pika.ConnectionParameters("127.0.0.1", self.ports[member], heartbeat=0))

    def kill(self, port: int) -> None:
        os.kill(self.pid(port), signal.SIGKILL)

    def start(self, port: int, join: int | None) -> None:
        """Return once the member serves clients."""
        raise NotImplementedError

    def pid(self, port: int) -> int:
        raise NotImplementedError

    def stop(self) -> None:
        raise NotImplementedError


class QCluster(Cluster):
    def __init__(self, program: str, size: int, port: int) -> None:
        super().__init__(size, port)
        self._program = program
        self._home = Path(tempfile.mkdtemp(prefix="qcluster-benchmark-"))
        self._environment = os.environ | {"QCLUSTER_SECRET": secrets.token_hex(16), "QCLUSTER_LOG_LEVEL": "info"}
        self._processes: dict[int, subprocess.Popen[bytes]] = {}

    def start(self, port: int, join: int | None) -> None:
        command = [self._program, "serve", f"--name=m{port}", f"--data-dir={self._home / str(port)}"]
        command += [f"--port={port}", f"--http-port={port + 10000}", f"--mqtt-port={port + MQTT_ABOVE_AMQP}"]
        command += [] if join is None else [f"--join=127.0.0.1:{join}"]
        log = self._home / f"{port}.log"
        with log.open("w") as out:
            process = self._processes[port] = subprocess.Popen(command, env=self._environment, stdout=out, stderr=out)
        deadline = time.monotonic() + READY_TIMEOUT_S
        # The log shows that it is this process that answers, and not an earlier one on the same port.
        while not (_is_ready(port + 10000) and f"starting m{port}" in log.read_text()):
            if process.poll() is not None or time.monotonic() > deadline:
                raise BenchmarkError(f"qcluster did not start:\n{log.read_text()}")
            time.sleep(0.01)
        if "running uncompiled" in log.read_text() and join is None:
            print("warning: this qcluster is not compiled")

    def pid(self, port: int) -> int:
        return self._processes[port].pid

    def kill(self, port: int) -> None:
        super().kill(port)
        self._processes[port].wait()

    def status(self, port: int) -> dict:
        with urllib.request.urlopen(f"http://127.0.0.1:{port + 10000}/api/cluster", timeout=5) as reply:
            return json.load(reply)

    def member_list(self, port: int) -> list[str]:
        return [member["name"] for member in self.status(port)["members"]]

    def data_megabytes(self, port: int) -> float:
        # du fails if a file goes while it looks, and still prints a total.
        usage = subprocess.run(["du", "-sk", self._home / str(port)], capture_output=True, check=False)
        return int(usage.stdout.split()[0]) / 1024

    def stop(self) -> None:
        for process in self._processes.values():
            process.kill()
            process.wait()
        shutil.rmtree(self._home)


class RabbitMQ(Cluster):
    def __init__(self, size: int, port: int) -> None:
        super().__init__(size, port)
        # An interrupted run leaves its data behind.
        self.stop()

    def start(self, port: int, join: int | None) -> None:
        _peer("start", port, *([] if join is None else [join]))

    def pid(self, port: int) -> int:
        return int(_peer("pid", port))

    def stop(self) -> None:
        for port in self.ports:
            _peer("stop", port)


# From a broker's name to a function that makes a cluster of a given size.
Brokers = dict[str, Callable[[int], Cluster]]


def _peer(verb: str, *ports: int) -> str:
    run = subprocess.run([HERE / "rabbitmq-peer", verb, *map(str, ports)], stdout=subprocess.PIPE, check=False)
    if run.returncode:
        raise BenchmarkError(f"could not {verb} RabbitMQ; `--only qcluster` runs without it")
    return run.stdout.decode()


def _is_ready(http_port: int) -> bool:
    connection = http.client.HTTPConnection("127.0.0.1", http_port, timeout=5)
    try:
        connection.request("GET", "/api/health/checks/ready-to-serve-clients")
        return connection.getresponse().status == 200
    except (OSError, http.client.HTTPException):
        return False
    finally:
        connection.close()
