"""A power cut at every disk operation of a run, the start that follows included."""

from contextlib import suppress

import pytest

from tests.storage.harness import Rig, bodies, numbered
from tests.support.fake_disk import PowerCut


def busy_life(rig, settled):
    """Goes through commits, checkpoints, paging, compaction and an orderly stop."""
    slow, fast, paged = rig.open("slow"), rig.open("fast"), rig.open("paged", durable=False)
    for turn in range(12):
        rig.publish(slow, b"slow %d" % turn)
        for body in numbered(20, first=20 * turn):
            rig.publish(fast, body)
            rig.publish(paged, b"paged " + body * 2)
        rig.work()
    for _ in range(5):
        for _ in range(45):
            message = rig.take(fast)
            settled.append(message.body)
            fast.settle(message)
        rig.wait(3)
    rig.store.close(lambda: None)
    rig.work()


def check(rig, settled):
    slow, fast = (rig.drain(rig.open(name), settle=False) for name in ("slow", "fast"))
    found = bodies(slow + fast)
    owed = [body for body in rig.confirmed if not body.startswith(b"paged") and body not in settled]
    assert set(owed) <= set(found)
    assert bodies(slow) == [b"slow %d" % turn for turn in range(len(slow))]
    assert bodies(fast) == [body for body in numbered(240) if body in found]
    assert all(message.redelivered for message in fast if message.body in settled)
    assert rig.open("paged", durable=False).count == 0
    assert not [name for name in rig.disk.contents() if name.startswith("damaged/")]


@pytest.mark.parametrize("seed", range(3))
def test_no_confirmed_message_is_lost_wherever_the_power_fails(seed):
    whole = Rig(seed=seed)
    busy_life(whole, [])
    assert whole.disk.operations > 100
    for operations in range(whole.disk.operations):
        rig, settled = Rig(seed=seed), []
        rig.disk.operations_left = operations
        with pytest.raises(PowerCut):
            busy_life(rig, settled)
        rig.disk.crash(rig.random)
        rig.disk.operations_left = rig.random.randrange(16)
        with suppress(PowerCut):
            rig.start()
            rig.wait(2)
        rig.crash()
        check(rig, settled)
