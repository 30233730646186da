"""A cluster of real processes on this machine, and the faults that it can be given."""

from __future__ import annotations

import itertools
import os
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Final, Self

from qcluster.testing import lists
from qcluster.testing.errors import ClusterError
from qcluster.testing.member import Member, Process
from qcluster.testing.network import Network
from qcluster.testing.ports import HOST

MAX_SIZE: Final = 64
OWN_SETTINGS: Final = ("name", "data_dir", "host", "port", "http_port", "mqtt_port", "advertise", "join", "members")

# A member, its name, or its index in `members`.
Which = Member | str | int


class LocalCluster:
    """A context manager that runs `size` members, named m1, m2 and so on. At first m1 leads.

    `settings` are those of `qcluster serve`, such as `detection_s=0.5`. Data and logs go in `directory`, which is
    kept, or else in a temporary one. No wait lasts longer than `timeout_s`. Clients connect straight to the members,
    so faults of the network touch only the links between members.
    """

    def __init__(
        self,
        size: int = 3,
        *,
        directory: str | os.PathLike[str] | None = None,
        timeout_s: float = 30.0,
        **settings: object,
    ) -> None:
        if not isinstance(size, int) or not 1 <= size <= MAX_SIZE:
            raise ValueError(f"size is {size!r}; it must be a whole number from 1 to {MAX_SIZE}")
        if taken := [key for key in settings if key in OWN_SETTINGS]:
            raise ValueError(f"LocalCluster chooses the setting {taken[0]} itself; leave it out")
        self._size = size
        self._given_directory = directory
        self._timeout_s = timeout_s
        self._settings = settings if "secret_file" in settings else {"secret": os.urandom(16).hex()} | settings
        self._members: list[Process] = []
        self._advertised: dict[Member, str] = {}
        self._network: Network | None = None
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        if self._members:
            raise ClusterError("a LocalCluster runs only once; make a new one")
        try:
            scratch = None
            if self._given_directory is None:
                self.directory = scratch = Path(tempfile.mkdtemp(prefix="qcluster-"))
                self._stack.callback(shutil.rmtree, scratch, ignore_errors=True)
            else:
                self.directory = Path(self._given_directory).absolute()
                self.directory.mkdir(parents=True, exist_ok=True)
            self._network = Network(scratch, self._timeout_s)
            self._stack.callback(self._network.close)
            for _ in range(self._size):
                self.add()
            self.wait_for_list()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._network = None
        self._stack.close()

    def __getitem__(self, member: Which) -> Member:
        return self._find(member)

    @property
    def members(self) -> list[Member]:
        """Every member, running or not, in the order of their creation."""
        self._open_network()
        return list(self._members)

    @property
    def leader(self) -> Member:
        """The leader of the longest list. Waits while any member follows one that is gone or frozen."""
        return self._find(lists.wait_for_leader(self._awake(), self._timeout_s))

    def wait_for_list(self, *members: Which) -> list[Member]:
        """Wait until these members are ready and agree on a list of just themselves. Returns it, leader first.

        The default is every member that is running and not frozen.
        """
        chosen = [self[member] for member in members] or self._awake()
        return [self[name] for name in lists.wait_for_one_list(chosen, self._timeout_s)]

    def problems(self) -> list[str]:
        """A line for each member that exited unasked or logged a traceback."""
        return [problem for member in self.members for problem in member.problems()]

    # Processes.

    def add(self) -> Member:
        """Start one more member, and wait until it has joined."""
        network, name = self._open_network(), f"m{len(self._members) + 1}"
        if (self.directory / name).exists():
            raise ClusterError(f"{self.directory / name} exists already; give each LocalCluster a new directory")
        port = network.reserve()
        settings = self._settings | {"advertise": f"{HOST}:{port}"}
        member = Process(name, self.directory, settings, self._timeout_s, network.group)
        self._stack.callback(member.close)
        self._members.append(member)
        self._advertised[member] = f"{HOST}:{port}"
        network.add(name, port, member.port)
        self.start(member)
        return member

    def kill(self, member: Which) -> None:
        """End it with SIGKILL, frozen or not."""
        process = self._find(member)
        if not process.running:
            raise ClusterError(f"member {process.name} is not running, so it cannot be killed")
        process.kill()
        self._open_network().refuse(process.name)

    def stop(self, member: Which) -> None:
        """End it with SIGTERM, and wait for its orderly exit."""
        process = self._find(member)
        if process.frozen:
            raise ClusterError(f"member {process.name} is frozen; thaw it first, or kill it")
        status = process.terminate()
        self._open_network().refuse(process.name)
        if status:
            raise ClusterError(f"member {process.name} exited with status {status} on SIGTERM; see its log")

    def start(self, member: Which, *, wiped: bool = False, wait: bool = True) -> None:
        """Start it again on the same ports, with its data unless `wiped`. With `wait`, return once it is ready."""
        process = self._find(member)
        if wiped and not process.running and process.data_dir.exists():
            shutil.rmtree(process.data_dir)
        # One that has its data must find the others by its roster, as it would in production.
        seeds = [] if process.data_dir.exists() else [other for other in self._members if other.running]
        process.launch(self._advertised[seed] for seed in seeds)
        if wait:
            process.wait_ready()

    def restart(self, member: Which, *, wiped: bool = False) -> None:
        """Stop it in order if it is running, and start it again."""
        if self._find(member).running:
            self.stop(member)
        self.start(member, wiped=wiped)

    def freeze(self, member: Which) -> None:
        """Suspend it with SIGSTOP. Its sockets stay open, and it answers no one."""
        self._find(member).freeze()

    def thaw(self, member: Which) -> None:
        self._find(member).thaw()

    # The network.

    def partition(self, *groups: Which | Iterable[Which]) -> None:
        """Cut every link between groups. The members that no group names make one more group."""
        sides = [[self._find(m).name for m in ([group] if isinstance(group, Which) else group)] for group in groups]
        named = [name for side in sides for name in side]
        if repeated := [name for name in named if named.count(name) > 1]:
            raise ValueError(f"member {repeated[0]} is named twice; each belongs to one group")
        sides.append([member.name for member in self.members if member.name not in named])
        ways = [way for here, there in itertools.permutations(sides, 2) for way in itertools.product(here, there)]
        if not ways:
            raise ValueError("a partition needs members on at least two sides")
        self._open_network().cut(ways)

    def cut(self, sender: Which, receiver: Which, *, one_way: bool = False) -> None:
        """Silence the links between two members: both ways, or only what `sender` sends to `receiver`."""
        names = self._find(sender).name, self._find(receiver).name
        if names[0] == names[1]:
            raise ValueError(f"member {names[0]} has no link to itself; name two members")
        self._open_network().cut([names] if one_way else [names, (names[1], names[0])])

    def heal(self) -> None:
        """Lift every cut and partition. What they held back goes on, on connections that are still open."""
        self._open_network().heal()

    def reset_links(self, *members: Which) -> int:
        """Break TCP connections, losing what is in flight on them, and return how many.

        They are those of one member, those among several, or by default all.
        """
        names = {self._find(member).name for member in members}
        ways = itertools.permutations((member.name for member in self.members), 2)
        return self._open_network().reset(way for way in ways if len(names & set(way)) >= min(len(names), 2))

    def _open_network(self) -> Network:
        if self._network is None:
            raise ClusterError("the cluster is not running; use it inside `with LocalCluster() as cluster:`")
        return self._network

    def _find(self, which: Which) -> Process:
        self._open_network()
        for index, member in enumerate(self._members):
            if which in (member, member.name, index, index - len(self._members)):
                return member
        raise LookupError(f"{which!r} is not a member of this cluster, which has m1 to m{len(self._members)}")

    def _awake(self) -> list[Member]:
        if awake := [member for member in self.members if member.running and not member.frozen]:
            return awake
        raise ClusterError("every member is down or frozen; start or thaw one first")
