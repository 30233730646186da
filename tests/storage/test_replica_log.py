from qcluster.storage.replica_log import Entry, Snapshot
from tests.storage.harness import Rig


def test_entries_that_were_replaced_as_a_checkpoint_began_do_not_come_back():
    rig = Rig()
    log = rig.store.create_log("queue", "replica")
    log.begin(Snapshot(0, 0, b"state"))
    log.append(1, [Entry(1, 0, b"kept"), Entry(1, 0, b"replaced")])
    rig.work()
    # A write is running, so what comes next waits, and goes to the new journal.
    log.set_vote(1, "")
    rig.loop.finish_turn()
    log.append(3, [Entry(1, 0, b"cut off")])
    log.append(2, [Entry(2, 0, b"new")])
    log.shelf.journal.wants_checkpoint = True
    rig.work()
    assert len(rig.disk.names()) == 1
    rig.crash()
    (recovered,) = rig.store.logs()
    assert recovered.entries == [Entry(1, 0, b"kept"), Entry(2, 0, b"new")] and not recovered.is_damaged
