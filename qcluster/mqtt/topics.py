"""Topics and filters, and their routing keys.

A binding may match more than its filter does: `*` is a wildcard in it, `#` takes in topics that start with `$`, and a
long one is cut short. So each delivery is checked against the filter itself.
"""

from __future__ import annotations

from typing import Final, final

from qcluster.wire.mqtt import checked_text, is_text
from qcluster.wire.mqtt_errors import MqttError, Reason, violation
from qcluster.wire.mqtt_properties import SUBSCRIPTION_ID, encode_number
from qcluster.wire.text import MAX_SHORTSTR_BYTES

EXCHANGE: Final = "amq.topic"
SHARE_PREFIX: Final = b"$share/"

_SWAP: Final = bytes.maketrans(b"/.", b"./")
_NO_LOCAL: Final = 0x04
_RETAIN_AS_PUBLISHED: Final = 0x08


def swap(name: bytes) -> bytes:
    """From a topic to its routing key, or back."""
    return name.translate(_SWAP)


def is_topic(topic: bytes) -> bool:
    return len(topic) > 0 and not _has_wildcard(topic) and is_text(topic)


def check_topic(topic: bytes) -> None:
    if not is_topic(checked_text(topic)):
        raise MqttError(
            Reason.TOPIC_NAME_INVALID, f"the topic {topic[:80].decode(errors='ignore')!r} is empty or has + or #"
        )


@final
class Filter:
    """One subscription. Raises MqttError if its text is not a filter."""

    def __init__(self, text: bytes, options: int, identifier: int) -> None:
        self.text = text
        self.options = options
        self.identifier = identifier
        self.qos = options & 3
        self.is_no_local = options & _NO_LOCAL != 0
        self.keeps_retain = options & _RETAIN_AS_PUBLISHED != 0
        self.identifier_property = encode_number(SUBSCRIPTION_ID, identifier) if identifier else b""
        self.is_shared = text.startswith(SHARE_PREFIX)
        self.levels = text.split(b"/")
        if self.is_shared:
            if not self.levels[1] or _has_wildcard(self.levels[1]):
                raise _invalid(text, "a share name must not be empty or have + or #")
            if self.is_no_local:
                raise violation("a shared subscription cannot be No Local")
            self.levels = self.levels[2:]
        self.pattern = b"/".join(self.levels)
        if not self.pattern:
            raise _invalid(text, "it is empty")
        for at, level in enumerate(self.levels):
            if _has_wildcard(level) and level != b"+" and (level != b"#" or at < len(self.levels) - 1):
                raise _invalid(text, "+ and # must be whole levels, and # the last")
        self.is_exact = not _has_wildcard(self.pattern)

    def binding_key(self) -> str:
        key = swap(self.pattern).replace(b"+", b"*")
        if len(key) > MAX_SHORTSTR_BYTES:
            key = key[: key.rfind(b".", 0, MAX_SHORTSTR_BYTES - 1) + 1] + b"#"
        return key.decode()

    def matches(self, levels: list[bytes]) -> bool:
        if levels[0].startswith(b"$") and self.levels[0] != levels[0]:
            return False
        for at, wanted in enumerate(self.levels):
            if wanted == b"#":
                return True
            if at == len(levels) or (wanted != b"+" and wanted != levels[at]):
                return False
        return len(levels) == len(self.levels)


@final
class Filters:
    """The subscriptions that one queue serves for one client."""

    def __init__(self) -> None:
        self.by_text: dict[bytes, Filter] = {}
        self.no_local_count = 0
        self.acked_count = 0
        # Those that a look-up by the topic does not find.
        self._inexact: dict[bytes, Filter] = {}

    def put(self, added: Filter) -> None:
        self.remove(added.text)
        self.by_text[added.text] = added
        self._count(added, 1)
        if added.is_shared or not added.is_exact:
            self._inexact[added.text] = added

    def remove(self, text: bytes) -> None:
        if text in self.by_text:
            self._count(self.by_text.pop(text), -1)
            self._inexact.pop(text, None)

    def matching(self, topic: bytes) -> list[Filter]:
        exact = self.by_text.get(topic)
        found = [] if exact is None or exact.is_shared else [exact]
        if self._inexact:
            levels = topic.split(b"/")
            for each in self._inexact.values():
                if each.matches(levels):
                    found.append(each)
        return found

    def _count(self, changed: Filter, change: int) -> None:
        if changed.is_no_local:
            self.no_local_count += change
        if changed.qos:
            self.acked_count += change


def _has_wildcard(text: bytes) -> bool:
    return text.find(b"+") >= 0 or text.find(b"#") >= 0


def _invalid(text: bytes, why: str) -> MqttError:
    return MqttError(Reason.TOPIC_FILTER_INVALID, f"the filter {text[:80].decode(errors='ignore')!r} is invalid: {why}")
