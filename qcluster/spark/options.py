"""The options of a read or a write, as Spark hands them over: as text, under keys in any case."""

from __future__ import annotations

import difflib
import json
from collections.abc import Collection, Mapping
from datetime import UTC, datetime, timedelta

from qcluster.spark.errors import PipelineError

# Spark reads these itself, and passes them on all the same.
_SPARKS_OWN = ("checkpointlocation", "queryname")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Options:
    def __init__(self, given: Mapping[str, str], known: Collection[str], purpose: str) -> None:
        self._given = {key.lower(): value for key, value in given.items()}
        names = {name.lower(): name for name in known}
        for key in self._given:
            if key not in names and key not in _SPARKS_OWN:
                close = difflib.get_close_matches(key, names, 1, 0.75)
                hint = f"did you mean {names[close[0]]}?" if close else f"the options are {', '.join(known)}"
                raise PipelineError(f"{key} is not an option for {purpose} qcluster; {hint}")

    def __contains__(self, name: str) -> bool:
        return self.text(name) is not None

    def text(self, name: str) -> str | None:
        return self._given.get(name.lower())

    def number(self, name: str, least: int = 1) -> int | None:
        text = self.text(name)
        if text is not None and not (text.isascii() and text.isdigit() and least <= int(text) < 2**62):
            raise self.bad(name, f"a whole number, {least} or more")
        return None if text is None else int(text)

    def flag(self, name: str, default: bool) -> bool:
        text = self._given.get(name.lower(), str(default)).lower()
        if text not in ("true", "false"):
            raise self.bad(name, "true or false")
        return text == "true"

    def time_ms(self, name: str) -> int | None:
        text = self.text(name)
        return None if text is None else parse_time_ms(text, f"the option {name}")

    def table(self, name: str) -> dict[str, object]:
        try:
            table = json.loads(self.text(name) or "{}")
        except ValueError:
            table = None
        if not isinstance(table, dict):
            raise self.bad(name, "a JSON object")
        return table

    def check_exclusive(self, one: str, other: str) -> None:
        if one in self and other in self:
            raise PipelineError(f"the options {one} and {other} exclude each other; give one")

    def bad(self, name: str, expected: str) -> PipelineError:
        return PipelineError(f"the option {name} is {self.text(name)!r}; expected {expected}")


def parse_time_ms(text: str, subject: str) -> int:
    """Milliseconds since 1970, or ISO 8601, which is in UTC unless it names an offset."""
    try:
        if text.isascii() and text.isdigit():
            moment = _EPOCH + timedelta(milliseconds=int(text))
        else:
            moment = datetime.fromisoformat(text)
    except (ValueError, OverflowError):
        expected = "milliseconds since 1970, or a time such as 2026-01-31T12:00:00Z"
        raise PipelineError(f"{subject} is {text!r}; expected {expected}") from None
    return max(0, (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(milliseconds=1))
