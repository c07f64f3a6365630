"""Some rows of `schemas.TAG_SETS`, as flat arrays."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
from pandas.util import hash_array

from tagspark.csr import compute_indptr, compute_row_indices, take_rows
from tagspark.errors import InputError
from tagspark.model.photos import Photos
from tagspark.spark.dataframes import ArrowRows, pack_lists, unpack_lists

SET_COLUMNS = ("user_id", "tags", "tag_sets")
"""The columns to read where the photos are not needed."""
_PHOTO_FIELDS = ("id_hashes", "public", "taken_at", "posted_at", "latitudes", "longitudes")
MAX_PROFILE_BYTES = 256 << 20
"""As a Spark row it is about three times as large, and a row holds at most 2 GB."""


@dataclass(frozen=True)
class TagSetBatch:
    """
    Attributes:
        tag_indptr: each user's range in `tags`.
        tags: tag, spelling and public_spellings of each (user, tag) pair.
        set_indptr: each user's range in `sets`.
        sets: the fields of each tag set, but for its tags; and its `photos`, if the rows have that column.
        indptr: each set's range in `tag_rows`.
        tag_rows: indices into `tags`, ascending within a set.
    """

    user_ids: pa.StringArray
    tag_indptr: np.ndarray
    tags: pa.RecordBatch
    set_indptr: np.ndarray
    sets: pa.RecordBatch
    indptr: np.ndarray
    tag_rows: np.ndarray

    @classmethod
    def from_rows(cls, rows: ArrowRows) -> TagSetBatch:
        (tag_indptr, tags), (set_indptr, sets) = unpack_lists(rows["tags"]), unpack_lists(rows["tag_sets"])
        tags, sets = pa.RecordBatch.from_struct_array(tags), pa.RecordBatch.from_struct_array(sets)
        indptr, tag_indices = unpack_lists(sets["tag_indices"])
        tag_rows = tag_indices.to_numpy() + tag_indptr[:-1].repeat(np.diff(indptr[set_indptr]))
        tags, sets = tags.drop_columns("public_set_count"), sets.drop_columns("tag_indices")
        if "photos" in rows.schema.names:
            sets = sets.append_column("photos", unpack_lists(rows["photos"])[1])
        return cls(pa.array(rows["user_id"]), tag_indptr, tags, set_indptr, sets, indptr, tag_rows)

    def to_rows(self) -> pa.RecordBatch:
        public_rows = self.tag_rows[self.get_set_field("public").repeat(self.set_sizes)]
        public_set_counts = np.bincount(public_rows, minlength=len(self.tags)).astype(np.int32)
        tags = self.tags.append_column("public_set_count", pa.array(public_set_counts))
        entry_counts = np.diff(self.indptr[self.set_indptr])
        tag_indices = self.tag_rows - self.tag_indptr[:-1].repeat(entry_counts)
        sets = self.sets.drop_columns("photos").add_column(
            0, "tag_indices", pack_lists(self.indptr, tag_indices)
        )
        set_counts = np.diff(self.set_indptr).astype(np.int64)
        byte_counts = 24 * set_counts + 4 * entry_counts.astype(np.int64) + 16 * np.diff(self.tag_indptr)
        photo_indptr, photos = unpack_lists(self.sets["photos"])
        photo_indptr, word_indptr = (
            photo_indptr[self.set_indptr].astype(np.int64),
            unpack_lists(photos.field("words"))[0].astype(np.int64),
        )
        byte_counts += 44 * np.diff(photo_indptr) + 8 * np.diff(word_indptr[photo_indptr])
        if byte_counts[largest := byte_counts.argmax()] > MAX_PROFILE_BYTES:
            raise InputError(
                f"user {self.user_ids[largest].as_py()!r} has {np.diff(photo_indptr)[largest]:,} photos, "
                f"over the limit of {MAX_PROFILE_BYTES:,} bytes; "
                "check that ingest.columns.user_id is the owner"
            )
        rows = pa.record_batch(
            {
                "user_id": self.user_ids,
                "tags": pack_lists(self.tag_indptr, tags.to_struct_array()),
                "tag_sets": pack_lists(self.set_indptr, sets.to_struct_array()),
                "has_groups": np.diff(unpack_lists(sets["groups"])[0][self.set_indptr]) > 0,
                "byte_count": byte_counts,
                "photos": pack_lists(self.set_indptr, self.sets["photos"]),
            }
        )
        return rows if set_counts.all() else rows.filter(set_counts > 0)

    @cached_property
    def owners(self) -> np.ndarray:
        """(set_count,): each set's index into `user_ids`."""
        return compute_row_indices(self.set_indptr)

    @cached_property
    def set_sizes(self) -> np.ndarray:
        return np.diff(self.indptr)

    @cached_property
    def digests(self) -> np.ndarray:
        """(set_count,) uint64."""
        return self.get_set_field("digest").view(np.uint64)

    def get_set_field(self, name: str) -> np.ndarray:
        return self.sets[name].to_numpy(zero_copy_only=False)

    def filter_sets(self, is_kept: np.ndarray) -> TagSetBatch:
        """Return the batch with only these sets, and only the tags that they have."""
        indptr, tag_rows = take_rows(self.indptr, self.tag_rows, np.flatnonzero(is_kept))
        is_used = np.zeros(len(self.tags), bool)
        is_used[tag_rows] = True
        new_rows = compute_indptr(is_used)
        return TagSetBatch(
            self.user_ids,
            new_rows[self.tag_indptr],
            self.tags.filter(is_used),
            compute_indptr(is_kept)[self.set_indptr],
            self.sets.filter(is_kept),
            indptr,
            new_rows[tag_rows],
        )


def pack_photos(indptr: np.ndarray, photos: Photos) -> pa.ListArray:
    """Return the `photos` of `TagSetBatch.sets`."""
    columns = [
        *(getattr(photos, name) for name in _PHOTO_FIELDS),
        pack_lists(photos.word_indptr, photos.words),
    ]
    return pack_lists(indptr, pa.StructArray.from_arrays(columns, [*_PHOTO_FIELDS, "words"]))


def unpack_photos(lists: pa.ListArray) -> Photos:
    """The inverse of `pack_photos`. `set_indices` are the indices of the lists."""
    indptr, rows = unpack_lists(lists)
    id_hashes, public, *numbers = (rows.field(name).to_numpy(zero_copy_only=False) for name in _PHOTO_FIELDS)
    word_indptr, words = unpack_lists(rows.field("words"))
    photos = Photos.from_context(id_hashes, np.array(numbers), word_indptr, words.to_numpy())
    return photos._replace(set_indices=compute_row_indices(indptr), public=public)


def hash_strings(strings: pa.StringArray) -> np.ndarray:
    """Return a uint64 hash of each string. Digests, and so the sampled queries, depend on this function."""
    return hash_array(strings.to_numpy(zero_copy_only=False), categorize=False)
