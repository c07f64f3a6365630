"""From photos to each user's distinct tag sets."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
from pandas.util import hash_array
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from tagspark import progress, schemas
from tagspark.corpus import photo_blocks
from tagspark.corpus.photo_blocks import DictionaryColumn, PhotoBlock, merge_dictionaries
from tagspark.corpus.tag_set_batch import TagSetBatch, hash_strings, pack_photos
from tagspark.csr import build_binary_matrix, compute_indptr, find_run_starts, sort_unique, take_rows
from tagspark.model.photos import Photos
from tagspark.model.reader import deserialize_record
from tagspark.spark.dataframes import TableStore, count_shards, pack_lists, shuffle_blocks
from tagspark.spark.row_groups import count_rows

_PHOTOS_PER_PARTITION = 1_000_000
_MIN_PHOTOS_PER_PARTITION = 250_000


@dataclass(frozen=True)
class Corpus:
    """Photos with their stored tag sets."""

    photos: DataFrame
    tag_sets: DataFrame
    user_count: int
    has_groups: bool
    byte_count: int

    @property
    def is_single_user(self) -> bool:
        return self.user_count == 1


def store_corpus(store: TableStore, photos: DataFrame, tag_sets: DataFrame | None = None) -> Corpus:
    """Store the tag sets of `photos`, which are computed unless given."""
    with progress.track_stage("Collecting tag sets" if tag_sets is None else "Holding out queries"):
        stored = store.write("tag_sets", compute_tag_sets(photos) if tag_sets is None else tag_sets)
        (totals,) = stored.agg(F.count("*"), F.bool_or("has_groups"), F.sum("byte_count")).collect()
    return Corpus(photos, stored, totals[0], bool(totals[1]), totals[2] or 0)


def compute_tag_sets(photos: DataFrame) -> DataFrame:
    """Return `schemas.TAG_SETS` for `schemas.PHOTOS`. Untagged photos are ignored."""
    photo_count, core_count = count_rows(photos), photos.sparkSession.sparkContext.defaultParallelism
    partition_size = min(max(photo_count // core_count + 1, _MIN_PHOTOS_PER_PARTITION), _PHOTOS_PER_PARTITION)
    partition_count = count_shards(photo_count, partition_size)
    encode = partial(photo_blocks.encode_photo_blocks, partition_count=partition_count)
    columns = photo_blocks.COLUMNS, photo_blocks.DICTIONARY_COLUMNS
    return shuffle_blocks(photos, encode, partition_count, _deduplicate_photos, schemas.TAG_SETS, *columns)


def _deduplicate_photos(streams: list[pa.Buffer]) -> pa.RecordBatch:
    blocks = [deserialize_record(PhotoBlock, stream) for stream in streams]
    user_ids, users = merge_dictionaries([block.user_ids for block in blocks])
    tag_columns, spelling_columns = [block.tags for block in blocks], [block.spellings for block in blocks]
    words, codes = merge_dictionaries(tag_columns + spelling_columns)
    tag_counts = _get_lengths(tag_columns)
    indptr = compute_indptr(tag_counts)
    tags, spelling_codes = codes[: indptr[-1]], codes[indptr[-1] :]
    photos = Photos.concatenate([block.photos for block in blocks])
    public, times = photos.public, photos.times

    # A sum of hashes ignores the order of the tags, so no photo's tags need sorting.
    digests = (
        np.add.reduceat(hash_strings(words)[tags], indptr[:-1]) + hash_array(hash_strings(user_ids))[users]
    )
    by_digest = digests.argsort()
    run_starts = find_run_starts(digests[by_digest])
    photo_counts = np.diff(run_starts, append=len(by_digest))
    last_used = np.maximum.reduceat(times[by_digest], run_starts)
    order = np.lexsort((last_used, users[by_digest[run_starts]]))
    examples = by_digest[run_starts[order]]
    matrix = build_binary_matrix(indptr, tags, len(words), np.int8)[examples]
    matrix.sort_indices()

    set_of_photo = np.empty(len(by_digest), np.int64)
    set_of_photo[by_digest] = order.argsort().repeat(photo_counts)
    sets = {
        "digest": digests[examples].view(np.int64),
        "public": np.logical_or.reduceat(public[by_digest], run_starts)[order],
        "photo_count": photo_counts[order],
        "first_used": np.minimum.reduceat(times[by_digest], run_starts)[order],
        "last_used": last_used[order],
        "groups": _collect_groups([block.groups for block in blocks], set_of_photo, public, len(order)),
        "photos": pack_photos(
            compute_indptr(photo_counts[order]),
            photos.take(take_rows(compute_indptr(photo_counts), by_digest, order)[1]),
        ),
    }
    spellings = tags.copy()
    spellings[(_get_lengths(spelling_columns) > 0).repeat(tag_counts)] = spelling_codes
    user_keys = users.astype(np.int64) << 32
    tag_keys, tag_fields = _collect_user_tags((user_keys | public).repeat(tag_counts), tags, spellings, words)
    tag_rows = tag_keys.searchsorted(user_keys[examples].repeat(np.diff(matrix.indptr)) | matrix.indices)
    tag_indptr, set_indptr = (
        compute_indptr(np.bincount(tag_keys >> 32)),
        compute_indptr(np.bincount(users[examples])),
    )
    return TagSetBatch(
        user_ids, tag_indptr, tag_fields, set_indptr, pa.record_batch(sets), matrix.indptr, tag_rows
    ).to_rows()


def _get_lengths(columns: list[DictionaryColumn]) -> np.ndarray:
    return np.concatenate([column.lengths for column in columns], dtype=np.intp)


def _collect_groups(
    columns: list[DictionaryColumn], set_of_photo: np.ndarray, public: np.ndarray, set_count: int
) -> pa.ListArray:
    """Return each set's distinct groups, over its public photos."""
    (group_ids, codes), lengths = merge_dictionaries(columns), _get_lengths(columns)
    pairs = sort_unique((set_of_photo.repeat(lengths) << 32 | codes)[public.repeat(lengths)])
    indptr = compute_indptr(np.bincount(pairs >> 32, minlength=set_count))
    return pack_lists(indptr, group_ids.take(pairs & 0xFFFFFFFF))


def _collect_user_tags(
    keys: np.ndarray, tags: np.ndarray, spellings: np.ndarray, words: pa.StringArray
) -> tuple[np.ndarray, pa.RecordBatch]:
    """Return the ascending distinct `user << 32 | tag`, and the spellings of each.

    Args:
        keys: `user << 32 | is_public` for each use of a tag; overwritten.
        tags, spellings: each use's indices into `words`.
    """
    # A variant is a (tag, spelling) pair, numbered in that order.
    is_respelt = np.flatnonzero(tags != spellings)
    clean_pairs = np.arange(len(words)) * ((1 << 32) + 1)
    respelt_pairs = tags[is_respelt].astype(np.int64) << 32 | spellings[is_respelt]
    variants = sort_unique(np.concatenate((clean_pairs, respelt_pairs)))
    variant_ids = variants.searchsorted(clean_pairs).astype(np.int32)[tags]
    variant_ids[is_respelt] = variants.searchsorted(respelt_pairs)

    keys |= variant_ids << 1
    keys.sort()
    starts = find_run_starts(keys >> 1)
    use_counts = np.diff(starts, append=len(keys))
    last_keys = keys[starts + use_counts - 1]  # A public use sorts last.
    pairs, is_public = variants[(last_keys & 0xFFFFFFFF) >> 1], (last_keys & 1).astype(bool)
    tag, spelling = pairs >> 32, pairs & 0xFFFFFFFF
    texts = words.take(pa.array(spelling, mask=spelling == tag)).fill_null("")

    tag_keys = last_keys >> 32 << 32 | tag
    tag_starts = find_run_starts(tag_keys)
    # A user's spelling is the one on most of their photos. Ties go by code point.
    is_most_used = use_counts == np.maximum.reduceat(use_counts, tag_starts).repeat(
        np.diff(tag_starts, append=len(tag_keys))
    )
    most_used = np.flatnonzero(is_most_used)
    public_indptr = compute_indptr(is_public)[np.append(tag_starts, len(tag_keys))]
    return tag_keys[tag_starts], pa.record_batch(
        {
            "tag": words.take(tag[tag_starts]),
            "spelling": texts.take(most_used[find_run_starts(tag_keys[most_used])]),
            "public_spellings": pack_lists(public_indptr, texts.filter(is_public)),
        }
    )
