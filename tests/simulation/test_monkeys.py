from random import Random

import pytest

from qcluster.wire.methods import QueueDelete
from tests.simulation.cluster import Cluster
from tests.simulation.convergence import disagreements, has_one_list
from tests.simulation.monkey import QUEUES, Monkey

STEPS = 300


def restart(cluster, member, random):
    if member.is_running:
        member.kill()
    else:
        member.start()


def cut_off(cluster, member, random):
    cluster.network.heal()
    if random.random() < 0.7:
        cluster.network.cut(member.name, [name for name in cluster.members if name != member.name])
    cluster.run(random.choice([0.01, 3.0]))


def leftovers(broker):
    """What clients that have all gone must not leave behind."""
    for record in broker.catalog.all():
        holder = record.engine.holder
        if record.owner or record.consumers or record.engine.feeder.rotation.size:
            yield f"{record.spec} is still in use"
        if holder.handing_over or holder.limits.dying or any(outlet.unsettled for outlet in holder.outlets):
            yield f"{record.spec} has messages that are neither waiting nor settled"
    if broker.sessions:
        yield "a session is open"


def run(seed):
    random, cluster = Random(seed), Cluster(seed)
    with cluster.journal.capturing():
        cluster.grow(random.choice([1, 3, 3]))
        members, monkeys = list(cluster.members.values()), []
        fault = random.choice([None, restart, cut_off])
        for _ in range(STEPS):
            monkeys = [monkey for monkey in monkeys if not monkey.is_over]
            if len(monkeys) < 4:
                monkeys.append(Monkey(cluster, random.choice(members).name, random))
            monkey = random.choice(monkeys)
            for _ in range(random.randint(1, 8)):
                monkey.act()
            if random.random() < 0.02:
                monkey.quit()
            if fault and random.random() < 0.02:
                fault(cluster, random.choice(members), random)
            cluster.run(random.choice([0, 0, 0.001, 0.01]))

        cluster.network.heal()
        for member in members:
            if not member.is_running:
                member.start()
        cluster.run_until(lambda: has_one_list(cluster), within_s=20, what="one list")
        cluster.run_until(lambda: all(monkey.is_answered() for monkey in monkeys), what="every reply and confirm")
        cluster.run(0.1)
        for monkey in monkeys:
            monkey.quit()
        cluster.run(1.0)
        assert all(monkey.is_over for monkey in monkeys)
        assert [problem for member in members for problem in leftovers(member.broker)] == []
        assert len(members) == 1 or disagreements(cluster) == []
        cluster.call(cluster.connect("a"), *map(QueueDelete, QUEUES))
        assert not any(member.broker.catalog.all() for member in members)
        assert cluster.journal.errors == []


@pytest.mark.parametrize("seed", range(6))
def test_any_mix_of_methods_is_answered_and_leaves_nothing_behind(seed):
    run(seed)
