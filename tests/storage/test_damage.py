import logging
import struct
import zlib

import pytest

from qcluster.storage.blocks import MESSAGES, Block, FileImage
from qcluster.storage.disk import StorageError
from tests.storage.harness import Rig, bodies, numbered


def stored_in(kind):
    """Three queues with a block each, in one file of that kind."""
    rig = Rig()
    for name in "abc":
        backlog = rig.open(name)
        for number in range(4):
            rig.publish(backlog, f"{name}{number}".encode() * 20)
        rig.work()
    if kind == "segment":
        rig.wait(5)
    (name,) = [name for name in rig.disk.names() if name.endswith(kind)]
    return rig, name


def served(rig):
    return {name: len(rig.drain(rig.open(name), settle=False)) for name in "abc"}


def errors(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno >= logging.ERROR]


@pytest.mark.parametrize("kind", ["journal", "segment"])
def test_any_flipped_bit_costs_one_block_at_most_and_no_loss_is_silent(kind, caplog):
    original, name = stored_in(kind)
    for offset in range(original.disk.size(name)):
        caplog.clear()
        disk = original.disk.copy()
        disk.flip_bit(name, offset, offset % 8)
        rig = Rig(disk)
        counts = sorted(served(rig).values())
        assert counts in ([4, 4, 4], [0, 4, 4])
        if counts[0] == 0:
            (error,) = errors(caplog)
            (copy,) = [each for each in disk.contents() if each.startswith("damaged/")]
            at = int(copy.rpartition(".")[2])
            assert f"{name} is damaged at offset {at}:" in error and copy in error
            assert at <= offset < at + disk.size(copy)


@pytest.mark.parametrize("kind", ["journal", "segment"])
def test_damage_is_reported_once(kind, caplog):
    rig, name = stored_in(kind)
    rig.disk.flip_bit(name, 100)
    rig.start()
    counts = served(rig)
    rig.wait(5)
    rig.crash()
    assert served(rig) == counts
    assert len(errors(caplog)) == 1


def test_a_torn_last_block_is_cut_without_alarm(caplog):
    rig, name = stored_in("journal")
    rig.disk.truncate(name, rig.disk.size(name) - 100)
    rig.start()
    assert served(rig) == {"a": 4, "b": 4, "c": 0}
    assert not errors(caplog)


@pytest.mark.parametrize("lost", [10, 50, 100, 10_000])
def test_a_shortened_segment_is_reported(lost, caplog):
    rig, name = stored_in("segment")
    rig.disk.truncate(name, max(0, rig.disk.size(name) - lost))
    rig.start()
    assert any(name in error for error in errors(caplog))


def test_a_backlog_goes_on_past_a_block_that_rots_while_it_waits(caplog):
    rig = Rig()
    backlog = rig.open()
    for body in numbered(1000):
        rig.publish(backlog, body)
        rig.work()
    rig.wait(5)
    name = [name for name in rig.disk.names() if name.endswith("segment")][5]
    rig.disk.flip_bit(name, 200)
    found = bodies(rig.drain(backlog))
    assert 900 < len(found) < 1000 and found == [body for body in numbered(1000) if body in found]
    assert (backlog.count, backlog.body_bytes, len(errors(caplog))) == (0, 0, 1)


def test_a_body_that_imitates_a_block_is_not_taken_for_one():
    forged = FileImage("000000000001-0000000000000000.journal", 0)
    forged.add(Block(MESSAGES, b"victim"))
    rig = Rig()
    rig.publish(rig.open(), forged.data())
    rig.work()
    rig.disk.flip_bit(rig.disk.names()[0], 20)
    rig.start()
    assert rig.store.unclaimed() == []


def test_files_of_a_newer_format_are_refused_untouched():
    rig, name = stored_in("segment")
    preamble = struct.pack(">8sI", b"qcluster", 2)
    rig.disk.write(name, 0, preamble + struct.pack(">I", zlib.crc32(preamble)))
    before = rig.disk.contents()
    with pytest.raises(StorageError, match="has format 2"):
        rig.start()
    assert rig.disk.contents() == before
