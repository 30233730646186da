"""Judges a history. It knows nothing of the run but the events."""

import itertools
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from fault.history import VERSION, Event

# A publisher's name and a number.
Message = tuple[str, int]
# The member that took the publishes, and the member of their lone consumer.
Path = tuple[str, str]


@dataclass(frozen=True)
class Stall:
    seconds: float
    path: Path
    # From the start of the history.
    began_s: float


@dataclass(frozen=True)
class Verdict:
    published: int
    confirmed: int
    nacked: int
    # Confirmed, and never delivered.
    lost: list[Message]
    # Delivered more than once.
    duplicated: list[Message]
    # Delivered more than once without the flag. Clients read at their own pace, so a flagged copy may come first.
    unflagged: list[Message]
    # First delivered, unflagged, to a lone consumer after a later one of the same publishing channel.
    reordered: list[Message]
    # In a stream: at two offsets, at another's, or not at the one that its reader was due.
    misplaced: list[Message]
    stall: Stall | None


def check(events: Iterable[Event]) -> Verdict:
    events = iter(events)
    start = next(events, {})
    if (start.get("event"), start.get("version")) != ("start", VERSION):
        raise ValueError(f"a history must begin with a start event of version {VERSION}")
    stalls = _Stalls(start["members"], start["time"])
    # Queues with one consumer, and its member.
    lone: dict[str, str] = {}
    # The member and channel that each message was published on.
    origins: dict[Message, tuple[str, int]] = {}
    confirmed: set[Message] = set()
    deliveries: Counter[Message] = Counter()
    unflagged: Counter[Message] = Counter()
    highest: dict[tuple[str, int, str], int] = {}
    streams = _Streams()
    reordered, nacked = [], 0
    for event in events:
        message = (event.get("publisher"), event.get("number"))
        match event["event"]:
            case "queue" if len(event["members"]) == 1:
                lone[event["queue"]] = event["members"][0]
            case "publish":
                origins[message] = event["member"], event["channel"]
            case "confirm":
                confirmed.add(message)
            case "nack":
                nacked += 1
            case "deliver":
                if "offset" in event:
                    streams.read(message, event["consumer"], event["queue"], event["offset"])
                    # Every reader gets every message.
                    if message in deliveries:
                        continue
                deliveries[message] += 1
                unflagged[message] += not event["redelivered"]
                if event["queue"] in lone and message in origins:
                    member, channel = origins[message]
                    stalls.progress((member, lone[event["queue"]]), event["time"])
                    if deliveries[message] == 1 and not event["redelivered"]:
                        key = event["publisher"], channel, event["queue"]
                        highest[key] = max(highest.get(key, 0), event["number"])
                        if event["number"] < highest[key]:
                            reordered.append(message)
            case "load" | "recovered":
                stalls.watch(lone.values(), event["time"])
            case "fault":
                stalls.excuse(event["members"], event["time"])
            case "drain":
                stalls.excuse(start["members"], event["time"])
    return Verdict(
        published=len(origins),
        confirmed=len(confirmed),
        nacked=nacked,
        lost=sorted(confirmed - deliveries.keys()),
        duplicated=sorted(message for message, count in deliveries.items() if count > 1),
        unflagged=sorted(message for message, count in unflagged.items() if count > 1),
        reordered=reordered,
        misplaced=sorted(streams.misplaced),
        stall=stalls.longest,
    )


class _Streams:
    def __init__(self) -> None:
        self.misplaced: set[Message] = set()
        self._places: dict[Message, tuple[str, int]] = {}
        self._messages: dict[tuple[str, int], Message] = {}
        self._due: Counter[tuple[str, str]] = Counter()

    def read(self, message: Message, consumer: str, queue: str, offset: int) -> None:
        place = queue, offset
        known = self._places.setdefault(message, place), self._messages.setdefault(place, message)
        if known != (place, message) or offset != self._due[consumer, queue]:
            self.misplaced.add(message)
        self._due[consumer, queue] = offset + 1


class _Stalls:
    """The longest time without a delivery on any path, while no fault touched either of its ends."""

    def __init__(self, members: list[str], start: float) -> None:
        self.longest: Stall | None = None
        self._members = members
        self._start = start
        self._waiting_since: dict[Path, float] = {}

    def watch(self, consumers: Iterable[str], now: float) -> None:
        for path in itertools.product(self._members, consumers):
            self._waiting_since.setdefault(path, now)

    def progress(self, path: Path, now: float) -> None:
        if (since := self._waiting_since.get(path)) is not None:
            if self.longest is None or now - since > self.longest.seconds:
                self.longest = Stall(now - since, path, since - self._start)
            self._waiting_since[path] = now

    def excuse(self, members: list[str], now: float) -> None:
        for path in [path for path in self._waiting_since if not set(path).isdisjoint(members)]:
            self.progress(path, now)
            del self._waiting_since[path]
