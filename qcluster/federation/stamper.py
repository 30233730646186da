"""Writes into a message's headers that it has crossed a link, as RabbitMQ does, and applies the hop rule."""

from __future__ import annotations

from typing import Final, final

from qcluster.topology.hops import RECEIVED_FROM, HopRule
from qcluster.wire.headers import with_entries
from qcluster.wire.properties import PropertyScan, join_properties, read_shortstr, split_properties
from qcluster.wire.tables import Table, decode_value, encode_table, encode_value, join_table, split_table

MAX_CACHED_TRAILS: Final = 256
# A publisher can make a trail as long as a frame.
MAX_CACHED_TRAIL_BYTES: Final = 2048
_ORIGINAL: Final = b"x-original-"


def read_address(arrival: bytes) -> tuple[str, str]:
    """An *arrival* is the end of a Basic.Deliver: the redelivered flag, the exchange and the routing key."""
    return read_shortstr(arrival, 1), read_shortstr(arrival, 2 + arrival[1])


@final
class Stamper:
    def __init__(self, origin: Table, rule: HopRule | None, trusts_user_id: bool) -> None:
        """`origin` describes the upstream. The link of a queue has no hop rule."""
        # The encoded trail that the last message came with, if it had one.
        self.old_trail = b""
        self._origin = origin
        self._rule = rule
        self._trusts_user_id = trusts_user_id
        self._arrival = b""
        self._entries = b""
        self._trails: dict[tuple[bytes, bool], bytes] = {}

    def stamp(self, properties: bytes, scan: PropertyScan, arrival: bytes) -> bytes:
        """The new properties, or nothing if the message must go no further."""
        self.old_trail = b""
        is_queue = self._rule is None
        if (
            scan.has_hops
            or (scan.user_id_at and not self._trusts_user_id)
            or (is_queue and (scan.has_routing_headers or properties.find(_ORIGINAL) >= 0))
        ):
            return self._rewrite(properties, arrival)
        if not self._entries or (arrival != self._arrival if is_queue else arrival[0] != self._arrival[0]):
            self._arrival = arrival
            self._entries = encode_table(self._first_headers(arrival))[4:]
        return with_entries(properties, self._entries)

    def _first_headers(self, arrival: bytes) -> Table:
        headers: Table = {RECEIVED_FROM: self._extend([], arrival[0] & 1 != 0)}
        if self._rule is None:
            headers["x-original-exchange"], headers["x-original-routing-key"] = read_address(arrival)
        return headers

    def _rewrite(self, properties: bytes, arrival: bytes) -> bytes:
        values = split_properties(properties)
        if not self._trusts_user_id:
            values.pop("user_id", None)
        headers = split_table(values["headers"]) if "headers" in values else {}
        if self._rule is None and "CC" in headers:
            # It would route the message to other queues.
            headers["x-original-cc"] = headers.pop("CC")
        old_trail = headers.get(RECEIVED_FROM, b"")
        if old_trail.startswith(b"A"):
            self.old_trail = old_trail
            headers[RECEIVED_FROM] = self._next_trail(old_trail, arrival[0] & 1 != 0)
            if not headers[RECEIVED_FROM]:
                return b""
        else:
            headers.update(split_table(encode_table(self._first_headers(arrival))))
        values["headers"] = join_table(headers)
        return join_properties(values)

    def _next_trail(self, old_trail: bytes, is_redelivered: bool) -> bytes:
        trail = self._trails.get((old_trail, is_redelivered))
        if trail is None:
            hops: list[object] = decode_value(old_trail)
            # An upstream without the federation plugin does not apply the rule.
            is_allowed = self._rule is None or self._rule.allows(hops)
            trail = encode_value(self._extend(hops, is_redelivered)) if is_allowed else b""
            if len(self._trails) >= MAX_CACHED_TRAILS:
                self._trails.clear()
            if len(old_trail) <= MAX_CACHED_TRAIL_BYTES:
                self._trails[old_trail, is_redelivered] = trail
        return trail

    def _extend(self, hops: list[object], is_redelivered: bool) -> list[object]:
        hop: Table = {**self._origin, "redelivered": is_redelivered}
        if self._rule is not None:
            return [hop, *hops]
        # A message may move between queues any number of times, so each has one entry, with a count.
        hop["visit-count"] = 1
        trail: list[object] = [hop]
        for old in hops:
            if isinstance(old, dict) and old.get("uri") == hop["uri"] and old.get("queue") == hop["queue"]:
                visits = old.get("visit-count")
                hop["visit-count"] = visits + 1 if isinstance(visits, int) and 0 < visits < 1 << 62 else 1
            else:
                trail.append(old)
        return trail
