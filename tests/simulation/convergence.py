"""What all members must agree on once the faults have ended. Only this looks inside a broker's state."""

from collections.abc import Callable

from qcluster.broker.broker import Broker
from qcluster.topology.entities import RosterEntry
from tests.simulation.cluster import Cluster


def has_one_list(cluster: Cluster) -> bool:
    names = cluster["a"].names
    return len(names) == len(cluster.members) and cluster.has_list(names)


def disagreements(cluster: Cluster) -> list[str]:
    if not has_one_list(cluster):
        return [f"the lists are {cluster.lists()}"]
    first, *others = cluster.members.values()
    problems = [
        f"{first.name} and {other.name} differ in {aspect}: {difference}"
        for aspect, describe in _ASPECTS.items()
        for other in others
        if (difference := _difference(describe(first.broker), describe(other.broker)))
    ]
    roster = {entry.name: entry.identity for entry in first.broker.topology.all(RosterEntry)}
    if roster != {name: member.broker.config.identity for name, member in cluster.members.items()}:
        problems.append(f"the roster is {roster}")
    return problems


def replica_problems(cluster: Cluster, only_leaders: bool = False) -> list[str]:
    """Every group has one leader that all follow, its full size, and the same state in each replica."""
    problems = []
    brokers = {name: member.broker for name, member in cluster.members.items()}
    for group_id, known in brokers["a"].groups.all.items():
        groups = {name: broker.groups.all.get(group_id) for name, broker in brokers.items()}
        leaders = {group and group.access.leader for group in groups.values()}
        if len(leaders) != 1 or not all(leaders):
            problems.append(f"{known.charter.subject} is led by {leaders}")
            continue
        lineup = known.access.lineup
        holders = {name: group.log.replica for name, group in groups.items() if group.log is not None}
        states = {group.machine.snapshot() for group in groups.values() if group.machine is not None}
        if only_leaders:
            continue
        if holders != lineup.voters or len(holders) < min(known.charter.size, len(brokers)):
            problems.append(f"{known.charter.subject} has {lineup}, and replicas on {holders}")
        elif len(states) != 1:
            problems.append(f"the replicas of {known.charter.subject} differ")
    for name, broker in brokers.items():
        if not only_leaders and len(broker.store.logs()) != sum(bool(each.log) for each in broker.groups.all.values()):
            problems.append(f"{name} keeps a replica of no group")
    return problems


def private_queues(broker: Broker) -> dict:
    """Its own and its proxies, each with its owner and bindings."""
    bindings_to = broker.topology.router.bindings_to
    return {
        record.id: (record.spec.name, record.owner, set(bindings_to(record.key)))
        for record in broker.catalog.all()
        if record.owner
    }


def consumers(broker: Broker) -> dict:
    """Those of each shared queue."""
    return {record.spec.name: dict(record.consumers) for record in broker.catalog.all() if not record.owner}


def _difference(mine: dict, theirs: dict) -> dict:
    return {key: (mine.get(key), theirs.get(key)) for key in mine | theirs if mine.get(key) != theirs.get(key)}


_ASPECTS: dict[str, Callable[[Broker], dict]] = {
    "topology": lambda broker: broker.topology.state.entries,
    "version vector": lambda broker: broker.topology.state.vector,
    "private queues": private_queues,
    "consumers": consumers,
}
