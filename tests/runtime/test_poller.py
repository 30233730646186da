"""When the poller pauses to gather input, and when it does not."""

import socket

import pytest

from qcluster.runtime import poller as module
from qcluster.runtime.poller import SMALL_PASS_BYTES, Poller


@pytest.fixture
def pauses(monkeypatch):
    """Time stands still, so a burst lasts for as long as there is input."""
    pauses = []
    monkeypatch.setattr(module, "time", type("Clock", (), {"monotonic": lambda: 0.0, "sleep": pauses.append}))
    return pauses


def read_all(writes, peers):
    """Each read is followed at once by the next write, on the next connection in turn. Returns what was read."""
    poller, pairs, reads, writes = Poller(), [socket.socketpair() for _ in range(peers)], [], list(writes)

    def read(ours):
        reads.append(ours.recv(1 << 20))
        if writes:
            pairs[len(reads) % peers][1].sendall(writes.pop(0))
        return len(reads[-1])

    for ours, _ in pairs:
        poller.watch(ours.fileno(), lambda ours=ours: read(ours))
    pairs[0][1].sendall(writes.pop(0))
    poller._read_burst()
    poller.close()
    for end in (end for pair in pairs for end in pair):
        end.close()
    return reads


@pytest.mark.parametrize(
    ("size", "peers", "expected"),
    [(100, 1, 3), (SMALL_PASS_BYTES, 1, 0), (100, 2, 0)],
    ids=["small writes of one peer", "large writes", "peers that take turns"],
)
def test_it_pauses_only_for_a_peer_that_streams_small_writes(pauses, size, peers, expected):
    writes = [bytes([number]) * size for number in range(4)]
    assert read_all(writes, peers) == writes
    assert len(pauses) == expected
