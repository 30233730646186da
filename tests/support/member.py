"""One `qcluster serve` process, linked to the others directly and not through the kit's proxy."""

from pathlib import Path

import requests

from qcluster.testing.member import Process, child_environment
from tests.support.ports import HOST
from tests.support.waiting import PATIENCE_S, eventually

__all__ = ["Member", "child_environment"]


class Member(Process):
    def __init__(self, name: str, home: Path, settings: dict[str, object]) -> None:
        super().__init__(name, home, settings, PATIENCE_S)
        self._log_start = 0

    def start(self, join: "Member | None" = None) -> None:
        """Start the process and wait until it serves clients."""
        self.launch([f"{HOST}:{join.port}"] if join else [])
        self.wait_ready()
        eventually(self.is_ready)

    def restart(self, join: "Member | None" = None) -> None:
        self.kill()
        self.start(join)

    def get(self, path: str) -> requests.Response:
        with requests.Session() as http:
            http.trust_env = False
            return http.get(self.http_url + path, auth=("guest", "guest"), timeout=PATIENCE_S)

    def status(self) -> dict:
        reply = self.get("/api/cluster")
        reply.raise_for_status()
        return reply.json()

    def members(self) -> list[str]:
        """The list as this member sees it, leader first."""
        return [entry["name"] for entry in self.status()["members"]]

    def log(self) -> str:
        return self.log_path.read_bytes()[self._log_start :].decode(errors="replace")

    def forget_log(self) -> None:
        self._log_start = self.log_path.stat().st_size

    def faults(self) -> list[str]:
        return self.problems()
