"""Which policy, and which operator policy, applies to a queue or exchange."""

from __future__ import annotations

import bisect
import json
from collections.abc import Iterable
from typing import Any

import attrs

from qcluster.topology.entities import Key, Policy
from qcluster.topology.patterns import finds

_EXCHANGE = "exchange"
# For each value of apply-to, the types of queue that it covers.
APPLY_TO = {
    "all": ("classic", "quorum", "stream", _EXCHANGE),
    "queues": ("classic", "quorum", "stream"),
    "classic_queues": ("classic",),
    "quorum_queues": ("quorum",),
    "streams": ("stream",),
    "exchanges": (_EXCHANGE,),
}


@attrs.frozen
class AppliedPolicy:
    name: str = ""
    operator_name: str = ""
    # The two together. Do not change it.
    definition: dict[str, Any] = attrs.Factory(dict)


NO_POLICY = AppliedPolicy()


class Policies:
    def __init__(self, policies: Iterable[Policy] = ()) -> None:
        # By virtual host and whether they are an operator's; the highest priority first.
        self._ranked: dict[tuple[str, bool], list[Policy]] = {}
        self._applied: dict[tuple[Policy | None, Policy | None], AppliedPolicy] = {}
        self._by_key: dict[Key, Policy] = {}
        for policy in policies:
            self.put(policy)

    def put(self, policy: Policy) -> None:
        self.remove(policy)
        self._by_key[policy.key] = policy
        bisect.insort(self._ranked.setdefault((policy.vhost, policy.is_operator), []), policy, key=_rank)

    def remove(self, policy: Policy) -> None:
        if current := self._by_key.pop(policy.key, None):
            place = (policy.vhost, policy.is_operator)
            ranked = self._ranked[place]
            del ranked[bisect.bisect_left(ranked, _rank(current), key=_rank)]
            if not ranked:
                del self._ranked[place]
        self._applied.clear()

    def for_exchange(self, vhost: str, name: str) -> AppliedPolicy:
        return self.for_queue(vhost, name, _EXCHANGE) if name else NO_POLICY

    def for_queue(self, vhost: str, name: str, kind: str) -> AppliedPolicy:
        if not self._ranked:
            return NO_POLICY
        pair = (self._best(vhost, False, name, kind), self._best(vhost, True, name, kind))
        if pair not in self._applied:
            self._applied[pair] = _combine(*pair)
        return self._applied[pair]

    def _best(self, vhost: str, is_operator: bool, name: str, kind: str) -> Policy | None:
        for policy in self._ranked.get((vhost, is_operator), ()):
            if kind in APPLY_TO[policy.apply_to] and finds(policy.pattern, name):
                return policy
        return None


def _rank(policy: Policy) -> tuple[int, str]:
    return -policy.priority, policy.name


def stricter(first: Any, second: Any) -> Any:
    """The lower of two limits, where a negative one is none. Of other values, the first."""
    if type(first) is int and type(second) is int:
        return min(first, second) if min(first, second) >= 0 else max(first, second)
    return first


def _combine(policy: Policy | None, operator: Policy | None) -> AppliedPolicy:
    definition = json.loads(policy.definition) if policy else {}
    for key, value in (json.loads(operator.definition) if operator else {}).items():
        definition[key] = stricter(value, definition.get(key))
    return AppliedPolicy(policy.name if policy else "", operator.name if operator else "", definition)
