"""One `qcluster serve` process: what tests may ask about it, and what the kit does to it."""

from __future__ import annotations

import json
import os
import signal
import site
import socket
import subprocess
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Final

import qcluster
from qcluster.testing.errors import ClusterError
from qcluster.testing.ports import HOST, Port

HTTP_TIMEOUT_S: Final = 5.0
LOG_LINES_IN_ERRORS: Final = 20


def child_environment(**settings: object) -> dict[str, str]:
    """An environment in which `python -m qcluster` runs this very package, with these settings only."""
    environment = {key: value for key, value in os.environ.items() if not key.startswith("QCLUSTER_")}
    environment |= {f"QCLUSTER_{key.upper()}": str(value) for key, value in settings.items() if value is not None}
    root = Path(qcluster.__file__).resolve().parent.parent
    # In PYTHONPATH, site-packages would come before the standard library.
    if root not in (Path(place).resolve() for place in site.getsitepackages()):
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(root), os.environ.get("PYTHONPATH")]))
    return environment | {"PYTHONUNBUFFERED": "1"}


class Member:
    """Keeps its name, ports, data directory and log from one start to the next."""

    def __init__(self, name: str, directory: Path) -> None:
        self.name = name
        self.data_dir = directory / name
        self.log_path = directory / f"{name}.log"
        self.log_path.touch()
        self._ports = Port(), Port(), Port()
        self.port, self.http_port, self.mqtt_port = (port.number for port in self._ports)
        self.amqp_url = f"amqp://guest:guest@{HOST}:{self.port}/%2F"
        self.http_url = f"http://{HOST}:{self.http_port}"
        self._process: subprocess.Popen[bytes] | None = None
        self._should_run = False
        self._is_frozen = False

    def __repr__(self) -> str:
        return f"<member {self.name} on {self.port}>"

    @property
    def running(self) -> bool:
        """Whether its process exists, frozen or not."""
        return self._process is not None and self._process.poll() is None

    @property
    def frozen(self) -> bool:
        return self._is_frozen and self.running

    @property
    def pid(self) -> int:
        return self._live_process().pid

    def log(self) -> str:
        """All that it has logged, over every start."""
        return self.log_path.read_text(errors="replace")

    def status(self) -> dict[str, Any]:
        """Its reply to `GET /api/cluster`."""
        status: dict[str, Any] = json.loads(self._get("/api/cluster")[1])
        return status

    def is_ready(self) -> bool:
        """Whether it is synchronised with its list, and so accepts clients."""
        return self._get("/api/health/checks/ready-to-serve-clients")[0] == 200

    def problems(self) -> list[str]:
        """What went wrong in the process, whether or not a client noticed."""
        found = []
        if self._should_run and self._process is not None and not self.running:
            found.append(f"member {self.name} exited unasked with status {self._process.returncode}")
        if "Traceback (most recent call last)" in self.log():
            found.append(f"member {self.name} logged a traceback")
        return found

    def _live_process(self) -> subprocess.Popen[bytes]:
        if self._process is None or not self.running:
            raise ClusterError(f"member {self.name} is not running; start it first")
        return self._process

    def _awake_process(self) -> subprocess.Popen[bytes]:
        if self.frozen:
            raise ClusterError(f"member {self.name} is frozen; thaw it first")
        return self._live_process()

    def _get(self, path: str) -> tuple[int, bytes]:
        # Here, because it is slow to import and pytest loads this package in every run.
        import http.client

        self._awake_process()
        connection = http.client.HTTPConnection(HOST, self.http_port, timeout=HTTP_TIMEOUT_S)
        try:
            connection.request("GET", path)
            reply = connection.getresponse()
            return reply.status, reply.read()
        except (OSError, http.client.HTTPException) as error:
            raise ClusterError(f"member {self.name} did not answer GET {path}: {error}") from None
        finally:
            connection.close()


class Process(Member):
    """`settings` reach it as QCLUSTER_ variables. `group` is the process group to put it in; 0 is one of its own."""

    def __init__(
        self, name: str, directory: Path, settings: Mapping[str, object], timeout_s: float, group: int = 0
    ) -> None:
        super().__init__(name, directory)
        self._settings = settings
        self._timeout_s = timeout_s
        self._group = group
        self._supervisor: socket.socket | None = None

    def launch(self, join: Iterable[str] = ()) -> None:
        if self.running:
            raise ClusterError(f"member {self.name} is already running; kill or stop it first, or restart it")
        self.kill()
        # -P, since a checkout in the working directory would hide the package that is under test.
        command = [sys.executable, "-P", "-m", "qcluster", "serve", f"--name={self.name}"]
        command += [f"--data-dir={self.data_dir}", f"--port={self.port}", f"--http-port={self.http_port}"]
        command += [f"--mqtt-port={self.mqtt_port}"]
        command += [f"--join={address}" for address in join]
        # The member writes to this when it is ready, and stops when our end closes.
        self._supervisor, theirs = socket.socketpair()
        with theirs, self.log_path.open("ab") as log:
            self._process = subprocess.Popen(
                [*command, f"--supervisor-fd={theirs.fileno()}"],
                env=child_environment(**self._settings),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno()],
                process_group=self._group,
            )
        self._should_run = True

    def wait_ready(self) -> None:
        """Call once, after `launch`."""
        assert self._supervisor is not None and self._process is not None
        self._supervisor.settimeout(self._timeout_s)
        try:
            if self._supervisor.recv(1):
                return
        except TimeoutError:
            raise self._error(f"is not ready after {self._timeout_s:g} s") from None
        self._should_run = False
        raise self._error(f"exited with status {self._process.wait()} while starting")

    def kill(self) -> None:
        """Does nothing to a member that is not running."""
        if self._process is not None and self.running:
            self._should_run = False
            self._process.kill()
            self._process.wait()
        self._is_frozen = False
        if self._supervisor is not None:
            self._supervisor.close()

    def terminate(self) -> int:
        """Ask for an orderly exit and return the exit status."""
        process = self._live_process()
        self._should_run = False
        process.terminate()
        try:
            return process.wait(self._timeout_s)
        except subprocess.TimeoutExpired:
            raise self._error(f"is still running {self._timeout_s:g} s after SIGTERM") from None

    def freeze(self) -> None:
        process = self._awake_process()
        process.send_signal(signal.SIGSTOP)
        # The signal is asynchronous; without this the member could still answer one more request.
        _, status = os.waitpid(process.pid, os.WUNTRACED)
        if not os.WIFSTOPPED(status):
            process.returncode = os.waitstatus_to_exitcode(status)
            raise self._error(f"exited with status {process.returncode} before it could be frozen")
        self._is_frozen = True

    def thaw(self) -> None:
        process = self._live_process()
        if not self._is_frozen:
            raise ClusterError(f"member {self.name} is not frozen")
        process.send_signal(signal.SIGCONT)
        self._is_frozen = False

    def close(self) -> None:
        self.kill()
        for port in self._ports:
            port.release()

    def _error(self, what: str) -> ClusterError:
        tail = "\n".join(self.log().splitlines()[-LOG_LINES_IN_ERRORS:])
        return ClusterError(f"member {self.name} {what}. Its log ends:\n{tail}")
