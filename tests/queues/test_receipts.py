from random import Random

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule

from qcluster.loop.loop import Loop
from qcluster.queues.receipts import Confirms


class RecordedConfirms(Confirms):
    def __init__(self, loop):
        super().__init__(loop)
        self.answers = []

    def answer(self, number, multiple, accepted):
        self.answers.append((number, multiple, accepted))


class ConfirmsMachine(RuleBasedStateMachine):
    """Reads the answers as a publisher would."""

    def __init__(self):
        super().__init__()
        self.loop = Loop(Random(0), 0.0, 0)
        self.confirms = RecordedConfirms(self.loop)
        # For each unanswered number, whether every place so far has accepted it.
        self.unanswered = {}
        # A number and its receipt, once for each place that has yet to answer.
        self.places = []
        self.issued = 0

    @rule()
    def accept_at_once(self):
        self.issued += 1
        self.unanswered[self.issued] = True
        self.confirms.accept_next()

    @rule(places=st.integers(1, 2))
    def issue(self, places):
        self.issued += 1
        self.unanswered[self.issued] = True
        receipt = self.confirms.issue()
        for _ in range(places):
            receipt.hold()
            self.places.append((self.issued, receipt))
        receipt.release(True)

    @precondition(lambda self: self.places)
    @rule(at=st.integers(0, 20), accepted=st.booleans())
    def release(self, at, accepted):
        number, receipt = self.places.pop(at % len(self.places))
        self.unanswered[number] &= accepted
        receipt.release(accepted)

    @rule()
    def end_turn(self):
        self.loop.finish_turn()
        still_open = {number for number, _ in self.places}
        for number, multiple, accepted in self.confirms.answers:
            assert number in self.unanswered, "an answer names a number that has had one"
            for covered in [each for each in self.unanswered if each <= number] if multiple else [number]:
                assert covered not in still_open, "an answer covers an open number"
                assert self.unanswered.pop(covered) == accepted
        self.confirms.answers.clear()
        assert set(self.unanswered) == still_open, "a finished number was left unanswered"

    def teardown(self):
        while self.places:
            self.release(0, True)
        self.end_turn()


TestEachNumberIsAnsweredOnceAndTruly = ConfirmsMachine.TestCase


def test_a_turn_of_accepted_messages_takes_one_answer():
    loop = Loop(Random(0), 0.0, 0)
    confirms = RecordedConfirms(loop)
    receipt = confirms.issue()
    for _ in range(99):
        confirms.accept_next()
    receipt.release(True)
    loop.finish_turn()
    assert confirms.answers == [(100, True, True)]
