"""Two queues are deleted on one side of a partition, while the other side uses one of them."""

from random import Random

from qcluster.wire.methods import QueueBind, QueueDeclare, QueueDelete
from tests.simulation.cluster import Cluster
from tests.simulation.ledger import Ledger
from tests.simulation.steps import has_queue

USED, UNUSED = "used", "unused"
EXCHANGE = "amq.direct"
# For the stamp that a use asks for to reach the disk.
RECORD_S = 0.5


def stage_contest(cluster: Cluster, ledger: Ledger, random: Random) -> None:
    """Leaves the partition in place, so that any fault can come before the merge."""
    names = random.sample(list(cluster.members), len(cluster.members))
    at = random.randrange(1, len(names))
    deleter, user = cluster.connect(names[0]), cluster.connect(names[-1])
    for client in (deleter, user):
        for queue in (USED, UNUSED):
            cluster.call(client, QueueDeclare(queue, durable=True), QueueBind(queue, EXCHANGE, queue))
    cluster.journal.note("*", f"{''.join(names[:at])} is cut from {''.join(names[at:])}, for a contest")
    cluster.network.cut(names[:at], names[at:])
    # The publish falls before or after the side has noticed.
    cluster.run(random.uniform(0.6, 3.0))
    publish = user.publish(EXCHANGE, USED, ledger.next_body(0))
    ledger.published(publish, user, cluster[user.member], True, (USED,))
    cluster.call(deleter, QueueDelete(USED), QueueDelete(UNUSED))
    taker = cluster[user.member]
    cluster.run_until(lambda: taker.is_ready and set(taker.names) == set(names[at:]), what="the side to notice")
    cluster.run(RECORD_S)


def contest_problems(cluster: Cluster) -> list[str]:
    """The ledger sees to the message."""
    # A wiped member may have been the only one to know of the delete, or of the use.
    if any(member.was_wiped for member in cluster.members.values()):
        return []
    if has_queue(cluster, "a", UNUSED):
        return ["a deleted queue that no one used is back"]
    record = cluster["a"].broker.catalog.named("/", USED)
    if record is None or not cluster["a"].broker.topology.router.bindings_to(record.key):
        return ["a queue that was in use, or its binding, lost to a delete on the other side"]
    return []
