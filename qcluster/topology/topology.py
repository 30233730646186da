"""One member's copy of the topology, kept ready for look-ups and routing."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TypeVar, cast

from qcluster.topology.defaults import standard_exchanges
from qcluster.topology.entities import KINDS, Binding, Entity, Exchange, Key, Policy, QueueSpec, VirtualHost
from qcluster.topology.policies import Policies
from qcluster.topology.router import Router
from qcluster.topology.state import Edit, Stamp, State

E = TypeVar("E", bound=Entity)
# An entity before and after; None where it did not exist.
Update = tuple[Entity | None, Entity | None]


class Topology:
    def __init__(self) -> None:
        self.state = State()
        self.policies = Policies()
        self.router = Router(self.policies)
        # False between the steps of `merge_in_steps`, while the entries are ahead of the vector.
        self.is_whole = True
        # Called after each change, merge or step has taken effect.
        self.watchers: list[Callable[[list[Update]], None]] = []
        self._current: dict[str, dict[Key, Entity]] = {kind: {} for kind in KINDS}

    def get(self, kind: type[E], *names: object) -> E | None:
        return cast("E | None", self._current[kind.KIND].get((kind.KIND, *names)))

    def all(self, kind: type[E]) -> list[E]:
        return cast("list[E]", list(self._current[kind.KIND].values()))

    def count(self, kind: type[Entity]) -> int:
        return len(self._current[kind.KIND])

    def load(self, state: State) -> None:
        """Start from a stored or initial state."""
        self.state = state
        self._refresh(list(state.entries))

    def apply(self, stamp: Stamp, edit: Edit) -> None:
        self._refresh(self.state.apply(stamp, edit))

    def merge(self, other: State) -> None:
        self._refresh(self.state.merge(other))

    def merge_in_steps(self, other: State, size: int) -> Iterator[None]:
        """Pauses before each `size` new queues and bindings, which come last as nothing depends on them.

        Until it ends, nothing else may change the topology, and no client or message may meet it.
        """
        news = self.state.news_in(other)
        bulk = [key for key in news if key[0] in (QueueSpec.KIND, Binding.KIND) and key not in self.state.entries]
        steps = [{key: news.pop(key) for key in bulk[at : at + size]} for at in range(size, len(bulk), size)]
        self.is_whole = False
        for step in steps:
            self._refresh(self.state.take_in(news, {}))
            news = step
            yield
        self.is_whole = True
        self._refresh(self.state.take_in(news, other.vector))

    def _refresh(self, keys: list[Key]) -> None:
        updates: list[Update] = []
        for key in keys:
            current = self._current[key[0]]
            old, new = current.get(key), self.state.get(key)
            if new is not None:
                current[key] = new
            elif old is not None:
                del current[key]
            else:
                continue
            updates.append((old, new))
            if old != new:
                self._reroute(old, new)
        for watcher in self.watchers:
            watcher(updates)

    def _reroute(self, old: Entity | None, new: Entity | None) -> None:
        match old, new:
            case _, Binding() as binding:
                self.router.bind(binding)
            case Binding() as binding, None:
                self.router.unbind(binding)
            case _, Exchange() as exchange:
                self.router.put_exchange(exchange)
            case Exchange() as exchange, None:
                self.router.remove_exchange(exchange)
            case _, Policy() as policy:
                self.policies.put(policy)
            case Policy() as policy, None:
                self.policies.remove(policy)
            case None, VirtualHost(name=name):
                for exchange in standard_exchanges(name):
                    self.router.put_exchange(exchange)
            case VirtualHost(name=name), None:
                for exchange in standard_exchanges(name):
                    self.router.remove_exchange(exchange)
