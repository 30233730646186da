"""Random runs catch faults that are planted in the code. Each is in a module that is not compiled."""

import re

import pytest

from qcluster.broker.restamp import Restamper
from qcluster.cluster.peer import Peer
from qcluster.storage.recovery import Recovery
from tests.simulation.run import run_seed
from tests.simulation.test_random_runs import SEEDS
from tests.support.fake_disk import FakeDisk


def skip_syncs(monkeypatch):
    monkeypatch.setattr(FakeDisk, "sync", lambda disk, name: None)


def take_a_crash_for_a_clean_stop(monkeypatch):
    fill = Recovery._fill

    def trusting_fill(recovery, shelf):
        recovery._was_closed = True
        fill(recovery, shelf)

    monkeypatch.setattr(Recovery, "_fill", trusting_fill)


def resume_without_what_was_in_flight(monkeypatch):
    resume = Peer.resume

    def forgetful_resume(peer, socket, received_bytes):
        peer._unacknowledged.clear()
        peer._acknowledged_bytes = peer._sent_bytes = received_bytes
        return resume(peer, socket, received_bytes)

    monkeypatch.setattr(Peer, "resume", forgetful_resume)


def leave_no_stamp_of_use(monkeypatch):
    monkeypatch.setattr(Restamper, "_note", lambda restamper, record: None)


@pytest.mark.parametrize(
    ("plant", "complaint"),
    [
        (skip_syncs, "has not delivered the confirmed messages"),
        (take_a_crash_for_a_clean_stop, "twice without the redelivered flag"),
        (resume_without_what_was_in_flight, "^(after|waited) [0-9]+ s"),
        (leave_no_stamp_of_use, "lost to a delete"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_random_runs_catch_a_planted_fault(monkeypatch, plant, complaint):
    plant(monkeypatch)
    # These seeds pass without it.
    assert any(re.search(complaint, run_seed(seed).failure) for seed in SEEDS)
