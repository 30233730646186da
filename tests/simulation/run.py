"""One random run: form a cluster, put it under load and faults, heal it, and demand that it has kept its word."""

import traceback
from collections import Counter
from collections.abc import Callable
from random import Random

import attrs

from qcluster.wire.methods import BasicConsume, QueueDeclare
from tests.simulation import convergence
from tests.simulation.client import Client
from tests.simulation.clock import Violation
from tests.simulation.cluster import Cluster
from tests.simulation.contest import USED, contest_problems, stage_contest
from tests.simulation.faults import Faults
from tests.simulation.network import Conditions
from tests.simulation.steps import has_queue
from tests.simulation.workload import LASTING_QUEUES, Workload, lasting_topology

SIZES = (2, 2, 3, 3, 3, 3, 3, 4, 4, 4, 5, 5, 6, 7)
DETECTION_S = 2.0
MERGE_DEADLINE_S = 5.0
SETTLE_DEADLINE_S = 5.0
LEAVE_DEADLINE_S = 15.0
CONTEST_CHANCE = 0.12
POLL_S = 0.1
# Clients are busy for this long on either side of a fault.
RUSH_S = 0.015


@attrs.frozen
class Result:
    seed: int
    # Empty if it passed.
    failure: str
    log: str
    simulated_s: float


def run_seed(seed: int, is_tapped: bool = False, kind: "type[Run] | None" = None) -> Result:
    run = (kind or Run)(seed, is_tapped)
    failure = ""
    with run.cluster.journal.capturing():
        try:
            run.play()
        except Violation as violation:
            failure = str(violation)
        except Exception:
            failure = traceback.format_exc()
    return Result(seed, failure, run.cluster.journal.text(), run.cluster.clock.now)


class Run:
    def __init__(self, seed: int, is_tapped: bool = False) -> None:
        self._seed = seed
        self._random = random = Random(f"run {seed}")
        conditions = Conditions(
            max_latency_s=random.choice((0.0003, 0.002, 0.01)),
            spike_chance=random.choice((0, 0, 0.005)),
            split_chance=random.choice((0, 0.05, 0.3)),
            window_bytes=random.choice((128 << 10, 1 << 20)),
        )
        settings = {
            "propagation": random.choice(("all", "all", "all", "majority", 2, "none")),
            "disk_timeout_s": random.choice((0.5, 0.5, 10.0)),
            "message_memory_bytes": random.choice((8 << 10, 64 << 10, 64 << 20)),
            "segment_bytes": random.choice((2 << 10, 32 << 10, 16 << 20)),
            "entries_per_turn": (1, 4, 250)[seed % 3],
        }
        self.cluster = Cluster(seed, conditions, is_tapped, detection_s=DETECTION_S, **settings)
        self.cluster.journal.note("*", f"seed {seed}, {settings}, {conditions}")
        self._has_contest = random.random() < CONTEST_CHANCE

    def play(self) -> None:
        self._form()
        self.workload, faults = self._prepare(Random(f"workload {self._seed}"))
        self.workload.start()
        self.cluster.run(0.2)
        if self._has_contest:
            stage_contest(self.cluster, self.workload.ledger, self._random)
        for _ in range(self._random.randint(2, 10)):
            self._rush(faults.inject)
            self.cluster.run(self._random.uniform(0, self._random.choice((0, 0.05, 0.5, 1.5 * DETECTION_S, 5.0))))
        self._rush(faults.end)
        self._reunite(faults)
        self._check()
        if errors := faults.unexplained_errors():
            raise Violation(f"a member logged an error: {errors[0]}")

    def _prepare(self, random: Random) -> tuple[Workload, Faults]:
        return Workload(self.cluster, random), Faults(self.cluster, self._random)

    def _form(self) -> None:
        self.cluster.grow(1)
        for _ in range(self._random.choice(SIZES) - 1):
            self.cluster.add(self._random.choice([name for name, one in self.cluster.members.items() if one.is_ready]))
            self.cluster.run(self._random.choice((0, 0.01, 0.2)))
        self._demand(self._apart, MERGE_DEADLINE_S)

    def _rush(self, event: Callable[[], None]) -> None:
        self.workload.hurry(2 * RUSH_S)
        self.cluster.run(self._random.uniform(0, RUSH_S))
        event()

    def _reunite(self, faults: Faults) -> None:
        def apart() -> list[str]:
            # Again and again, since a member may still be on its way out.
            faults.start_all()
            return self._apart()

        def leaving() -> list[str]:
            faults.start_all()
            members = self.cluster.members.values()
            return [f"{each.name} is still leaving" for each in members if each.broker.standing.is_leaving]

        self._demand(leaving, LEAVE_DEADLINE_S)
        self._demand(apart, MERGE_DEADLINE_S)
        # A suspicion from before the healing may still put a member out.
        self.cluster.run(DETECTION_S / 2)
        self._demand(self._apart, MERGE_DEADLINE_S)

    def _apart(self) -> list[str]:
        return [] if convergence.has_one_list(self.cluster) else ["there is no one list"]

    def _check(self) -> None:
        cluster, workload = self.cluster, self.workload
        view = cluster["a"].broker.cluster.view
        workload.wind_down()
        self._demand(workload.unanswered)
        self._demand(lambda: convergence.disagreements(cluster))
        if self._has_contest:
            self._demand(lambda: contest_problems(cluster), 0)
        # Before any count or new consumer, which could shake a stuck message loose.
        self._demand(lambda: self._owed(only_consumed=True))
        self._check_consumer_counts()
        self._drain()
        self._demand(self._owed)
        for actor in workload.actors:
            actor.check_connection()
        if cluster["a"].broker.cluster.view != view:
            raise Violation("the list changed with nothing wrong")

    def _consumer_counts(self) -> Counter[str]:
        return Counter(each.queue for client in self.workload.open_clients() for each in client.consumers.values())

    def _owed(self, only_consumed: bool = False) -> list[str]:
        consumed = self._consumer_counts()
        return [
            f"{queue} has not delivered the confirmed messages {numbers}"
            for queue, numbers in self.workload.ledger.owed().items()
            if consumed[queue] or not only_consumed
        ]

    def _check_consumer_counts(self) -> None:
        client = self.cluster.connect(self._random.choice(list(self.cluster.members)))
        self.cluster.call(client, *lasting_topology())

        def miscounts() -> list[str]:
            told = {queue: self.cluster.call(client, QueueDeclare(queue, passive=True)) for queue in LASTING_QUEUES}
            real = self._consumer_counts()
            return [f"{ok}, but it has {real[queue]}" for queue, ok in told.items() if ok.consumer_count != real[queue]]

        self._demand(miscounts)

    def _drain(self) -> None:
        """Give every queue a consumer."""
        ledger, consumed = self.workload.ledger, self._consumer_counts()
        drainer = self.cluster.connect(self._random.choice(list(self.cluster.members)))

        def finish(delivery) -> None:
            ledger.delivered(delivery)
            ledger.finished(drainer.ack(delivery.tag))

        drainer.on_delivery = finish
        readers: dict[str, Client] = dict.fromkeys(LASTING_QUEUES, drainer) | ledger.owners
        if has_queue(self.cluster, drainer.member, USED):
            readers[USED] = drainer
        for queue, client in readers.items():
            if not consumed[queue] and not client.closed:
                self.cluster.call(client, BasicConsume(queue))

    def _demand(self, problems: Callable[[], list[str]], within_s: float = SETTLE_DEADLINE_S) -> None:
        deadline = self.cluster.clock.now + within_s
        while found := problems():
            if self.cluster.clock.now >= deadline:
                raise Violation(f"after {within_s:g} s: {'; '.join(found)} (lists: {self.cluster.lists()})")
            self.cluster.run(POLL_S)
