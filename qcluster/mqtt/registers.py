"""A map that every member holds and stores, in which the last write of a key wins. It does not pass through the leader.

A write goes straight to every member. When a lane opens or closes, members compare digests and send each other the
buckets that differ. A delete leaves a tombstone, which stays until the whole roster has had time to store it,
or until too many later ones have come.
"""

from __future__ import annotations

import hashlib
import logging
import struct
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from qcluster.cluster.cluster import Cluster
from qcluster.cluster.lane import Lane
from qcluster.loop.loop import Batcher
from qcluster.loop.pending import Pending, spawn
from qcluster.storage.disk import StorageError
from qcluster.storage.topology_file import TopologyFile
from qcluster.topology.entities import VirtualHost
from qcluster.topology.topology import Update
from qcluster.wire.cluster_methods import Digest, Writes
from qcluster.wire.errors import AmqpError, Reply
from qcluster.wire.tables import decode_table, encode_table
from qcluster.wire.text import decode_text, encode_text

log = logging.getLogger(__name__)

FORMAT = 1
WORKER = "mqtt"
BUCKETS = 256
BUCKETS_SWEPT_PER_TICK = 2
TOMBSTONE_S = 60.0
# For each kind, so that a flood of one does not push out the other.
MAX_TOMBSTONES = 100_000
MAX_TOMBSTONE_BYTES = 16 << 20
# The share of those limits that is left after making room, so that sorting is rare.
TOMBSTONES_KEPT = 0.98
FRAME_BYTES = 1 << 20

RETAINED, SESSION = 1, 2

# The stamp, the time of expiry or 0, and the lengths of the key and the value. With the stamp first, the later of two
# entries is the greater as bytes, and equal stamps are decided alike everywhere.
_HEAD = struct.Struct(">QQII")
_DIGEST = struct.Struct(f">{BUCKETS}Q")

# Takes the virtual host, the name, and the value before and after. Empty is absent.
Watcher = Callable[[str, bytes, bytes, bytes], None]


class Registers(Batcher):
    def __init__(self, cluster: Cluster, file: TopologyFile) -> None:
        super().__init__(cluster.loop)
        self.watchers: dict[int, Watcher] = {}
        self._cluster = cluster
        self._file = file
        self._buckets: list[dict[bytes, bytes]] = [{} for _ in range(BUCKETS)]
        self._digests = [0] * BUCKETS
        self._tombstones: defaultdict[int, dict[bytes, bytes]] = defaultdict(dict)
        self._tombstone_bytes: Counter[int] = Counter()
        self._has_warned = False
        self._stamp = 0
        self._unsent: dict[bytes, bytes] = {}
        self._unsaved: dict[bytes, bytes | None] = {}
        self._saving: Pending[None] | None = None
        self._next_save: Pending[None] = Pending(self.loop)
        self._safe: Pending[None] | None = None
        self._swept = 0
        self._whole_since = self.loop.now
        cluster.traffic.on(Writes, self._on_writes)
        cluster.traffic.on(Digest, self._on_digest)
        cluster.traffic.on_open.append(lambda lane: lane.send(self._digest(False)))
        # The member that has gone may have told only some of the others about its last writes.
        cluster.traffic.on_close.append(lambda lane: cluster.traffic.broadcast(self._digest(True)))
        cluster.topology.watchers.append(self._follow_topology)
        cluster.on_tick.append(self._sweep)

    def load(self) -> None:
        """Blocks, so it is for start-up."""
        entries, summary = self._file.load()
        if summary is not None and (found := decode_table(summary)["format"]) > FORMAT:
            raise StorageError(f"the MQTT state has format {found}, and this qcluster reads up to {FORMAT}; upgrade it")
        for entry in entries:
            self._merge(entry)
        self._unsaved.clear()

    def get(self, kind: int, vhost: str, name: bytes) -> bytes:
        key = _key(kind, vhost, name)
        return _value_of(self._buckets[_bucket_of(key)].get(key))

    def put(self, kind: int, vhost: str, name: bytes, value: bytes, expires_ms: int = 0) -> None:
        """An empty value deletes."""
        self._write(_key(kind, vhost, name), value, expires_ms)

    def saved(self) -> Pending[None]:
        """Resolves once what this member holds now is on its disk."""
        if self._unsaved or self._saving is not None:
            return self._saving if self._saving is not None and not self._unsaved else self._next_save
        done: Pending[None] = Pending(self.loop)
        done.resolve(None)
        return done

    def safe(self) -> Pending[None]:
        """Resolves once this turn's writes are on this member's disk, and the other members have them."""
        if self._safe is None:
            self._safe = Pending(self.loop)
            self.schedule()
        return self._safe

    def flush(self) -> None:
        for writes in _frames(self._unsent.values()):
            self._cluster.traffic.broadcast(writes)
        self._unsent = {}
        for kind in self._tombstones:
            self._limit_tombstones(kind)
        if self._safe is not None:
            safe, self._safe = self._safe, None
            spawn(self._make_safe(safe, self.saved()))
        if self._unsaved and self._saving is None:
            save = partial(self._file.save, self._unsaved, encode_table({"format": FORMAT}))
            self._unsaved, self._saving, self._next_save = {}, self._next_save, Pending(self.loop)
            self.loop.run_blocking(WORKER, save, self._save_ended)

    async def _make_safe(self, safe: Pending[None], saved: Pending[None]) -> None:
        await self._cluster.traffic.propagate()
        await saved
        safe.resolve(None)

    def _save_ended(self, _: None) -> None:
        assert self._saving is not None
        self._saving.resolve(None)
        self._saving = None
        self.schedule()

    def _write(self, key: bytes, value: bytes, expires_ms: int) -> None:
        stamp = max(self._stamp + 1, self.loop.wall_ms * 1000)
        entry = self._unsent[key] = _entry(stamp, expires_ms if value else self.loop.wall_ms, key, value)
        self._merge(entry)

    def _merge(self, entry: bytes) -> None:
        stamp, _, key_bytes, _ = _HEAD.unpack_from(entry)
        key = entry[_HEAD.size : _HEAD.size + key_bytes]
        self._stamp = max(self._stamp, stamp)
        if entry > self._buckets[_bucket_of(key)].get(key, b""):
            self._replace(key, entry)

    def _replace(self, key: bytes, entry: bytes | None) -> None:
        index = _bucket_of(key)
        old = self._buckets[index].pop(key, None)
        if entry is not None:
            self._buckets[index][key] = entry
        self._digests[index] ^= _hash(old) ^ _hash(entry)
        self._unsaved[key] = entry
        self.schedule()
        before, after = _value_of(old), _value_of(entry)
        self._tombstone_bytes[key[0]] -= len(self._tombstones[key[0]].pop(key, b""))
        if entry is not None and not after:
            self._tombstones[key[0]][key] = entry
            self._tombstone_bytes[key[0]] += len(entry)
        if before or after:
            name_at = 2 + key[1]
            self.watchers[key[0]](decode_text(key, 2, name_at), key[name_at:], before, after)

    def _limit_tombstones(self, kind: int) -> None:
        """The oldest go, by their stamps, so that members keep much the same ones."""
        tombstones = self._tombstones[kind]

        def fullness() -> float:
            return max(len(tombstones) / MAX_TOMBSTONES, self._tombstone_bytes[kind] / MAX_TOMBSTONE_BYTES)

        if fullness() <= 1:
            return
        if not self._has_warned and (absent := self._cluster.absent()):
            self._has_warned = True
            log.warning("too many MQTT deletes to remember for %s, whose return may undo some", ", ".join(absent))
        for entry in sorted(tombstones.values()):
            if fullness() <= TOMBSTONES_KEPT:
                break
            self._replace(entry[_HEAD.size :], None)

    def _digest(self, wants_yours: bool) -> Digest:
        return Digest(_DIGEST.pack(*self._digests), wants_yours)

    def _on_digest(self, lane: Lane, digest: Digest) -> None:
        if len(digest.buckets) != _DIGEST.size:
            raise AmqpError(Reply.FRAME_ERROR, "a digest has the wrong length")
        differing = [at for at, theirs in enumerate(_DIGEST.unpack(digest.buckets)) if theirs != self._digests[at]]
        for writes in _frames(entry for at in differing for entry in self._buckets[at].values()):
            lane.send(writes)
        if differing and digest.wants_yours:
            lane.send(self._digest(False))

    def _on_writes(self, lane: Lane, writes: Writes) -> None:
        data, at = writes.entries, 0
        while at < len(data):
            end = at + _HEAD.size
            if end > len(data) or (end := end + sum(_HEAD.unpack_from(data, at)[2:])) > len(data):
                raise AmqpError(Reply.FRAME_ERROR, "a register's entry is cut short")
            self._merge(data[at:end])
            at = end

    def _sweep(self) -> None:
        if self._cluster.absent() or not self._cluster.readiness.ready().is_done:
            self._whole_since = self.loop.now
        may_forget = self.loop.now - self._whole_since > TOMBSTONE_S
        self._has_warned &= not may_forget
        for _ in range(BUCKETS_SWEPT_PER_TICK):
            self._swept = (self._swept + 1) % BUCKETS
            for key, entry in list(self._buckets[self._swept].items()):
                stamp, expires_ms, _, value_bytes = _HEAD.unpack_from(entry)
                if value_bytes and 0 < expires_ms < self.loop.wall_ms:
                    # Every member makes the same one, so it need not be sent.
                    self._merge(_entry(stamp + 1, expires_ms, key, b""))
                elif not value_bytes and may_forget and self.loop.wall_ms - expires_ms > TOMBSTONE_S * 1000:
                    self._replace(key, None)

    def _follow_topology(self, updates: list[Update]) -> None:
        for old, new in updates:
            if isinstance(old, VirtualHost) and new is None:
                prefixes = tuple(_key(kind, old.name, b"") for kind in self.watchers)
                for key, entry in [item for bucket in self._buckets for item in bucket.items()]:
                    if key.startswith(prefixes) and _value_of(entry):
                        self._write(key, b"", 0)


def _key(kind: int, vhost: str, name: bytes) -> bytes:
    encoded = encode_text(vhost)
    return bytes([kind, len(encoded)]) + encoded + name


def _entry(stamp: int, expires_ms: int, key: bytes, value: bytes) -> bytes:
    return _HEAD.pack(stamp, expires_ms, len(key), len(value)) + key + value


def _value_of(entry: bytes | None) -> bytes:
    return entry[_HEAD.size + _HEAD.unpack_from(entry)[2] :] if entry else b""


def _bucket_of(key: bytes) -> int:
    return zlib.crc32(key) % BUCKETS


def _hash(entry: bytes | None) -> int:
    return int.from_bytes(hashlib.blake2b(entry, digest_size=8).digest()) if entry else 0


def _frames(entries: Iterable[bytes]) -> Iterator[Writes]:
    batch = bytearray()
    for entry in entries:
        batch += entry
        if len(batch) >= FRAME_BYTES:
            yield Writes(bytes(batch))
            batch.clear()
    if batch:
        yield Writes(bytes(batch))
