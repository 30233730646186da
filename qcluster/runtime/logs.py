"""Logs on standard error, one line each: for people, or as JSON."""

from __future__ import annotations

import json
import logging
from datetime import UTC, datetime


def escape(text: str) -> str:
    """Keep names that clients chose from forging a line or steering the terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


class LineFormatter(logging.Formatter):
    default_msec_format = "%s.%03d"

    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)-7s %(message)s")

    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        return escape(super().formatMessage(record))


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            # A name that is not UTF-8 has lone surrogates, for which strict parsers refuse the whole line.
            "message": record.getMessage().encode(errors="backslashreplace").decode(),
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info).encode(errors="backslashreplace").decode()
        return json.dumps(entry)


def configure(level: str, form: str = "text") -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter() if form == "json" else LineFormatter())
    logging.basicConfig(handlers=[handler], force=True)
    logging.getLogger("qcluster").setLevel(level.upper())
