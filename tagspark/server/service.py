"""One worker's state: the published model, joined with the photos that were saved since its ingest."""

import copy
import logging
import math
import time
import traceback
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from tagspark.errors import TagsparkError
from tagspark.scoring.query import parse_query
from tagspark.storage.forget import read_forgotten_users
from tagspark.storage.recent import RecentPhotoStore
from tagspark.storage.workspace import Workspace, parse_id_time
from tagspark.suggester import Suggester, Suggestions

logger = logging.getLogger(__name__)

MAX_HISTORY_LENGTH = 200
_PURGE_INTERVAL_SECONDS = 60


@dataclass(frozen=True)
class ServerOptions:
    work_directory: str
    overrides: Mapping[str, Any]
    """Query-time settings, by dotted key."""
    expiry_seconds: float
    """How long a saved photo is kept."""
    token: str = field(repr=False)


class Service:
    """Queries may run while another thread calls `reload`.

    Attributes:
        suggester: replaced, never mutated, so that one query reads one model.
        reload_error: why the last `reload` failed, or None.
    """

    def __init__(self, options: ServerOptions) -> None:
        self.suggester = Suggester.open(options.work_directory, options.overrides)
        self.reload_error: str | None = None
        self._workspace = Workspace.open(options.work_directory)
        self._forgotten_users = read_forgotten_users(self._workspace)
        self._store = RecentPhotoStore(self._workspace.root)
        self._expiry_seconds = options.expiry_seconds
        self._next_purge_time = -math.inf

    def close(self) -> None:
        self._store.close()

    def suggest(
        self, user: str | None, history: Sequence[Any], photo_id: str | None, **arguments: Any
    ) -> Suggestions:
        """Call `Suggester.suggest`, with the user's saved photos before `history`."""
        suggester = self.suggester
        if user is None or user in self._forgotten_users:
            return suggester.suggest(None, history=history, photo_id=photo_id, **arguments)
        replaced_ids = {photo_id, *(entry["photo_id"] for entry in history if isinstance(entry, dict))}
        saved = (each for each in self._read_history(suggester, user) if each["photo_id"] not in replaced_ids)
        history = [*saved, *history][-MAX_HISTORY_LENGTH:]
        return suggester.suggest(user, history=history, photo_id=photo_id, **arguments)

    def write_photo(self, user: str, photo_id: str, fields: Mapping[str, Any] | None) -> None:
        """Store a photo's `tags` and context fields, or with None its deletion. Blocks for an fsync."""
        if fields is not None:
            parse_query("plain", fields)  # an invalid entry would fail all of this user's queries
        if user not in self._forgotten_users:
            self._store.write_photo(user, photo_id, fields)

    def reload(self) -> bool:
        """Apply changes in the work directory, erase old entries, and return whether the model was reopened.

        A failure is logged, not raised.
        """
        errors, previous_manifest = [], self.suggester.manifest
        for reload_part in self._purge_store, self._reload_model:
            try:
                reload_part()
            except Exception as error:
                errors.append(describe_error(error))
        reload_error = "; ".join(errors) or None
        if reload_error and reload_error != self.reload_error:
            logger.error(f"reload failed, and model {self.suggester.model_id} stays: {reload_error}")
        self.reload_error = reload_error
        return self.suggester.manifest is not previous_manifest

    def _reload_model(self) -> None:
        suggester = copy.copy(self.suggester)
        try:
            has_changed = suggester.reload()
        except TagsparkError:
            self.suggester = suggester  # it has the old model, and any list that could be applied to it
            raise
        if has_changed:
            warm_up(suggester)
            logger.info(f"reloaded; serving model {suggester.model_id}")
        self.suggester = suggester

    def _purge_store(self) -> None:
        previous_users, self._forgotten_users = self._forgotten_users, read_forgotten_users(self._workspace)
        if self._forgotten_users != previous_users:
            self._next_purge_time = -math.inf
        if time.monotonic() >= self._next_purge_time:
            self._store.purge(self._forgotten_users, before=time.time() - self._expiry_seconds)
            self._next_purge_time = time.monotonic() + _PURGE_INTERVAL_SECONDS

    def _read_history(self, suggester: Suggester, user: str) -> Iterator[dict[str, Any]]:
        """Yield the entries that the model does not reflect, oldest first.

        The others stay in the store, and count again after a rollback.
        """
        photos = self._store.read_photos(user, time.time() - self._expiry_seconds, MAX_HISTORY_LENGTH)
        if not photos:
            return
        ingest_time = parse_id_time(suggester.manifest.photos_id or suggester.model_id)
        model_has_photos = suggester.has_photos(user, [photo.photo_id for photo in photos])
        for photo, is_in_model in zip(photos, model_has_photos, strict=True):
            if photo.fields_json is None:
                if is_in_model:  # an entry hides the model's photo with the same id
                    yield {"photo_id": photo.photo_id, "tags": []}
            elif not is_in_model or photo.saved_at > ingest_time:
                yield {"photo_id": photo.photo_id, **msgspec.json.decode(photo.fields_json)}


def describe_error(error: Exception) -> str:
    """Return text for the log. An unexpected error's message is omitted, since it may quote user data."""
    if isinstance(error, TagsparkError | OSError):
        return repr(str(error))
    return f"{type(error).__name__} at\n{''.join(traceback.format_tb(error.__traceback__)).rstrip()}"


def warm_up(suggester: Suggester) -> None:
    """Decode the tables that a model loads on first use, so that no request waits for them."""
    tags = [suggestion.tag for suggestion in suggester.suggest(top=2)]
    suggester.suggest(None, tags, prefix="a", history=[tags], explain=True)
