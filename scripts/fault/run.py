"""Carries out a plan on a cluster under traffic, and reports."""

import shutil
import time
from collections.abc import Iterable
from pathlib import Path
from random import Random

from fault import disks
from fault import history as histories
from fault.checker import Message, Verdict, check
from fault.history import History
from fault.plans import LEADER, Fault, Round
from fault.roster import Roster
from fault.traffic import Traffic
from qcluster.testing import ClusterError, LocalCluster

POLL_S = 0.1
PROGRESS_EVERY_S = 5
EXAMPLES = 5


class Run:
    def __init__(self, cluster: LocalCluster, history: History, options) -> None:
        self._cluster = cluster
        self._history = history
        self._traffic = Traffic(cluster.members, history, options.rate, options.queue_type)
        self._roster = Roster(cluster, history)
        self._calm_s = options.calm
        self._chance = Random(options.seed)
        self._began = self._said_at = time.monotonic()

    def carry_out(self, plan: Iterable[Round], limit_s: float) -> list[str]:
        """Starts no round after `limit_s`. Returns what went wrong that the history does not show."""
        problems = []
        try:
            self._traffic.start()
            try:
                self._inflict_all(plan, limit_s)
            except KeyboardInterrupt:
                self._say("interrupted; Ctrl-C again skips the result")
                problems.append("the run was interrupted")
                self._repair()
        except ClusterError as error:
            problems.append(str(error))
        self._say("draining")
        self._traffic.drain()
        if self._traffic.is_waiting:
            problems.append("a publish on an open channel was neither confirmed nor nacked")
        if self._traffic.crash:
            problems.append(f"the clients failed:\n{self._traffic.crash}")
        return problems + self._cluster.problems()

    def close(self) -> None:
        self._traffic.stop()
        self._history.close()

    def _inflict_all(self, plan: Iterable[Round], limit_s: float) -> None:
        self._say("messages are flowing")
        self._pause(self._calm_s)
        for one in plan:
            for index, fault in enumerate(one.faults):
                self._pause(one.gap_s if index else 0)
                self._inflict(fault)
            self._pause(one.hold_s)
            # A restart would hide a crash.
            problems = self._cluster.problems()
            self._repair()
            if problems or self._traffic.crash:
                raise ClusterError(f"stopped early: {'; '.join(problems) or 'the clients failed'}")
            self._pause(self._calm_s)
            if time.monotonic() - self._began > limit_s:
                return

    def _inflict(self, fault: Fault) -> None:
        cluster = self._cluster
        names = [cluster.leader.name if name == LEADER else name for name in fault.members]
        self._say(f"{fault.kind} {' '.join(names)}")
        self._history.record("fault", fault=fault.kind, members=names)
        match fault.kind:
            case "partition":
                cluster.partition(names)
            case "cut" | "cut-one-way":
                cluster.cut(*names, one_way=fault.kind == "cut-one-way")
            case "reset":
                cluster.reset_links(*names)
            case "flip":
                cluster.kill(*names)
                disks.flip_one_in_each(cluster[names[0]].data_dir, self._chance)
            case "wipe":
                cluster.kill(*names)
                shutil.rmtree(cluster[names[0]].data_dir)
            case "leave" | "forget" | "join":
                getattr(self._roster, fault.kind)(*names)
            case _:
                for name in names:
                    {"kill": cluster.kill, "stop": cluster.stop, "freeze": cluster.freeze}[fault.kind](name)

    def _repair(self) -> None:
        cluster = self._cluster
        self._history.record("repair")
        began = time.monotonic()
        cluster.heal()
        for member in cluster.members:
            if member.frozen:
                cluster.thaw(member)
            elif not member.running:
                cluster.start(member, wait=False)
        self._roster.restore()
        names = [member.name for member in cluster.wait_for_list(*cluster.members)]
        self._history.record("recovered", members=names)
        self._say(f"repaired; list {' '.join(names)} after {time.monotonic() - began:.1f} s")

    def _pause(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while (now := time.monotonic()) < deadline:
            if now - self._said_at > PROGRESS_EVERY_S:
                self._say("...")
            time.sleep(min(POLL_S, deadline - now))

    def _say(self, text: str) -> None:
        self._said_at, counts = time.monotonic(), self._traffic.counts
        tally = f"{counts['confirm']:>9,} confirmed {counts['deliver']:>9,} delivered"
        print(f"{self._said_at - self._began:7.1f} s {tally}   {text}", flush=True)


def run(cluster: LocalCluster, plan: Iterable[Round], output: Path, options) -> list[str]:
    """`options` is the parsed command line. Returns the reasons for which the run failed."""
    path = output / "history.jsonl"
    with cluster:
        names = [member.name for member in cluster.members]
        history = History(
            path, scenario=options.scenario, seed=options.seed, queue_type=options.queue_type, members=names
        )
        one = Run(cluster, history, options)
        try:
            problems = one.carry_out(plan, options.minutes * 60)
        finally:
            one.close()
            for member in cluster.members:
                shutil.copy(member.log_path, output)
    verdict = check(histories.read(path))
    print(f"\n{table(verdict)}\n\nThe history and the members' logs are in {output}", flush=True)
    return problems + failures(verdict, options.max_stall)


def table(verdict: Verdict) -> str:
    stall = verdict.stall
    rows = [
        ("published", f"{verdict.published:,}", f"{verdict.nacked:,} nacked"),
        ("confirmed", f"{verdict.confirmed:,}", ""),
        ("lost", f"{len(verdict.lost):,}", _examples(verdict.lost)),
        ("duplicated", f"{len(verdict.duplicated):,}", ""),
        ("  not flagged", f"{len(verdict.unflagged):,}", _examples(verdict.unflagged)),
        ("reordered", f"{len(verdict.reordered):,}", _examples(verdict.reordered)),
        ("misplaced", f"{len(verdict.misplaced):,}", _examples(verdict.misplaced)),
        ("longest stall", f"{stall.seconds:.2f} s", f"{' to '.join(stall.path)}, at {stall.began_s:.1f} s")
        if stall
        else ("longest stall", "-", ""),
    ]
    return "\n".join(f"{label:14}{value:>11}   {note}".rstrip() for label, value, note in rows)


def failures(verdict: Verdict, max_stall_s: float) -> list[str]:
    found = []
    if verdict.lost:
        found.append(f"confirmed messages were lost: {len(verdict.lost):,}")
    if verdict.unflagged:
        found.append(f"messages were repeated without the redelivered flag: {len(verdict.unflagged):,}")
    if verdict.misplaced:
        found.append(f"messages of a stream were at the wrong offset: {len(verdict.misplaced):,}")
    if verdict.stall and verdict.stall.seconds > max_stall_s:
        found.append(f"the longest stall is over {max_stall_s:g} s")
    return found


def _examples(messages: list[Message]) -> str:
    shown = [f"{publisher} {number}" for publisher, number in messages[:EXAMPLES]]
    return ", ".join(shown + ["..."] * (len(messages) > EXAMPLES))
