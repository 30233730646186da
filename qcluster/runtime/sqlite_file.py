"""The topology's file: one SQLite database."""

from __future__ import annotations

import logging
import os
import sqlite3
import time
from pathlib import Path

from qcluster.runtime.errors import FatalError

log = logging.getLogger(__name__)

FORMAT = 1
FULL_DISK_RETRY_S = 0.5


class SqliteFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            # It holds password hashes. SQLite gives its journal the same mode.
            os.close(os.open(path, os.O_CREAT | os.O_RDONLY, 0o600))
            self._db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
            (found,) = self._db.execute("PRAGMA user_version").fetchone()
            if found > FORMAT:
                raise FatalError(f"{path} has format {found}, and this qcluster reads up to {FORMAT}; upgrade qcluster")
            self._db.executescript("PRAGMA locking_mode=EXCLUSIVE; PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL;")
            if found == 0:
                self._db.executescript(
                    f"""BEGIN;
                    CREATE TABLE entries (key BLOB PRIMARY KEY, versions BLOB NOT NULL) WITHOUT ROWID;
                    CREATE TABLE summary (id INTEGER PRIMARY KEY CHECK (id = 1), value BLOB NOT NULL);
                    PRAGMA user_version={FORMAT};
                    COMMIT;"""
                )
        except (sqlite3.Error, OSError) as error:
            raise self._unreadable(error) from None

    def load(self) -> tuple[list[bytes], bytes | None]:
        try:
            entries = [versions for (versions,) in self._db.execute("SELECT versions FROM entries")]
            summary = self._db.execute("SELECT value FROM summary").fetchone()
        except sqlite3.Error as error:
            raise self._unreadable(error) from None
        return entries, summary[0] if summary else None

    def save(self, entries: dict[bytes, bytes | None], summary: bytes) -> None:
        has_warned = False
        while True:
            try:
                return self._write(entries, summary)
            except sqlite3.Error as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_FULL:
                    raise FatalError(f"cannot write {self._path}: {error}") from None
            if not has_warned:
                log.error("the disk of %s is full; durable declares and binds wait until there is space", self._path)
                has_warned = True
            time.sleep(FULL_DISK_RETRY_S)

    def _write(self, entries: dict[bytes, bytes | None], summary: bytes) -> None:
        with self._db as db:
            db.execute("BEGIN")
            db.executemany("DELETE FROM entries WHERE key = ?", [(key,) for key, value in entries.items() if not value])
            db.executemany("REPLACE INTO entries VALUES (?, ?)", [item for item in entries.items() if item[1]])
            db.execute("REPLACE INTO summary VALUES (1, ?)", (summary,))

    def _unreadable(self, error: Exception) -> FatalError:
        return FatalError(
            f"cannot read {self._path}: {error}; restore it, or move it away and start with --join, "
            "so that the cluster supplies the topology"
        )
