"""A model's files, memory-mapped, verified and decoded on first use. Serves `Suggester` and Spark tasks."""

import mmap
from collections.abc import Buffer, Callable, Mapping
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
lazy from scipy.sparse import csr_array

from tagspark.config import Settings
from tagspark.jit import interpret_kernels
from tagspark.model import manifest as names
from tagspark.model import tables
from tagspark.model.manifest import DamagedModelError, Manifest, Space, compute_checksum, read_manifest
from tagspark.model.migrations import decode_format_2
from tagspark.model.records import decode_record
from tagspark.storage.denylist import compile_denylist, read_denylist
from tagspark.storage.filesystem import files_for
from tagspark.storage.forget import read_forgotten_users
from tagspark.storage.workspace import Workspace
lazy from tagspark.model import forgetting
lazy from tagspark.model.pairs import KeyedSets, build_context_table, list_keyed_sets


class Restrictions(NamedTuple):
    """What a work directory hides from its model's answers, without a rebuild."""

    forgotten_users: frozenset[str] = frozenset()
    """They have no profile, and their photos are evidence for no suggestion."""
    denylist: tuple[str, ...] = ()

    @classmethod
    def read(cls, workspace: Workspace) -> Restrictions:
        return cls(frozenset(read_forgotten_users(workspace)), read_denylist(workspace))


NO_RESTRICTIONS = Restrictions()


class Model:
    """Safe to share between threads. A mapped file stays readable after it is deleted.

    Args:
        paths: the local path of each file that may be read, by its name in the manifest.
        directory: where the model is stored, for error messages.
    """

    def __init__(
        self,
        manifest: Manifest,
        settings: Settings,
        paths: Mapping[str, Path],
        directory: str,
        restrictions: Restrictions = NO_RESTRICTIONS,
    ) -> None:
        self.manifest = manifest
        self.settings = settings
        self.directory = directory
        self.id = directory.rstrip("/").rpartition("/")[2]
        self.restrictions = restrictions
        self.forgotten_users = restrictions.forgotten_users
        self.is_denied = (
            compile_denylist(restrictions.denylist, settings.tags.clean)
            if restrictions.denylist
            else frozenset().__contains__
        )
        self.tag_count = manifest.tag_count
        self._loaders = {
            name: cache(partial(_map_file, path, name, manifest, directory)) for name, path in paths.items()
        }
        self._deserialize = cache(deserialize_record)
        self._derived: dict[Callable, Any] = {}
        self._group_pools: dict[int, tables.PoolShard] = {}
        self._forgotten_rows: dict[int, list[int]] = {}

    @classmethod
    def open(
        cls, directory: str, overrides: Mapping[str, Any], restrictions: Restrictions = NO_RESTRICTIONS
    ) -> Model:
        """Map and verify every file in a local directory, so that the model outlives its removal."""
        manifest = read_manifest(files_for(directory), directory)
        paths = {name: Path(directory, name) for name in manifest.files}
        model = cls(manifest, manifest.get_settings(overrides), paths, directory, restrictions)
        for load_file in model._loaders.values():
            load_file()
        return model

    def restrict(self, restrictions: Restrictions) -> Model:
        """Return this model under other restrictions. Its files stay mapped."""
        model = Model(self.manifest, self.settings, {}, self.directory, restrictions)
        model._loaders = self._loaders
        return model

    @cached_property
    def vocabulary(self) -> tables.Vocabulary:
        return self.load_table(tables.Vocabulary, names.VOCABULARY_FILE)

    @cached_property
    def cooccurrence(self) -> tables.Cooccurrence:
        table = self.load_table(tables.Cooccurrence, names.COOCCURRENCE_FILE)
        return forgetting.subtract_tag_pairs(table, self._forgotten_sets) if self._forgotten_sets else table

    @cached_property
    def context_table(self) -> tables.ContextTable:
        """Before format 4, it is computed from a sample of the profiles."""
        if table := self.load_table(tables.ContextTable, names.CONTEXT_FILE):
            return (
                forgetting.subtract_context(table, self._forgotten_profiles)
                if self._forgotten_sets
                else table
            )
        with interpret_kernels(False):
            users = [
                user for shard in self.manifest.list_sampled_files() for user in self.list_keyed_sets(shard)
            ]
            return build_context_table(users, self.vocabulary.tag_list, self.settings.vocabulary.min_users)

    @cached_property
    def tag_user_counts(self) -> np.ndarray:
        """`Vocabulary.user_counts`, without the forgotten users."""
        return self.vocabulary.user_counts - sum(sets.sum(axis=0) > 0 for sets in self._forgotten_sets)

    @cached_property
    def forgotten_tag_ids(self) -> np.ndarray:
        """The tags that are in the vocabulary only because of forgotten users."""
        return np.flatnonzero(self.tag_user_counts < self.settings.vocabulary.min_users).astype(np.int32)

    @cached_property
    def denied_tag_ids(self) -> np.ndarray:
        return np.flatnonzero(list(map(self.is_denied, self.vocabulary.tag_list))).astype(np.int32)

    def derive[Result](self, compute: Callable[[Model], Result]) -> Result:
        """Return `compute(self)`, which is cached for as long as the model lives."""
        if compute not in self._derived:
            self._derived[compute] = compute(self)
        return self._derived[compute]

    def get_idf(self, space: Space) -> np.ndarray:
        return self.load_table(tables.Idf, names.IDF_FILE.format(space=space)).idf

    def get_components(self, space: Space, tf: str) -> np.ndarray:
        return self.load_table(tables.Concepts, names.CONCEPTS_FILE.format(space=space, tf=tf)).components

    def get_profile(self, user_id: str | None) -> tables.Profile:
        """Return a user's profile: the empty one for an anonymous, unknown or forgotten user."""
        is_hidden = user_id is None or user_id in self.forgotten_users
        return tables.EMPTY_PROFILE if is_hidden else self._read_profile(str(user_id))

    def list_users(self, shard: int) -> list[str]:
        profiles = self._get_profile_shard(shard)
        return list(profiles.user_ids) if profiles else []

    def list_keyed_sets(self, shard: int) -> list[KeyedSets]:
        profiles = map(self.get_profile, self.list_users(shard))
        return [
            list_keyed_sets(profile, self.tag_count)
            for profile in profiles
            if profile.photos.is_counted.any()
        ]

    def _get_profile_shard(self, shard: int) -> tables.ProfileShard | None:
        return self.load_table(tables.ProfileShard, names.PROFILES_FILE.format(shard=shard))

    def get_pools(self, space: Space, shard: int) -> tables.PoolShard:
        pools = self.load_table(tables.PoolShard, names.POOLS_FILE.format(space=space, shard=shard))
        if space == "users" or not self._forgotten_sets:
            return pools
        if shard not in self._group_pools:
            self._group_pools[shard] = forgetting.remove_pooled_sets(
                pools, self._forgotten_sets, self.tag_count
            )
        return self._group_pools[shard]

    def get_vectors(self, space: Space, tf: str, shard: int) -> tables.VectorShard | None:
        return self.load_table(tables.VectorShard, names.VECTORS_FILE.format(space=space, tf=tf, shard=shard))

    def get_forgotten_rows(self, shard: int) -> list[int]:
        """Return the rows of the forgotten users in a shard of the users' pools and vectors."""
        if shard not in self._forgotten_rows:
            user_ids = self.get_pools("users", shard).entity_ids
            rows = (tables.find_sorted(user_ids, user_id) for user_id in self.forgotten_users)
            self._forgotten_rows[shard] = [row for row in rows if row is not None]
        return self._forgotten_rows[shard]

    @cached_property
    def _forgotten_profiles(self) -> list[tables.Profile]:
        """Those that the shared tables count."""
        profiles = map(self._read_profile, self.forgotten_users)
        return [profile for profile in profiles if profile.public.any() and self.tag_count]

    @cached_property
    def _forgotten_sets(self) -> list[csr_array]:
        return [forgetting.get_public_sets(profile, self.tag_count) for profile in self._forgotten_profiles]

    def _read_profile(self, user_id: str) -> tables.Profile:
        shard = tables.get_shard(user_id, self.manifest.profile_shard_count)
        profiles, photos = (
            self._get_profile_shard(shard),
            self.load_table(tables.PhotoShard, names.PHOTOS_FILE.format(shard=shard)),
        )
        return (
            profiles.get_profile(user_id, photos, self.manifest.user_count)
            if profiles
            else tables.EMPTY_PROFILE
        )

    def load_table(self, record_type: type, name: str) -> Any:
        """Return the decoded file, or None if the model has no such file."""
        load_file = self._loaders.get(name)
        return load_file and self._deserialize(record_type, load_file())


def deserialize_record[Record](record_type: type[Record], content: Buffer) -> Record:
    """Decode the content of a model file of any format, without a copy."""
    batch = pa.ipc.open_stream(pa.py_buffer(content)).read_next_batch()
    return (decode_format_2 if batch.schema.metadata else decode_record)(record_type, batch)


def _map_file(path: Path, name: str, manifest: Manifest, directory: str) -> mmap.mmap:
    try:
        with path.open("rb") as file:
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except FileNotFoundError, ValueError:
        raise DamagedModelError.for_file(name, directory) from None
    if compute_checksum(content) != manifest.files[name]:
        raise DamagedModelError.for_file(name, directory)
    return content
