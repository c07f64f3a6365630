"""The photos that were saved through the server: `recent.sqlite` in a local work directory."""

import json
import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from tagspark.errors import InputError, TagsparkError
from tagspark.storage.forget import read_forgotten_users
from tagspark.storage.paths import local_path
from tagspark.storage.protocol import PRIVATE_FILE_MODE
from tagspark.storage.workspace import Workspace

FORMAT_VERSION = 1
RECENT_FILE = "recent.sqlite"

_BUSY_TIMEOUT_SECONDS = 30
# A replaced row gets the highest rowid, so rowids give the order of the writes, whatever the clock does.
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS photos (
    user_id TEXT NOT NULL,
    photo_id TEXT NOT NULL,
    saved_at REAL NOT NULL,
    fields TEXT,
    UNIQUE (user_id, photo_id)
) STRICT;
CREATE INDEX IF NOT EXISTS photos_by_user ON photos (user_id);
CREATE INDEX IF NOT EXISTS photos_by_time ON photos (saved_at);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


class StoreError(TagsparkError):
    """The database cannot be read or written. The message has no user data."""


class RecentPhoto(NamedTuple):
    photo_id: str
    saved_at: float
    """Unix time in seconds."""
    fields_json: str | None
    """A JSON object of `tags` and context fields; None for the tombstone of a deleted photo."""


class RecentPhotoStore:
    """Safe to share between threads and processes. Reads never wait for a write."""

    def __init__(self, work_directory: str) -> None:
        """Open the database, and create it if it is missing."""
        self._path, self._write_lock = Path(work_directory, RECENT_FILE), threading.Lock()
        if not self._path.exists():
            self._path.touch(PRIVATE_FILE_MODE)
        with self._translate_errors():
            self._reader, self._writer = (
                sqlite3.connect(
                    self._path, timeout=_BUSY_TIMEOUT_SECONDS, autocommit=True, check_same_thread=False
                )
                for _ in range(2)
            )
            (version,) = self._writer.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                self.close()
                raise InputError(f"{self._path} was written by a newer tagspark; upgrade this one")
            self._writer.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;"
                + (_SCHEMA if version == 0 else "")
            )

    def close(self) -> None:
        self._reader.close()
        self._writer.close()

    def write_photo(self, user_id: str, photo_id: str, fields: Mapping[str, Any] | None) -> None:
        """Insert or replace an entry, and return once it is on disk. `fields=None` writes a tombstone."""
        row = user_id, photo_id, time.time(), None if fields is None else json.dumps(fields)
        with self._write_lock, self._translate_errors():
            self._writer.execute("REPLACE INTO photos VALUES (?, ?, ?, ?)", row)

    def read_photos(self, user_id: str, since: float, limit: int) -> list[RecentPhoto]:
        """Return the user's last `limit` entries with `saved_at >= since`, oldest first."""
        with self._translate_errors():
            rows = self._reader.execute(
                "SELECT photo_id, saved_at, fields FROM photos INDEXED BY photos_by_user"
                " WHERE user_id = ? AND saved_at >= ? ORDER BY rowid DESC LIMIT ?",
                (user_id, since, limit),
            ).fetchall()
        return list(map(RecentPhoto._make, reversed(rows)))

    def purge(self, user_ids: Iterable[str], before: float = 0) -> None:
        """Erase the entries of `user_ids`, and those with `saved_at < before`, from the files."""
        with self._write_lock, self._translate_errors():
            self._writer.execute(
                "DELETE FROM photos WHERE user_id IN (SELECT value FROM json_each(?)) OR saved_at < ?",
                (json.dumps(list(user_ids)), before),
            )
            # The write-ahead log has earlier versions of the pages.
            is_busy, *_ = self._writer.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        if is_busy:
            raise StoreError(f"cannot truncate the log of {self._path}: another process is using it; retry")

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise StoreError(f"cannot use {self._path}: {error}") from error


def purge_recent_photos(workspace: Workspace) -> None:
    """Erase the entries of the forgotten users, if the work directory has a store."""
    root = local_path(workspace.root)
    if root and (root / RECENT_FILE).exists() and (user_ids := read_forgotten_users(workspace)):
        with closing(RecentPhotoStore(workspace.root)) as store:
            store.purge(user_ids)
