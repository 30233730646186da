"""Has members leave, be forgotten and join, as an operator would. Under a fault, any of that may wait or be refused."""

from concurrent.futures import Future, ThreadPoolExecutor

from fault.history import History
from qcluster.cli.api import Api
from qcluster.runtime.errors import FatalError
from qcluster.testing import ClusterError, LocalCluster

ANSWER_LIMIT_S = 60


class Roster:
    def __init__(self, cluster: LocalCluster, history: History) -> None:
        self._cluster = cluster
        self._history = history
        self._addresses = {entry["name"]: entry["address"] for entry in cluster[0].status()["members"]}
        self._threads = ThreadPoolExecutor()
        self._open: list[tuple[str, str, Future[str]]] = []
        self._leavers: list[str] = []

    def leave(self, name: str) -> None:
        self._leavers.append(name)
        self._ask("leave", name, name, "leave", {})

    def join(self, name: str) -> None:
        other = next(address for each, address in self._addresses.items() if each != name)
        self._ask("join", name, name, "join", {"hosts": [other]})

    def forget(self, name: str) -> None:
        """It must be cut off from all the others."""
        leader = self._cluster.wait_for_list(*self._addresses.keys() - {name})[0]
        self._ask("forget", name, leader.name, "force_leave", {"node_name": name})

    def restore(self) -> None:
        """Once the faults are lifted: wait for every answer, and bring back those that left."""
        self._collect()
        while self._leavers:
            self.join(self._leavers.pop())
            self._collect()

    def _ask(self, change: str, name: str, asked: str, action: str, body: object) -> None:
        def call() -> str:
            try:
                Api(self._cluster[asked].http_url).call("POST", f"/v1/federation/{action}", body)
            except FatalError as error:
                return str(error)
            return ""

        self._open.append((change, name, self._threads.submit(call)))

    def _collect(self) -> None:
        while self._open:
            change, name, answer = self._open.pop(0)
            try:
                self._history.record("answer", fault=change, members=[name], refusal=answer.result(ANSWER_LIMIT_S))
            except TimeoutError:
                raise ClusterError(f"the {change} of {name} has no answer after {ANSWER_LIMIT_S} s") from None
