"""The input and output of every workflow."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any

lazy from pyspark.sql import DataFrame, SparkSession

from tagspark.config import Settings
from tagspark.errors import InputError
from tagspark.schemas import PHOTOS
from tagspark.storage.filesystem import Session
from tagspark.storage.forget import read_forgotten_users
from tagspark.storage.workspace import Artifact, Workspace
lazy from tagspark.corpus.tag_sets import Corpus, store_corpus
lazy from tagspark.dumps.cache import is_table_intact
lazy from tagspark.spark.dataframes import open_table_store
lazy from tagspark.spark.row_groups import read_table


@dataclass(frozen=True)
class Outcome[Document = dict[str, Any]]:
    """A job's result: `document` (a dict or a msgspec Struct) for `--json`, and otherwise `text`."""

    document: Document
    text: str


@dataclass(frozen=True)
class Job:
    workspace: Workspace
    overrides: Mapping[str, Any]
    """The settings that the user gave, by dotted key."""
    session: Session
    """Starts Spark at the first call, so validate the input first."""
    resources: ExitStack = field(default_factory=ExitStack)
    """Closed when the job ends. Copies of the job share it, and `_corpora`."""
    _corpora: dict[str, Any] = field(default_factory=dict)  # Naming `Corpus` here would import pyspark.

    @property
    def spark(self) -> SparkSession:
        return self.session()

    @property
    def settings(self) -> Settings:
        return Settings().with_overrides(self.overrides)

    def with_defaults(self, defaults: Mapping[str, Any]) -> Job:
        """Return a copy in which `defaults` apply to the settings that the user did not give."""
        return replace(self, overrides={**defaults, **self.overrides})

    def settings_after(self, earlier: Artifact, *sections: str) -> Settings:
        """Return the settings, with `sections` as they were when `earlier` was written."""
        return self.settings.holding(earlier.manifest["settings"], sections, earlier.name, self.overrides)

    def get_users_to_filter(self, photos: Artifact) -> list[str]:
        """Return the users who were forgotten after `photos` was ingested."""
        return sorted(read_forgotten_users(self.workspace).difference(photos.manifest.get("forgotten", ())))

    def read_stored_photos(self, photos: Artifact) -> DataFrame:
        if not is_table_intact(photos):
            raise InputError(
                f"the photos table in {photos.directory} is damaged; run `tagspark ingest` again"
            )
        return read_table(self.spark, photos.path("photos"), PHOTOS)

    def read_photos(self, photos: Artifact) -> DataFrame:
        """Return a photos table without the forgotten users. Every job reads photos through this."""
        table, user_ids = self.read_stored_photos(photos), self.get_users_to_filter(photos)
        return table.where(~table["user_id"].isin(user_ids)) if user_ids else table

    def read_corpus(self, photos: Artifact) -> Corpus:
        """Return the photos with their tag sets, which are computed once per job. Requires the lock."""
        if photos.id not in self._corpora:
            directory = self.workspace.begin("tables").directory
            store = self.resources.enter_context(open_table_store(self.spark, directory))
            self._corpora[photos.id] = store_corpus(store, self.read_photos(photos))
        if not self._corpora[photos.id].user_count:
            raise InputError(f"every user is forgotten; to delete their data, delete {self.workspace.root}")
        return self._corpora[photos.id]
