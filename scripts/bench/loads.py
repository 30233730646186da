"""Message rates and latencies, from the load generator in amqpload.c."""

import contextlib
import functools
import json
import subprocess
import tempfile
from pathlib import Path

from bench.brokers import BenchmarkError, Brokers, Cluster
from bench.report import describe_rounds, report

PERSISTENT = "persistent=1 window=5000"
PACED = "per_write=1 ack_every=1 rate="
# name: (members, options of amqpload.c). Publishers use the first member, consumers the last.
LOADS = {
    "transient": (1, ""),
    "unbatched": (1, "per_write=1 ack_every=1"),
    "persistent": (1, PERSISTENT),
    "topic": (1, "keys=10000 publishers=4 consumers=4"),
    "large": (1, "size=65536 window=100 prefetch=100 ack_every=10 per_write=5"),
    "lockstep": (1, "window=1 ack_every=1"),
    "p99-1000": (1, PACED + "1000"),
    "p99-5000": (1, PACED + "5000"),
    "relay": (3, ""),
    "relay-persistent": (3, PERSISTENT),
    "quorum": (3, PERSISTENT + " quorum=1"),
    "relay-p99-1000": (3, PACED + "1000"),
    "relay-p99-5000": (3, PACED + "5000"),
}


def measure_loads(brokers: Brokers, names: list[str], rounds: int, seconds: int) -> None:
    for size in sorted({LOADS[name][0] for name in names}):
        with contextlib.ExitStack() as stack:
            clusters = [stack.enter_context(make(size)) for make in brokers.values()]
            for name in (name for name in names if LOADS[name][0] == size):
                options = f"seconds={seconds} {LOADS[name][1]}"
                figure, unit = ("p99_us", " µs") if PACED in options else ("per_second", "/s")
                # In turn within each round, so that a slow spell of the machine hits both.
                figures = [[run_load(one, options)[figure] for one in clusters] for _ in range(rounds)]
                report(name, describe_rounds(list(brokers), figures, unit))


def run_load(cluster: Cluster, options: str) -> dict[str, float]:
    command = [load_generator(), f"port={cluster.ports[0]}", f"consume_port={cluster.ports[-1]}", *options.split()]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    if run.returncode == 0:
        result = json.loads(run.stdout)
        if not result["reordered"] and not result["nacked"]:
            return result
    raise BenchmarkError(f"'{options}' failed on {type(cluster).__name__}: {run.stdout.strip()} {run.stderr.strip()}")


def load_generator(name: str = "amqpload") -> str:
    return f"{_compiled(name).name}/{name}"


@functools.cache
def _compiled(name: str) -> tempfile.TemporaryDirectory[str]:
    scratch = tempfile.TemporaryDirectory()
    subprocess.run(["cc", "-O2", "-o", f"{scratch.name}/{name}", Path(__file__).with_name(f"{name}.c")], check=True)
    return scratch
