"""Photos as dictionary-encoded blocks, so that the shuffle by user moves integers rather than strings."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tagspark.csr import compute_indptr, split_by_size, take_rows
from tagspark.errors import InputError
from tagspark.model.photos import Photos, hash_photo_ids
from tagspark.model.records import serialize_record
from tagspark.model.tables import get_shard
from tagspark.model.words import split_words
from tagspark.scoring.query import CONTEXT_FIELDS
from tagspark.spark.dataframes import Batches, unpack_lists

COLUMNS = ("user_id", "tags", "spellings", "groups", "public", "photo_id", *CONTEXT_FIELDS)
DICTIONARY_COLUMNS = (
    "user_id",
    "title",
    "description",
    "tags.list.element",
    "spellings.list.element",
    "groups.list.element",
)

_TAGS_PER_BLOCK = 8_000_000


@dataclass(frozen=True)
class DictionaryColumn:
    """A list of strings for each photo, as concatenated indices into `dictionary`."""

    dictionary: pa.StringArray
    lengths: np.ndarray
    codes: np.ndarray

    @classmethod
    def encode(cls, name: str, column: pa.Array) -> DictionaryColumn:
        is_list = not (pa.types.is_string(column.type) or pa.types.is_dictionary(column.type))
        indptr, strings = unpack_lists(column) if is_list else (np.arange(len(column) + 1), column)
        if strings.null_count:
            raise InputError(f"the photos table has a null in {name}; make it with stages.photos")
        encoded = strings.dictionary_encode()
        return cls(encoded.dictionary, np.diff(indptr), encoded.indices.to_numpy())

    @cached_property
    def indptr(self) -> np.ndarray:
        return compute_indptr(self.lengths)

    def take(self, rows: np.ndarray) -> DictionaryColumn:
        """Return these rows, with only the strings that they use, in the narrowest integer types."""
        lengths, codes = self.lengths[rows], take_rows(self.indptr, self.codes, rows)[1]
        is_used = np.zeros(len(self.dictionary), bool)
        is_used[codes] = True
        new_codes = compute_indptr(is_used).astype(np.min_scalar_type(is_used.sum()))
        lengths = lengths.astype(np.min_scalar_type(lengths.max()))
        return DictionaryColumn(self.dictionary.filter(is_used), lengths, new_codes.take(codes))


@dataclass(frozen=True)
class PhotoBlock:
    user_ids: DictionaryColumn
    tags: DictionaryColumn
    spellings: DictionaryColumn
    """Empty for a photo, or parallel to its tags."""
    groups: DictionaryColumn
    photos: Photos


def encode_photo_blocks(batches: Batches, partition_count: int) -> Iterator[tuple[int, pa.Buffer]]:
    """Yield the tagged photos as serialised `PhotoBlock`s, each after its users' partition."""
    for batch in batches:
        users, tags, spellings, groups = (DictionaryColumn.encode(name, batch[name]) for name in COLUMNS[:4])
        tag_counts, spelling_counts = tags.lengths, spellings.lengths
        if ((spelling_counts > 0) & (spelling_counts != tag_counts)).any():
            raise InputError("a photo's spellings must be null, or have one entry for each of its tags")
        photos = _encode_photos(batch)
        user_partitions = [get_shard(user_id, partition_count) for user_id in users.dictionary.to_pylist()]
        partitions = np.array(user_partitions)[users.codes]
        for partition_id in set(user_partitions):
            partition_rows = np.flatnonzero((partitions == partition_id) & (tag_counts > 0))
            for block in split_by_size(tag_counts[partition_rows], _TAGS_PER_BLOCK):
                rows = partition_rows[block]
                columns = users.take(rows), tags.take(rows), spellings.take(rows), groups.take(rows)
                yield partition_id, serialize_record(PhotoBlock(*columns, photos.take(rows)))


def merge_dictionaries(columns: Sequence[DictionaryColumn]) -> tuple[pa.StringArray, np.ndarray]:
    """Return the columns' distinct strings in code point order, and their concatenated int32 codes."""
    merged = pa.concat_arrays([column.dictionary for column in columns]).dictionary_encode()
    order = pc.sort_indices(merged.dictionary).to_numpy()
    ranks = order.argsort().astype(np.int32)[merged.indices.to_numpy()]
    offsets = np.cumsum([0, *(len(column.dictionary) for column in columns)])
    codes = [ranks[offset:].take(column.codes) for offset, column in zip(offsets, columns, strict=False)]
    return merged.dictionary.take(order), np.concatenate(codes)


def _encode_photos(batch: pa.RecordBatch) -> Photos:
    """A table may lack any context column."""
    names = ("photo_id", *CONTEXT_FIELDS)
    columns = [batch[name] if name in batch.schema.names else pa.nulls(len(batch)) for name in names]
    microseconds = (
        column.cast(pa.timestamp("us", "UTC"), safe=False).cast(pa.int64()) for column in columns[3:5]
    )
    numbers = np.array(
        [column.cast(pa.float64(), safe=False).fill_null(np.nan) for column in (*microseconds, *columns[5:])]
    )
    numbers[:2] /= 1e6
    photos = Photos.from_context(
        hash_photo_ids(columns[0].to_pylist()), numbers, *_split_texts(*columns[1:3])
    )
    return photos._replace(public=batch["public"].fill_null(False).to_numpy(zero_copy_only=False))


def _split_texts(titles: pa.Array, descriptions: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return the indptr and the words. A series of photos repeats its texts, which are split once."""
    first, second = (
        pc.dictionary_encode(texts).indices.fill_null(-1).to_numpy().astype(np.int64) + 1
        for texts in (titles, descriptions)
    )
    _, rows, inverse = np.unique(first << 32 | second, return_index=True, return_inverse=True)
    words = split_words(*(texts.take(rows).cast(pa.string()).to_pylist() for texts in (titles, descriptions)))
    return take_rows(words.indptr, words.words, inverse)
