"""A random run of quorum queues and streams. Besides the other faults, one member's disk rots and is wiped."""

from collections.abc import Callable
from random import Random

from qcluster.wire.methods import BasicConsume, BasicQos
from tests.simulation import convergence
from tests.simulation.cluster import Cluster
from tests.simulation.faults import Faults
from tests.simulation.member import Member
from tests.simulation.replicated_workload import LOG, QUEUES, ReplicatedWorkload
from tests.simulation.run import Run
from tests.simulation.workload import SCRATCH_QUEUES

REPAIR_DEADLINE_S = 12.0


class MinorityFaults(Faults):
    def __init__(self, cluster: Cluster, random: Random) -> None:
        self._unlucky = random.choice(list(cluster.members.values()))
        # If more could leave, the unlucky one might end up with the only replica.
        others = [member for member in cluster.members.values() if member is not self._unlucky]
        self._leavers = [self._unlucky, *others[1:]]
        super().__init__(cluster, random)

    def unexplained_errors(self) -> list[str]:
        excuses = [f"queue '{name}' in vhost '/' has lost all" for name in SCRATCH_QUEUES]
        return [
            line
            for line in super().unexplained_errors()
            if not any(excuse in line for excuse in excuses) and not ("damaged" in line and self._is_unlucky(line))
        ]

    def _is_unlucky(self, line: str) -> bool:
        return line.split()[1].rstrip(":") == self._unlucky.name

    def _all_kinds(self) -> list[Callable[[], None]]:
        return [*super()._all_kinds(), self._flip_bits, self._flip_bits, self._wipe]

    def _may_lose(self, member: Member) -> bool:
        return member is self._unlucky

    def _may_leave(self, member: Member) -> bool:
        return member in self._leavers

    def _flip_bits(self) -> None:
        member = self._unlucky
        if member.is_running and member.is_ready:
            for _ in range(self._random.choice((1, 3))):
                member.flip_bit()
            if self._random.random() < 0.7:
                member.kill()
                self._start(member)

    def _wipe(self) -> None:
        member = self._unlucky
        if member.is_running and all(each.knows_cluster for each in self._members()):
            member.kill()
            member.wipe()
            self._start(member)


class ReplicatedRun(Run):
    def _prepare(self, random: Random) -> tuple[ReplicatedWorkload, Faults]:
        self._has_contest = False
        return ReplicatedWorkload(self.cluster, random), MinorityFaults(self.cluster, self._random)

    def _check(self) -> None:
        cluster, workload = self.cluster, self.workload
        workload.wind_down()
        self._demand(workload.unanswered, REPAIR_DEADLINE_S)
        self._demand(lambda: convergence.disagreements(cluster))
        self._demand(lambda: [each for each in self._owed(only_consumed=True) if LOG not in each], REPAIR_DEADLINE_S)
        self._drain()
        self._demand(self._owed, REPAIR_DEADLINE_S)
        self._demand(lambda: convergence.replica_problems(cluster), REPAIR_DEADLINE_S)
        workload.ledger.check_stream_order()
        for actor in workload.actors:
            actor.check_connection()

    def _drain(self) -> None:
        ledger, consumed = self.workload.ledger, self._consumer_counts()
        self._demand(lambda: convergence.replica_problems(self.cluster, only_leaders=True), REPAIR_DEADLINE_S)
        drainer = self.cluster.connect(self._random.choice(list(self.cluster.members)))

        def finish(delivery) -> None:
            ledger.delivered(delivery)
            ledger.finished(drainer.ack(delivery.tag))

        drainer.on_delivery = finish
        names = self.workload.names
        consumes = [BasicConsume(queue) for queue in names if queue in QUEUES and not consumed[queue]]
        consumes += [BasicConsume(LOG, arguments={"x-stream-offset": "first"})] if LOG in names else []
        self.cluster.call(drainer, BasicQos(prefetch_count=100), *consumes)
