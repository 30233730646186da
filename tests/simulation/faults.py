"""What goes wrong in a random run."""

from collections.abc import Callable
from functools import partial
from random import Random

from tests.simulation.client import CLIENT_HOST
from tests.simulation.clock import Violation
from tests.simulation.cluster import Cluster
from tests.simulation.member import Member

# What a member is right to log as an error once its disk has hung.
HUNG_DISK_ERROR = "the disk has not answered"


class Faults:
    def __init__(self, cluster: Cluster, random: Random) -> None:
        self._cluster = cluster
        self._network = cluster.network
        self._random = random
        self._names = list(cluster.members)
        self._has_hung_a_disk = False
        # No one may be dialling these.
        self._off_roster: set[Member] = set()
        kinds = self._all_kinds()
        # A run that has few kinds of fault goes deeper into each.
        self._kinds = random.sample(kinds, random.randint(1, len(kinds)))

    def _all_kinds(self) -> list[Callable[[], None]]:
        return [
            self._kill,
            self._bounce,
            self._power_off,
            self._kill_all,
            self._stop,
            self._leave,
            self._forget,
            self._hang_disk,
            self._fill_disk,
            self._pause,
            self._reset_links,
            self._reset_clients,
            self._partition,
            self._cut_one_way,
            self._cut_pair,
            self._cut_at_random,
        ]

    def inject(self) -> None:
        """Break something, or mend something."""
        mends = [self._heal, self._heal_some] if self._network.cuts else []
        mends += [member.resume for member in self._members() if member.process.is_paused]
        mends += [member.release_disk for member in self._members() if member.process.is_disk_hung]
        mends += [member.make_room for member in self._members() if member.is_disk_full]
        mends += [partial(self._bring_back, member) for member in self._members() if self._is_out(member)]
        mends += [partial(self._start, member) for member in self._members() if not member.is_running]
        self._random.choice(mends if mends and self._random.random() < 0.5 else self._kinds)()

    def end(self) -> None:
        """Mend all but the members that are down."""
        self._heal()
        for member in self._members():
            member.resume()
            member.release_disk()
            member.make_room()

    def start_all(self) -> None:
        for member in self._random.sample(self._members(), len(self._names)):
            if not member.is_running:
                self._start(member)
                self._cluster.run(self._random.choice((0, 0, 0.1)))
            if self._is_out(member):
                self._bring_back(member)

    def unexplained_errors(self) -> list[str]:
        return [
            line for line in self._cluster.journal.errors if not (self._has_hung_a_disk and HUNG_DISK_ERROR in line)
        ]

    def _may_lose(self, member: Member) -> bool:
        """Whether it may be wiped or forgotten."""
        return True

    def _may_leave(self, member: Member) -> bool:
        return True

    def _is_out(self, member: Member) -> bool:
        return member.is_running and member.has_left and not member.process.is_paused

    def _bring_back(self, member: Member) -> None:
        if self._random.random() < 0.5:
            member.join(name for name in self._names if name != member.name)
        else:
            member.kill()
            self._start(member)

    def _start(self, member: Member) -> None:
        # Only a new member may give up, and only because it could reach no list in time.
        if member.failure and (member.knows_cluster or "after trying for" not in member.failure):
            raise Violation(f"{member.name} gave up: {member.failure}")
        others = [other for other in self._members() if other is not member]
        # Two wiped members could found a new cluster, which the old one would rightly refuse.
        if self._random.random() < 0.25 and all(other.knows_cluster for other in others) and self._may_lose(member):
            member.wipe()
        needs_join = member in self._off_roster and not member.knows_cluster
        member.start([other.name for other in others] if needs_join or self._random.random() < 0.5 else ())

    def _members(self) -> list[Member]:
        return list(self._cluster.members.values())

    def _victim(self) -> Member | None:
        """Leaders are the likelier."""
        running = [member for member in self._members() if member.is_running and not member.broker.standing.refusal]
        leaders = [member for member in running if member.names[:1] == member.name]
        return self._random.choice(running + leaders) if running else None

    def _kill(self) -> None:
        if victim := self._victim():
            victim.kill()

    def _kill_all(self) -> None:
        for member in self._members():
            if member.is_running:
                member.kill()
        for member in self._random.sample(self._members(), self._random.randint(1, len(self._names))):
            self._start(member)
            self._cluster.run(self._random.choice((0, 0.01, 0.3)))

    def _leave(self) -> None:
        if (victim := self._victim()) and self._may_leave(victim):
            victim.resume()
            self._off_roster.add(victim)
            victim.leave()
            self._cluster.run(self._random.choice((0, 0.2)))

    def _forget(self) -> None:
        """It returns later all the same, wiped or with its data."""
        if all(member.is_running for member in self._members()):
            self._kill()
            self._cluster.run(0.05)
        dead = [member for member in self._members() if not member.is_running and self._may_lose(member)]
        if dead and (survivor := self._victim()):
            forgotten = self._random.choice(dead)
            self._off_roster.add(forgotten)
            survivor.resume()
            survivor.forget(forgotten.name)

    def _hang_disk(self) -> None:
        if victim := self._victim():
            self._has_hung_a_disk = True
            victim.hang_disk()

    def _fill_disk(self) -> None:
        self._random.choice(self._members()).fill_disk(self._random.choice((0, 300, 10_000)))

    def _power_off(self) -> None:
        if victim := self._victim():
            self._cut([victim.name], self._names)
            victim.kill()

    def _stop(self) -> None:
        if victim := self._victim():
            victim.resume()
            victim.stop()

    def _bounce(self) -> None:
        """Back before anyone has missed it."""
        if victim := self._victim():
            victim.kill()
            self._start(victim)

    def _pause(self) -> None:
        member = self._random.choice(self._members())
        if member.is_running:
            member.pause()

    def _reset_links(self) -> None:
        for _ in range(self._random.choice((1, 2, 12))):
            dialler, acceptor = self._random.sample(self._names, 2)
            self._note(f"the link from {dialler} to {acceptor} is reset")
            self._network.reset(dialler, acceptor)
            self._cluster.run(self._random.choice((0, 0.002)))

    def _reset_clients(self) -> None:
        name = self._random.choice(self._names)
        self._note(f"the clients of {name} are reset")
        self._network.reset(CLIENT_HOST, name)

    def _partition(self) -> None:
        self._cut(*self._two_sides())

    def _cut_pair(self) -> None:
        self._cut(*self._random.sample(self._names, 2))

    def _cut_one_way(self) -> None:
        sources, targets = self._two_sides()
        self._note(f"nothing passes from {''.join(sources)} to {''.join(targets)}")
        self._network.cut_one_way(sources, targets)

    def _cut_at_random(self) -> None:
        for _ in self._names:
            source, target = self._random.sample(self._names, 2)
            self._note(f"nothing passes from {source} to {target}")
            self._network.cut_one_way(source, target)

    def _cut(self, side: list[str], other_side: list[str]) -> None:
        self._note(f"{''.join(side)} is cut from {''.join(other_side)}")
        self._network.cut(side, other_side)

    def _two_sides(self) -> tuple[list[str], list[str]]:
        names = self._random.sample(self._names, len(self._names))
        at = self._random.randrange(1, len(names))
        return names[:at], names[at:]

    def _heal(self) -> None:
        self._note("the network heals")
        self._network.heal()

    def _heal_some(self) -> None:
        name = self._random.choice(self._names)
        self._note(f"the network heals around {name}")
        self._network.heal([route for route in self._network.cuts if name in route])

    def _note(self, text: str) -> None:
        self._cluster.journal.note("*", text)
