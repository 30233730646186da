"""One `qcluster serve` process."""

import importlib.util
import os
import signal
import subprocess
import sys
from pathlib import Path

import requests

from tests.support.ports import HOST, Port
from tests.support.waiting import PATIENCE_S, eventually


def child_environment(**settings: object) -> dict[str, str]:
    """An environment in which `python -m qcluster` runs the package under test, with these settings only."""
    package = importlib.util.find_spec("qcluster")
    assert package and package.origin, "qcluster cannot be imported"
    search_path = [str(Path(package.origin).resolve().parent.parent), os.environ.get("PYTHONPATH")]
    return (
        {key: value for key, value in os.environ.items() if not key.startswith("QCLUSTER_")}
        | {f"QCLUSTER_{key.upper()}": str(value) for key, value in settings.items()}
        | {"PYTHONPATH": os.pathsep.join(filter(None, search_path)), "PYTHONUNBUFFERED": "1"}
    )


class Member:
    """Keeps its name, ports, data directory and log from one start to the next."""

    def __init__(self, name: str, home: Path, settings: dict[str, object]) -> None:
        self.name = name
        self._home = home
        self._settings = settings
        self._ports = Port(), Port()
        self.port, self.http_port = (port.number for port in self._ports)
        self._log = home / f"{name}.log"
        self._log.touch()
        self._log_start = 0
        self._process: subprocess.Popen[bytes] | None = None
        self._should_run = False

    def __repr__(self) -> str:
        return f"<member {self.name} on {self.port}>"

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def start(self, join: "Member | None" = None) -> None:
        """Start the process and wait until it serves clients."""
        assert not self.running, f"{self} is already running"
        command = [sys.executable, "-m", "qcluster", "serve", "--name", self.name]
        command += ["--data-dir", str(self._home / self.name)]
        command += ["--port", str(self.port), "--http-port", str(self.http_port)]
        command += ["--join", f"{HOST}:{join.port}"] if join else []
        with self._log.open("ab") as log:
            # `-m` searches the working directory first, and a checkout there would hide an installed copy.
            self._process = subprocess.Popen(
                command,
                cwd=self._home,
                env=child_environment(**self._settings),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self._should_run = True
        eventually(self._ready)

    def restart(self, join: "Member | None" = None) -> None:
        self.kill()
        self.start(join)

    def kill(self) -> None:
        if self.running:
            self._end(signal.SIGKILL)

    def terminate(self) -> int:
        """Ask for an orderly exit and return the exit status."""
        return self._end(signal.SIGTERM)

    def freeze(self) -> None:
        self._process.send_signal(signal.SIGSTOP)
        # The signal is asynchronous; without this the member could still answer one more request.
        os.waitpid(self._process.pid, os.WUNTRACED)

    def thaw(self) -> None:
        self._process.send_signal(signal.SIGCONT)

    def get(self, path: str) -> requests.Response:
        with requests.Session() as http:
            http.trust_env = False
            return http.get(f"http://{HOST}:{self.http_port}{path}", auth=("guest", "guest"), timeout=PATIENCE_S)

    def status(self) -> dict:
        reply = self.get("/api/cluster")
        reply.raise_for_status()
        return reply.json()

    def members(self) -> list[str]:
        """The list as this member sees it, leader first."""
        return [entry["name"] for entry in self.status()["members"]]

    def log(self) -> str:
        return self._log.read_bytes()[self._log_start :].decode(errors="replace")

    def forget_log(self) -> None:
        self._log_start = self._log.stat().st_size

    def faults(self) -> list[str]:
        """What went wrong in the process, whether or not a client noticed."""
        found = []
        if self._should_run and not self.running:
            found.append(f"member {self.name} exited unasked with status {self._process.returncode}")
        if "Traceback (most recent call last)" in self.log():
            found.append(f"member {self.name} logged a traceback")
        return found

    def close(self) -> None:
        self.kill()
        for port in self._ports:
            port.release()

    def _end(self, number: int) -> int:
        self._should_run = False
        self._process.send_signal(number)
        return self._process.wait(PATIENCE_S)

    def _ready(self) -> bool:
        assert self.running, f"member {self.name} exited while starting:\n{self.log()}"
        try:
            return self.get("/api/health/checks/ready-to-serve-clients").ok
        except requests.ConnectionError:
            return False
