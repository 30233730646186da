"""What each scenario does, as data. A plan does not depend on how the run goes, so a seed repeats it."""

import random
from collections.abc import Iterator
from dataclasses import dataclass

# Stands for whichever member leads when the fault is inflicted.
LEADER = "leader"


@dataclass(frozen=True)
class Fault:
    kind: str
    # Those that it touches: the smaller side of a partition, or the sender and the receiver of a cut.
    members: tuple[str, ...]


@dataclass(frozen=True)
class Round:
    """Faults that begin `gap_s` apart and are repaired together, `hold_s` after the last."""

    faults: tuple[Fault, ...]
    hold_s: float
    gap_s: float = 0.0


def against_leader(kind: str, times: int, hold_s: float) -> list[Round]:
    return [Round((Fault(kind, (LEADER,)),), hold_s)] * times


def rolling_restart(names: list[str], times: int, hold_s: float) -> list[Round]:
    return [Round((Fault("stop", (name,)),), hold_s) for name in names] * times


def random_mix(names: list[str], seed: int, detection_s: float) -> Iterator[Round]:
    """Endless. Faults last from an instant to well past their detection, and a third of the rounds have two."""
    chance = random.Random(seed)
    while True:
        # The faults of one round touch different members.
        free = chance.sample(names, len(names))
        faults = []
        for _ in range(chance.choice([1, 1, 2])):
            sizes = {"kill": 1, "stop": 1, "freeze": 1, "partition": chance.randint(1, len(names) // 2)}
            sizes |= {"cut": 2, "cut-one-way": 2, "reset": 2}
            if possible := [kind for kind, size in sizes.items() if size <= len(free)]:
                kind = chance.choice(possible)
                faults.append(Fault(kind, tuple(free.pop() for _ in range(sizes[kind]))))
        if chance.random() < 0.05:
            faults = [Fault("kill", tuple(names))]
        yield Round(tuple(faults), chance.uniform(0, 2.5 * detection_s), chance.uniform(0, 1.5 * detection_s))


def replicated_mix(names: list[str], seed: int, detection_s: float) -> Iterator[Round]:
    """The random mix, in which half of the rounds harm a disk or change the roster, if there is a minority to harm."""
    chance = random.Random(f"replicated {seed}")
    # Always the same disk: damage can lie unread for any time, so a second one might make a majority.
    unlucky = chance.choice(names)
    for one in random_mix(names, seed, detection_s):
        if len(names) < 3 or chance.random() < 0.5:
            yield one
            continue
        isolated, mover = (chance.choice(names),), (chance.choice(names),)
        partition = Fault("partition", isolated)
        beside = tuple(fault for fault in one.faults if unlucky not in fault.members)[:1]
        choices = [
            (*beside, Fault("flip", (unlucky,))),
            (*beside, Fault("wipe", (unlucky,))),
            (partition, Fault("forget", isolated)),
            (partition, Fault("leave", mover)),
            (Fault("leave", mover), partition, Fault("join", mover)),
        ]
        yield Round(chance.choice(choices), one.hold_s, one.gap_s)
