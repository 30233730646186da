"""The checks of a random run can fail."""

from types import SimpleNamespace

import pytest

from tests.simulation.client import Delivery, Publish
from tests.simulation.clock import Clock, Violation
from tests.simulation.ledger import Ledger, Mortality


@pytest.fixture
def holder():
    return SimpleNamespace(name="a", lost_memory_at=-1, lost_disk_at=-1, has_tried_to_leave=False)


@pytest.fixture
def ledger(holder):
    """With a transient and a persistent message from one channel for the queue q, both confirmed."""
    ledger, publisher = Ledger([holder], Clock()), object()
    for is_persistent in (False, True):
        ledger.published(Publish(ledger.next_body(4), is_confirmed=True), publisher, holder, is_persistent, ("q",))
    return ledger


def delivery(ledger, number, redelivered=False, queue="q"):
    return Delivery(0.0, queue, "tag", 1, redelivered, ledger.entries[number].publish.body)


def test_a_confirmed_message_is_owed_until_a_consumer_has_finished_with_it(ledger):
    ledger.delivered(delivery(ledger, 0))
    assert ledger.owed() == {"q": [0, 1]}
    ledger.finished([delivery(ledger, 0)])
    assert ledger.owed() == {"q": [1]}


def test_the_end_of_its_holder_excuses_a_transient_message_and_only_a_wipe_a_persistent_one(ledger, holder):
    holder.lost_memory_at = 1.0
    assert ledger.owed() == {"q": [1]}
    holder.lost_disk_at = 2.0
    assert ledger.owed() == {}


def test_a_rejected_message_is_owed_by_its_grave(ledger):
    ledger.mortal_queues["q"] = Mortality(1.0, "grave")
    ledger.rejected([delivery(ledger, 0)])
    assert ledger.owed() == {"grave": [0, 1]}
    ledger.delivered(delivery(ledger, 0, queue="grave"))
    ledger.finished([delivery(ledger, 0, queue="grave")])
    assert ledger.owed() == {"grave": [1]}


def test_a_message_must_expire_neither_early_nor_late(ledger):
    ledger.mortal_queues["q"] = Mortality(1.0, "grave")
    with pytest.raises(Violation, match="before its time"):
        ledger.delivered(delivery(ledger, 0, queue="grave"))
    ledger.entries[1].publish.answered_at = 0.0
    ledger.got(delivery(ledger, 1), asked_at=1.0)
    with pytest.raises(Violation, match="after it had expired"):
        ledger.got(delivery(ledger, 1), asked_at=1.1)


def test_a_message_must_not_be_delivered_before_its_commit(ledger):
    ledger.entries[0].publish.is_withheld = True
    with pytest.raises(Violation, match="not committed"):
        ledger.delivered(delivery(ledger, 0))


def test_a_repeat_must_be_flagged(ledger):
    ledger.delivered(delivery(ledger, 0))
    ledger.delivered(delivery(ledger, 0, redelivered=True))
    with pytest.raises(Violation, match="twice"):
        ledger.delivered(delivery(ledger, 0))


def test_first_deliveries_to_a_lone_consumer_must_be_in_order(ledger):
    ledger.lone_queues.add("q")
    ledger.delivered(delivery(ledger, 1))
    with pytest.raises(Violation, match="after message 1"):
        ledger.delivered(delivery(ledger, 0))
