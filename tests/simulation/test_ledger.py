"""The checks of a random run can fail."""

from types import SimpleNamespace

import pytest

from tests.simulation.client import Delivery, Publish
from tests.simulation.clock import Clock, Violation
from tests.simulation.ledger import Ledger


@pytest.fixture
def holder():
    return SimpleNamespace(host="a", is_alive=True, clock=Clock())


@pytest.fixture
def ledger(holder):
    """With two confirmed messages from one channel for the queue q."""
    ledger, publisher = Ledger([]), object()
    for _ in range(2):
        ledger.published(Publish(ledger.next_body(4), is_confirmed=True), publisher, holder, False, ("q",))
    return ledger


def delivery(ledger, number, redelivered=False):
    return Delivery(0.0, "q", "tag", 1, redelivered, ledger.entries[number].publish.body)


def test_a_confirmed_message_is_owed_until_a_consumer_has_finished_with_it(ledger):
    ledger.delivered(delivery(ledger, 0))
    assert ledger.owed() == {"q": [0, 1]}
    ledger.finished([delivery(ledger, 0)])
    assert ledger.owed() == {"q": [1]}


def test_the_end_of_its_holder_excuses_a_transient_message(ledger, holder):
    holder.is_alive = False
    assert ledger.owed() == {}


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
