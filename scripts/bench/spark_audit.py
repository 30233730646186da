#!/usr/bin/env python3
"""Times the audit of a history and of one ten times as long, with the same driver memory.

Spark runs in one JVM, so that memory also has to do for the executors. A first, small audit warms the JVM up and is not
counted. It exits 1 if an audit misses what was planted, or the longer takes over 12 times as long.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

# Last, so that an installed qcluster is preferred to the checkout's.
sys.path.append(str(Path(__file__).resolve().parents[2]))

from qcluster.spark.session import start_session

GROWTH = 10
MAX_RATIO = 12
WARM_UP_EVENTS = 100_000
EVENTS_PER_MESSAGE = 4
# In each run of so many messages one is lost, one repeated and one overtaken.
PERIOD = 1000
LOST, REPEATED, LATE = 100, 300, 500


def write_history(path: Path, events: int) -> int:
    """One publisher, queue and consumer, which is the hardest to spread over tasks. Returns the count of each fault."""
    periods = max(events // EVENTS_PER_MESSAGE // PERIOD, 1)
    with path.open("w") as file:
        file.write('{"time":1e9,"event":"start","version":1,"members":["m1","m2"]}\n')
        file.write('{"time":1e9,"event":"queue","queue":"work","members":["m2"]}\n')
        for number in range(periods * PERIOD):
            now = 1e9 + number / 5000
            sent = f'"member":"m1","publisher":"p","number":{number},"queue":"work"'
            file.write(f'{{"time":{now:.6f},"event":"publish",{sent},"channel":1}}\n')
            file.write(f'{{"time":{now + 5e-5:.6f},"event":"confirm",{sent}}}\n')
            unusual = {LOST: [], REPEATED: [number, number], LATE: [], LATE + 1: [number, number - 1]}
            for each in unusual.get(number % PERIOD, [number]):
                got = f'"time":{now + 1e-4:.6f},"member":"m2","consumer":"c","publisher":"p","number":{each}'
                file.write(f'{{{got},"queue":"work","event":"deliver","redelivered":false}}\n')
                file.write(f'{{{got},"queue":"work","event":"ack"}}\n')
    return periods


def time_audit(spark, events: int, label: str) -> float:
    from qcluster.spark.audit import audit_history, read_history

    with tempfile.TemporaryDirectory(prefix="qcluster-audit-") as directory:
        history = Path(directory, "history.jsonl")
        planted = write_history(history, events)
        began = time.monotonic()
        totals = audit_history(read_history(spark, str(history)), f"{directory}/audit")
        seconds = time.monotonic() - began
    found = [totals[kind] for kind in ("lost", "duplicated", "reordered")]
    if found != [planted] * 3:
        sys.exit(f"{planted} of each were planted, but the audit found lost, duplicated and reordered: {found}")
    print(f"{label:8}{events:>12,} events {seconds:7.1f} s {events / seconds:>10,.0f}/s", flush=True)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--events", type=int, default=1_000_000, help="in the shorter history; default: %(default)s")
    parser.add_argument("--driver-memory", default="1g", help="default: %(default)s")
    options = parser.parse_args()
    spark = start_session(config={"spark.driver.memory": options.driver_memory})
    try:
        time_audit(spark, min(WARM_UP_EVENTS, options.events), "warm-up")
        short = time_audit(spark, options.events, "short")
        ratio = time_audit(spark, GROWTH * options.events, "long") / short
    finally:
        spark.stop()
    print(f"ratio {ratio:.1f}, with {options.driver_memory} of driver memory; at most {MAX_RATIO} passes")
    sys.exit(ratio > MAX_RATIO)


if __name__ == "__main__":
    main()
