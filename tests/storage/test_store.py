import pytest

from tests.storage.harness import Rig, bodies, numbered
from tests.support.fake_disk import FakeDisk


def fill(rig, backlog, published, persistent=True):
    for at, body in enumerate(published):
        rig.publish(backlog, body, persistent)
        if at % 10 == 0:
            rig.work()
    rig.work()


def test_a_persistent_message_is_confirmed_only_after_the_sync():
    rig = Rig()
    rig.publish(rig.open(), b"one")
    rig.loop.finish_turn()
    assert rig.confirmed == []
    rig.step()
    assert rig.confirmed == [b"one"]
    rig.crash()
    assert bodies(rig.drain(rig.open())) == [b"one"]


def test_a_failed_sync_confirms_nothing_and_is_not_retried():
    rig = Rig()
    backlog = rig.open()
    fill(rig, backlog, [b"first"])
    rig.disk.syncs_fail = True
    rig.publish(backlog, b"second")
    with pytest.raises(OSError, match="Input/output"):
        rig.work()
    assert rig.confirmed == [b"first"]


def test_many_queues_and_turns_share_one_sync():
    rig = Rig(segment_bytes=1 << 20, memory_bytes=1 << 20)
    backlogs = [rig.open(str(number)) for number in range(50)]
    fill(rig, backlogs[0], [b"makes the file"])
    before = rig.disk.syncs
    for backlog in backlogs:
        rig.publish(backlog, b"x")
        rig.loop.finish_turn()
    rig.work()
    assert len(rig.confirmed) == 51
    assert rig.disk.syncs - before == 2


def test_transient_messages_that_fit_in_memory_never_touch_the_disk():
    rig = Rig()
    backlog = rig.open()
    for _ in range(100):
        fill(rig, backlog, numbered(10), persistent=False)
        rig.drain(backlog)
    rig.wait(10)
    assert rig.disk.operations == 0


@pytest.mark.parametrize("persistent", [True, False])
def test_a_long_backlog_is_on_disk_and_its_space_comes_back(persistent):
    rig = Rig()
    backlog = rig.open()
    fill(rig, backlog, numbered(5000), persistent)
    assert rig.disk.used_bytes() > 5000 * 100
    assert bodies(rig.drain(backlog)) == numbered(5000)
    rig.wait(10)
    assert rig.disk.used_bytes() < 1000


def test_space_comes_back_though_old_messages_stay():
    rig = Rig()
    backlog = rig.open()
    fill(rig, backlog, numbered(5000))
    for at, message in enumerate(rig.drain(backlog, settle=False)):
        if at % 200:
            backlog.settle(message)
    rig.wait(10)
    assert rig.disk.used_bytes() < 10_000
    rig.crash()
    assert bodies(rig.drain(rig.open())) == numbered(5000)[::200]


def test_a_start_reads_little_of_a_long_backlog():
    rig = Rig(memory_bytes=1 << 20, segment_bytes=256 << 10)
    fill(rig, rig.open(), numbered(5000, size=1000))
    rig.wait(10)
    rig.disk.bytes_read = 0
    rig.crash()
    assert rig.open().count == 5000
    assert rig.disk.bytes_read < rig.disk.used_bytes() / 50


def test_an_idle_store_sets_no_timers():
    rig = Rig()
    fill(rig, rig.open(), numbered(500))
    rig.wait(20)
    assert rig.loop.next_deadline() == float("inf")


def test_an_orderly_stop_flags_only_what_was_dealt_and_a_crash_flags_everything():
    rig = Rig()
    backlog = rig.open()
    fill(rig, backlog, numbered(3))
    rig.take(backlog)
    for _ in range(2):
        rig.stop_and_start()
    assert [message.redelivered for message in rig.drain(rig.open(), settle=False)] == [True, False, False]
    rig.crash()
    rig.stop_and_start()
    assert [message.redelivered for message in rig.drain(rig.open())] == [True, True, True]


def test_messages_wait_for_their_queue_until_they_are_discarded():
    rig = Rig()
    fill(rig, rig.open("gone"), numbered(200))
    for _ in range(2):
        rig.crash()
        rig.wait(10)
    assert rig.store.unclaimed() == ["gone"]
    rig.store.discard("gone")
    rig.wait(10)
    rig.crash()
    assert rig.store.unclaimed() == []


def test_a_queue_opens_the_messages_of_all_its_ids_and_of_levels_that_it_no_longer_has():
    rig = Rig()
    rig.publish(rig.open("a", levels=3), b"urgent", priority=2)
    rig.publish(rig.open("b"), b"plain")
    rig.work()
    rig.crash()
    backlog = rig.open("a", "b")
    rig.publish(backlog, b"new", priority=2)
    assert bodies(rig.drain(backlog)) == [b"urgent", b"plain", b"new"]


def test_a_backlog_knows_whether_a_stored_message_can_expire():
    rig = Rig()
    rig.publish(rig.open("mortal"), b"x", ttl_ms=5)
    rig.publish(rig.open("other"), b"x")
    rig.work()
    rig.crash()
    assert (rig.open("mortal").has_stored_ttl, rig.open("other").has_stored_ttl) == (True, False)


def test_publishers_are_held_back_while_the_disk_is_slow():
    rig = Rig()
    backlog = rig.open()
    for body in numbered(200):
        rig.publish(backlog, body)
        rig.loop.finish_turn()
    assert rig.store.is_behind and rig.store.busy_since == 0
    rig.work()
    assert not rig.store.is_behind and rig.store.busy_since is None


@pytest.mark.parametrize("persistent", [True, False])
def test_publishers_are_blocked_before_the_disk_is_full_and_consumers_clear_that(persistent):
    rig = Rig(FakeDisk(capacity=200_000))
    backlog = rig.open()
    published = []
    while not rig.store.blocked:
        published += numbered(5, first=len(published))
        fill(rig, backlog, published[-5:], persistent)
    assert rig.confirmed == published
    assert bodies(rig.drain(backlog)) == published
    rig.wait(5)
    assert not rig.store.blocked


@pytest.mark.parametrize("room", [0, 30, 3000])
def test_a_disk_that_others_fill_confirms_nothing_until_there_is_room(room):
    rig = Rig()
    backlog = rig.open()
    fill(rig, backlog, numbered(100))
    rig.disk.capacity = rig.disk.used_bytes() + room
    for body in numbered(300, first=100):
        rig.publish(backlog, body)
    rig.wait(5)
    assert rig.store.blocked and len(rig.confirmed) == 100
    rig.disk.capacity = 1 << 30
    rig.wait(5)
    assert not rig.store.blocked and len(rig.confirmed) == 400
    rig.crash()
    assert bodies(rig.drain(rig.open())) == numbered(400)


def test_a_member_starts_on_a_full_disk_and_its_consumers_make_room():
    rig = Rig()
    fill(rig, rig.open(), numbered(2000))
    rig.disk.capacity = rig.disk.used_bytes()
    rig.crash()
    rig.wait(5)
    assert rig.store.blocked
    assert bodies(rig.drain(rig.open())) == numbered(2000)
    rig.wait(10)
    assert not rig.store.blocked
