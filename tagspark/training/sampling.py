"""Which tag sets become queries. Every choice hashes the seed with an id, so partitioning changes nothing."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pandas.util import hash_array
from pyspark.sql import Window
from pyspark.sql import functions as F
from xxhash import xxh3_64_intdigest

from tagspark import schemas
from tagspark.config import Settings
from tagspark.corpus.tag_set_batch import SET_COLUMNS, TagSetBatch, hash_strings
from tagspark.corpus.tag_sets import Corpus
from tagspark.csr import rank_within_runs, take_rows
from tagspark.spark.dataframes import map_batches, pack_lists

_VALIDATION_SETS_PER_BUCKET = 50
# A test user also gives a validation set only if they have at least this many left.
_MIN_SETS_FOR_BOTH = 16
# In a single-user corpus: how many buckets' quotas are sampled, and the largest shares of the sets.
_SINGLE_USER_BUCKETS, _SINGLE_USER_TEST_SHARE, _SINGLE_USER_VALIDATION_SHARE = 4, 0.2, 0.1


class SampledSet(NamedTuple):
    """A row of `schemas.SAMPLED_SETS`."""

    priority: float
    """The lowest are kept."""
    user_id: str
    tags: list[str]
    bucket: int
    """i, for a user with 2^i to 2^(i+1) - 1 tag sets."""
    first_used: float
    digest: int
    """Unsigned."""
    input_count: int


class Candidates(NamedTuple):
    """Some sets of a `TagSetBatch`. The other arrays are parallel to `sets`."""

    sets: np.ndarray
    priorities: np.ndarray
    buckets: np.ndarray
    input_counts: np.ndarray | int


def sample_test_sets(corpus: Corpus, settings: Settings) -> list[SampledSet]:
    """Sample `per_bucket` users with a large enough set from each activity bucket, and one set of each."""
    options, seed, is_single_user = settings.evaluate, settings.seed, corpus.is_single_user

    def find_candidates(batch: TagSetBatch) -> Candidates:
        is_eligible = batch.set_sizes >= max(options.min_tags, options.given + 1)
        sort_keys = [_hash_digests(batch.digests, seed, "test")]
        if options.protocol == "temporal":
            is_eligible &= batch.get_set_field("first_used") > -np.inf
            sort_keys.append(-batch.get_set_field("first_used"))
        per_user = _SINGLE_USER_TEST_SHARE * is_eligible.sum() if is_single_user else 1
        sets = _select_per_user(batch, is_eligible, sort_keys, per_user)
        priorities = np.arange(len(sets)) if is_single_user else _hash_owners(batch, sets, seed, "test")
        return Candidates(
            sets, priorities, _get_bucket(np.diff(batch.set_indptr))[batch.owners[sets]], options.given
        )

    return _sample(
        corpus, find_candidates, options.per_bucket * (_SINGLE_USER_BUCKETS if is_single_user else 1)
    )


def sample_validation_sets(
    corpus: Corpus, settings: Settings, test_sets: Sequence[SampledSet]
) -> list[SampledSet]:
    """Sample other sets to tune on: as large as the test sets, where the corpus has enough of those."""
    options, seed, is_single_user = settings.evaluate, settings.seed, corpus.is_single_user
    test_digests = np.array([test_set.digest for test_set in test_sets], np.uint64)

    def find_candidates(batch: TagSetBatch) -> Candidates:
        owners, user_count, first_used = batch.owners, len(batch.user_ids), batch.get_set_field("first_used")
        is_held_out = np.isin(batch.digests, test_digests)
        is_test_user = np.bincount(owners[is_held_out], minlength=user_count) > 0
        is_usable = batch.get_set_field("public") | is_single_user
        is_eligible = batch.set_sizes > options.given
        if options.protocol == "temporal":
            cutoffs = np.full(user_count, np.inf)
            np.minimum.at(cutoffs, owners[is_held_out], first_used[is_held_out])
            is_held_out = first_used >= cutoffs[owners]
            is_eligible &= first_used > -np.inf
        set_counts = np.bincount(owners[is_usable & ~is_held_out], minlength=user_count)
        is_eligible &= is_usable & ~is_held_out & (~is_test_user | (set_counts >= _MIN_SETS_FOR_BOTH))[owners]
        is_small, hashes = (
            batch.set_sizes < options.min_tags,
            _hash_digests(batch.digests, seed, "validation"),
        )
        per_user = _SINGLE_USER_VALIDATION_SHARE * set_counts[0] if is_single_user else 1
        sets = _select_per_user(batch, is_eligible, [hashes, is_small], per_user)
        priorities = hashes[sets] if is_single_user else _hash_owners(batch, sets, seed, "validation")
        return Candidates(
            sets, is_small[sets] + priorities, _get_bucket(set_counts)[owners[sets]], options.given
        )

    return _sample(
        corpus, find_candidates, _VALIDATION_SETS_PER_BUCKET * (_SINGLE_USER_BUCKETS if is_single_user else 1)
    )


def hash_to_unit_interval(seed: int, *ids: object) -> float:
    """Return a pseudo-random number in [0, 1) that depends only on the arguments."""
    return xxh3_64_intdigest(repr(ids).encode(), seed) / 2**64


def _hash_digests(digests: np.ndarray, seed: int, salt: str) -> np.ndarray:
    return hash_array(digests + np.uint64(xxh3_64_intdigest(salt.encode(), seed))) / 2.0**64


def _hash_owners(batch: TagSetBatch, sets: np.ndarray, seed: int, salt: str) -> np.ndarray:
    return _hash_digests(hash_strings(batch.user_ids), seed, salt)[batch.owners[sets]]


def _get_bucket(set_counts: np.ndarray) -> np.ndarray:
    return np.frexp(set_counts)[1] - 1


def _select_per_user(
    batch: TagSetBatch, is_eligible: np.ndarray, sort_keys: list[np.ndarray], count: float
) -> np.ndarray:
    """Return each user's first `count` eligible sets. The last of `sort_keys` is the most significant."""
    sets = np.flatnonzero(is_eligible)
    sets = sets[np.lexsort([key[sets] for key in (*sort_keys, batch.owners)])]
    return sets[rank_within_runs(batch.owners[sets]) < math.ceil(count)]


def _sample(
    corpus: Corpus, find_candidates: Callable[[TagSetBatch], Candidates], quota: int
) -> list[SampledSet]:
    """Return each bucket's `quota` candidates with the lowest priority, in order of bucket and priority."""

    def sample_batch(rows: pa.RecordBatch) -> pa.Table:
        batch = TagSetBatch.from_rows(rows)
        sets, priorities, buckets, input_counts = find_candidates(batch)
        order = np.lexsort((priorities, buckets))
        order = order[rank_within_runs(buckets[order]) < quota]
        input_counts, sets = np.broadcast_to(input_counts, len(sets))[order], sets[order]
        indptr, tag_rows = take_rows(batch.indptr, batch.tag_rows, sets)
        return pa.table(
            {
                "priority": priorities[order],
                "user_id": batch.user_ids.take(batch.owners[sets]),
                "tags": pack_lists(indptr, batch.tags["tag"].take(tag_rows)),
                "bucket": buckets[order],
                "first_used": batch.sets["first_used"].take(sets),
                "digest": batch.sets["digest"].take(sets),
                "input_count": input_counts,
            }
        )

    rank = F.row_number().over(Window.partitionBy("bucket").orderBy("priority"))
    sample = map_batches(corpus.tag_sets, sample_batch, schemas.SAMPLED_SETS, SET_COLUMNS).withColumn(
        "rank", rank
    )
    table = sample.where(F.col("rank") <= quota).drop("rank").toArrow()
    rows = table.sort_by([("bucket", "ascending"), ("priority", "ascending")]).to_pylist()
    return [SampledSet(**row | {"digest": row["digest"] % 2**64}) for row in rows]
