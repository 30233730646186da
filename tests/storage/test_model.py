"""Any mix of operations and restarts leaves the store agreeing with plain lists."""

import attrs
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from tests.storage.harness import Rig

QUEUES = {"plain": 1, "ranked": 3}
queues = st.sampled_from(list(QUEUES))


@attrs.define
class Known:
    queue: str
    level: int
    persistent: bool
    state: str = "waiting"
    was_taken: bool = False


class StoreMachine(RuleBasedStateMachine):
    @initialize(seed=st.integers(0, 1000))
    def start(self, seed):
        self.rig = Rig(seed=seed)
        self.known = {}
        self.open()

    def open(self):
        self.backlogs = {name: self.rig.open(name, levels=levels) for name, levels in QUEUES.items()}
        self.taken = []
        self.must_be_flagged = {body for body, each in self.known.items() if each.was_taken}

    def waiting(self, queue):
        bodies = [body for body, each in self.known.items() if each.queue == queue and each.state == "waiting"]
        return sorted(bodies, key=lambda body: -self.known[body].level)

    @rule(
        queue=queues,
        count=st.integers(1, 60),
        size=st.sampled_from([0, 100, 3000]),
        durability=st.sampled_from([0, 0.5, 1, 1]),
    )
    def publish(self, queue, count, size, durability):
        for _ in range(count):
            body = b"%d" % len(self.known) + b"." * size
            priority, persistent = self.rig.random.randrange(4), self.rig.random.random() < durability
            self.known[body] = Known(queue, min(priority, QUEUES[queue] - 1), persistent)
            self.rig.publish(self.backlogs[queue], body, persistent, priority)

    @rule(queue=queues, count=st.integers(1, 60))
    def take(self, queue, count):
        for body in self.waiting(queue)[:count]:
            message = self.rig.take(self.backlogs[queue])
            assert message.body == body
            assert message.redelivered or body not in self.must_be_flagged
            self.known[body].state, self.known[body].was_taken = "taken", True
            self.taken.append(message)

    @precondition(lambda self: self.taken)
    @rule(share=st.sampled_from([0.5, 0.9, 1]), restore=st.booleans())
    def finish(self, share, restore):
        for message in [each for each in self.taken if self.rig.random.random() < share]:
            self.taken.remove(message)
            known = self.known[message.body]
            known.state = "waiting" if restore else "settled"
            if restore:
                self.backlogs[known.queue].restore([message])
            else:
                self.backlogs[known.queue].settle(message)

    @rule(queue=queues, delete=st.booleans())
    def empty(self, queue, delete):
        for known in self.known.values():
            if known.queue == queue and (delete or known.state == "waiting"):
                known.state = "settled"
        if delete:
            self.backlogs[queue].delete()
            self.backlogs[queue] = self.rig.open(queue, levels=QUEUES[queue])
            self.taken = [each for each in self.taken if self.known[each.body].queue != queue]
        else:
            self.backlogs[queue].purge()

    @rule(steps=st.integers(1, 6))
    def work(self, steps):
        for _ in range(steps):
            self.rig.step()

    @rule(seconds=st.integers(1, 6))
    def wait(self, seconds):
        self.rig.wait(seconds)

    @rule()
    def restart(self):
        self.rig.stop_and_start()
        for known in self.known.values():
            known.state = "waiting" if known.persistent and known.state != "settled" else "settled"
        self.open()

    @rule()
    def crash(self):
        self.rig.crash()
        # What survived is for a second store to find out, so that this one starts untouched.
        probe = Rig(self.rig.disk.copy())
        found = {m.body for name, levels in QUEUES.items() for m in probe.drain(probe.open(name, levels=levels))}
        for body, known in self.known.items():
            is_owed = known.persistent and known.state != "settled" and body in self.rig.confirmed
            assert body in found or not is_owed
            assert known.persistent or body not in found
            known.state = "waiting" if body in found else "settled"
        self.open()

    @invariant()
    def counts_are_exact(self):
        for queue, backlog in self.backlogs.items():
            waiting = self.waiting(queue)
            assert (backlog.count, backlog.body_bytes) == (len(waiting), sum(map(len, waiting)))

    def teardown(self):
        if hasattr(self, "rig"):
            for backlog in self.backlogs.values():
                backlog.delete()
            self.rig.wait(20)
            assert self.rig.disk.used_bytes() < 4000
            assert not [name for name in self.rig.disk.contents() if name.startswith("damaged/")]


TestStore = StoreMachine.TestCase
TestStore.settings = settings(max_examples=150, stateful_step_count=40, deadline=None)
