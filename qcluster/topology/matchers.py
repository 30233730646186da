"""One matcher for each type of exchange: which bindings does a message match?

Dicts stand in for sets, so that the order of results is the same in every run.
"""

from __future__ import annotations

from qcluster.topology.entities import Binding
from qcluster.topology.hops import BOUND_FROM, UPSTREAM_TYPE
from qcluster.wire.errors import AmqpError, Reply
from qcluster.wire.tables import Table, decode_table
from qcluster.wire.text import encode_text

MATCH_MODES = ("all", "any", "all-with-x", "any-with-x")


class Matcher:
    def add(self, binding: Binding) -> None:
        raise NotImplementedError

    def remove(self, binding: Binding) -> None:
        raise NotImplementedError

    def match(self, routing_key: str, headers: Table) -> list[Binding]:
        raise NotImplementedError


class DirectMatcher(Matcher):
    def __init__(self) -> None:
        self._by_key: dict[str, dict[Binding, None]] = {}

    def add(self, binding: Binding) -> None:
        self._by_key.setdefault(binding.routing_key, {})[binding] = None

    def remove(self, binding: Binding) -> None:
        bindings = self._by_key[binding.routing_key]
        del bindings[binding]
        if not bindings:
            del self._by_key[binding.routing_key]

    def match(self, routing_key: str, headers: Table) -> list[Binding]:
        return list(self._by_key.get(routing_key, ()))


class FanoutMatcher(Matcher):
    def __init__(self) -> None:
        self._bindings: dict[Binding, None] = {}

    def add(self, binding: Binding) -> None:
        self._bindings[binding] = None

    def remove(self, binding: Binding) -> None:
        del self._bindings[binding]

    def match(self, routing_key: str, headers: Table) -> list[Binding]:
        return list(self._bindings)


class _Node:
    __slots__ = ("bindings", "children", "is_hash")

    def __init__(self, is_hash: bool) -> None:
        self.is_hash = is_hash
        self.children: dict[str, _Node] = {}
        self.bindings: dict[Binding, None] = {}


class TopicMatcher(Matcher):
    """A trie of words. All paths advance together, so a node is visited once a word however many # there are."""

    def __init__(self) -> None:
        self._root = _Node(is_hash=False)

    def add(self, binding: Binding) -> None:
        node = self._root
        for word in _words(binding.routing_key):
            if word not in node.children:
                node.children[word] = _Node(is_hash=word == "#")
            node = node.children[word]
        node.bindings[binding] = None

    def remove(self, binding: Binding) -> None:
        words = _words(binding.routing_key)
        path = [self._root]
        for word in words:
            path.append(path[-1].children[word])
        del path[-1].bindings[binding]
        while words and not path[-1].bindings and not path[-1].children:
            path.pop()
            del path[-1].children[words.pop()]

    def match(self, routing_key: str, headers: Table) -> list[Binding]:
        reached: dict[_Node, None] = {}
        _enter(self._root, reached)
        for word in _words(routing_key):
            previous, reached = reached, {}
            for node in previous:
                if node.is_hash:
                    _enter(node, reached)
                _enter(node.children.get(word), reached)
                _enter(node.children.get("*"), reached)
        return [binding for node in reached for binding in node.bindings]


def _words(key: str) -> list[str]:
    return key.split(".") if key else []


def _enter(node: _Node | None, reached: dict[_Node, None]) -> None:
    # A # may stand for no word at all, so reaching a node reaches the # below it.
    while node is not None and node not in reached:
        reached[node] = None
        node = node.children.get("#")


class HeadersMatcher(Matcher):
    def __init__(self) -> None:
        self._rules: dict[Binding, tuple[bool, Table]] = {}

    def add(self, binding: Binding) -> None:
        arguments = decode_table(binding.arguments)
        mode = str(arguments.pop("x-match", "all"))
        arguments.pop(BOUND_FROM, None)
        if not mode.endswith("-with-x"):
            arguments = {name: value for name, value in arguments.items() if not name.startswith("x-")}
        self._rules[binding] = (mode.startswith("any"), arguments)

    def remove(self, binding: Binding) -> None:
        del self._rules[binding]

    def match(self, routing_key: str, headers: Table) -> list[Binding]:
        return [
            binding
            for binding, (wants_any, wanted) in self._rules.items()
            if (any if wants_any else all)(_has_header(headers, name, value) for name, value in wanted.items())
        ]


def _has_header(headers: Table, name: str, wanted: object) -> bool:
    if name not in headers:
        return False
    return wanted is None or _comparable(headers[name]) == _comparable(wanted)


def _comparable(value: object) -> tuple[type, object]:
    # 1, 1.0 and true all differ, but a string equals its bytes.
    if isinstance(value, str):
        value = encode_text(value)
    return type(value), value


def check_headers_binding(arguments: Table) -> None:
    mode = arguments.get("x-match", "all")
    if mode not in MATCH_MODES:
        raise AmqpError(
            Reply.PRECONDITION_FAILED, f"Invalid x-match field value {mode!r}; expected {', '.join(MATCH_MODES)}"
        )


MATCHERS: dict[str, type[Matcher]] = {
    "direct": DirectMatcher,
    "fanout": FanoutMatcher,
    "topic": TopicMatcher,
    "headers": HeadersMatcher,
    # The router applies its hop rule first.
    UPSTREAM_TYPE: FanoutMatcher,
}
