"""Checks passwords off the loop, remembers those that were right, and slows whoever keeps guessing."""

from __future__ import annotations

import hmac
import ipaddress
import logging
from functools import partial

import attrs

from qcluster.config import MemberConfig
from qcluster.loop.loop import Loop
from qcluster.loop.pending import Pending, sleep, spawn
from qcluster.topology import passwords
from qcluster.topology.defaults import GUEST
from qcluster.topology.entities import User
from qcluster.topology.topology import Topology
from qcluster.wire.text import encode_text

log = logging.getLogger(__name__)

WORKER = "passwords"
# Longer than scrypt takes, so that the time of a refusal does not tell whether the user exists.
REFUSAL_S = 0.25
MAX_PENALTY_S = 2.0
# An attempt that would wait longer for its turn is refused unchecked.
MAX_WAIT_S = 6.0
FORGIVEN_AFTER_S = 60.0
MAX_SUSPECTS = 10_000
# With this many of a user's passwords being hashed, only an address that has none among them may add one.
MAX_GUESSES_IN_LINE = 4


@attrs.define
class _Penalty:
    gap_s: float
    next_at: float


@attrs.frozen
class _Hashing:
    host: str
    is_right: Pending[bool]


class Logins:
    def __init__(self, loop: Loop, config: MemberConfig, topology: Topology) -> None:
        self.failures = 0
        self._loop = loop
        self._config = config
        self._topology = topology
        # For each user, the stored hash and a quick digest of the password that matched it.
        self._proven: dict[str, tuple[str, bytes]] = {}
        # By stored hash, then by quick digest.
        self._hashing: dict[str, dict[bytes, _Hashing]] = {}
        # By host and user.
        self._penalties: dict[tuple[str, str], _Penalty] = {}
        # By host, user and password.
        self._turns: dict[tuple[str, str, str], Pending[None]] = {}

    def check(self, user: str, password: str, remote_host: str) -> Pending[bool]:
        """Done at once for a password that was right before."""
        verdict: Pending[bool] = Pending(self._loop)
        spawn(self._judge(user[:255], password, remote_host, verdict))
        return verdict

    def may_log_in(self, user: str, remote_host: str) -> bool:
        """For a client that has proved its name by other means."""
        return self._topology.get(User, user) is not None and (user != GUEST or is_loopback(remote_host))

    async def hash(self, password: str) -> tuple[str, str]:
        """The hash of a new password, and its algorithm."""
        algorithm = passwords.BY_SETTING[self._config.password_hashing]
        random = self._loop.random.randbytes(passwords.RANDOM_BYTES)
        hashed: Pending[str] = Pending(self._loop)
        self._loop.run_blocking(WORKER, partial(passwords.hash_password, password, algorithm, random), hashed.resolve)
        return await hashed, algorithm

    async def _judge(self, user: str, password: str, remote_host: str, verdict: Pending[bool]) -> None:
        suspect = (remote_host, user)
        turn = self._turns.get((*suspect, password)) or self._take_turn(suspect, password)
        if turn is not None:
            await turn
        refuse_at = self._loop.now + REFUSAL_S
        if turn is not None:
            if self.may_log_in(user, remote_host) and await self._matches(user, password, remote_host):
                self._penalties.pop(suspect, None)
                verdict.resolve(True)
                return
            self._penalise(suspect)
            log.warning("failed login as %r from %s", user, remote_host)
        self.failures += 1
        await sleep(self._loop, max(refuse_at - self._loop.now, 0))
        verdict.resolve(False)

    def _take_turn(self, suspect: tuple[str, str], password: str) -> Pending[None] | None:
        """Passwords go one at a time, right ones too, or a guesser would only have to not wait for refusals.

        Attempts with the same one share a turn, so a crowd of clients is not refused for one that is out of date.
        """
        now, penalty = self._loop.now, self._penalties.get(suspect)
        wait_s = max(penalty.next_at - now, 0) if penalty else 0
        if wait_s > MAX_WAIT_S:
            return None
        if penalty and not self._is_forgiven(penalty):
            penalty.next_at = now + wait_s + penalty.gap_s
        turn: Pending[None] = Pending(self._loop)
        if wait_s:
            self._turns[*suspect, password] = turn
            self._loop.call_later(wait_s, lambda: self._turns.pop((*suspect, password)).resolve(None))
        else:
            turn.resolve(None)
        return turn

    def _is_forgiven(self, penalty: _Penalty) -> bool:
        return penalty.next_at + FORGIVEN_AFTER_S < self._loop.now

    def _penalise(self, suspect: tuple[str, str]) -> None:
        now = self._loop.now
        penalty = self._penalties.pop(suspect, None)
        if penalty is None or self._is_forgiven(penalty):
            penalty = _Penalty(REFUSAL_S / 2, now + REFUSAL_S)
        penalty.gap_s = min(2 * penalty.gap_s, MAX_PENALTY_S)
        self._penalties[suspect] = penalty
        if len(self._penalties) > MAX_SUSPECTS:
            del self._penalties[next(iter(self._penalties))]

    async def _matches(self, user: str, password: str, host: str) -> bool:
        account = self._topology.get(User, user)
        assert account is not None
        stored = account.password_hash
        verify = partial(passwords.has_password, stored, account.hashing_algorithm, password)
        if account.hashing_algorithm != passwords.SCRYPT:
            return verify()
        digest = hmac.digest(self._config.secret, encode_text(stored + password), "sha256")
        if (proven := self._proven.get(user)) and proven[0] == stored:
            return hmac.compare_digest(proven[1], digest)
        # A thousand clients that reconnect together cost one hash.
        running = self._hashing.setdefault(stored, {})
        if digest not in running:
            if len(running) >= MAX_GUESSES_IN_LINE and any(each.host == host for each in running.values()):
                return False
            running[digest] = _Hashing(host, Pending(self._loop))
            self._loop.run_blocking(WORKER, verify, partial(self._hashed, user, stored, digest))
        is_right = await running[digest].is_right
        now = self._topology.get(User, user)
        return is_right and now is not None and now.password_hash == stored

    def _hashed(self, user: str, stored: str, digest: bytes, is_right: bool) -> None:
        if is_right:
            self._proven[user] = (stored, digest)
        self._hashing[stored].pop(digest).is_right.resolve(is_right)
        if not self._hashing[stored]:
            del self._hashing[stored]


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return False
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback
