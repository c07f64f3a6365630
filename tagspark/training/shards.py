"""From one shard's rows to the content of its model file."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark import Broadcast

from tagspark.corpus.tag_set_batch import TagSetBatch, unpack_photos
from tagspark.corpus.vocabulary import find_tag_ids
from tagspark.csr import (
    build_binary_matrix,
    compute_indptr,
    compute_row_indices,
    find_run_starts,
    rank_within_runs,
)
from tagspark.model.photos import Photos
from tagspark.model.records import StringColumn
from tagspark.model.tables import PhotoShard, ProfileShard, VectorShard, get_photo_quota
from tagspark.spark.dataframes import SharedArray
from tagspark.training.products import multiply_sparse
from tagspark.training.vectors import decode_unit_vectors


def build_profile_shard(shared_tags: Broadcast, rows: pa.Table) -> ProfileShard:
    """`rows` are of `schemas.TAG_SETS`. In a profile, a user's shared tags come before the unshared ones."""
    batch = TagSetBatch.from_rows(rows)
    tag_ids, owners = find_tag_ids(batch, shared_tags.value), compute_row_indices(batch.tag_indptr)
    is_unshared = tag_ids < 0
    unshared_offsets = compute_indptr(is_unshared)
    unshared_indptr = unshared_offsets[batch.tag_indptr]
    unshared_ids = len(shared_tags.value) + unshared_offsets[:-1] - unshared_indptr[owners]
    order = (2 * owners + is_unshared).argsort(kind="stable")
    local_indices = np.empty(len(order), np.int32)
    local_indices[order] = np.arange(len(order)) - batch.tag_indptr[owners]
    matrix = build_binary_matrix(batch.indptr, local_indices[batch.tag_rows], len(order), np.int8)
    matrix.sort_indices()
    return ProfileShard(
        user_ids=StringColumn(batch.user_ids),
        tag_indptr=batch.tag_indptr,
        unshared_indptr=unshared_indptr,
        set_indptr=batch.set_indptr,
        tag_ids=np.where(is_unshared, unshared_ids, tag_ids)[order].astype(np.int32),
        unshared_tags=StringColumn(batch.tags["tag"].filter(is_unshared)),
        spellings=StringColumn(batch.tags["spelling"].take(order)),
        indptr=matrix.indptr,
        local_tag_indices=matrix.indices,
        public=batch.get_set_field("public"),
        first_used=batch.get_set_field("first_used"),
        last_used=batch.get_set_field("last_used"),
    )


def build_photo_shard(user_count: int, rows: pa.Table) -> PhotoShard:
    """`rows` are of `schemas.TAG_SETS`, and `user_count` is that of the corpus."""
    batch = TagSetBatch.from_rows(rows)
    photos = unpack_photos(batch.sets["photos"])
    owners = batch.owners[photos.set_indices]
    photos = photos._replace(
        is_counted=_select_counted_photos(batch, photos, owners, user_count),
        set_indices=photos.set_indices - batch.set_indptr[owners],
    )
    digests = batch.digests[batch.set_indptr[owners] + photos.set_indices]
    # Photos without a time go by tag set, so that equal ones form a burst.
    id_order = np.where(photos.times > -np.inf, photos.id_hashes, digests.view(np.int64))
    keys = {
        "owner": owners,
        "time": photos.times,
        "taken_at": photos.taken_at,
        "id_order": id_order,
        "digest": digests,
        "id_hash": photos.id_hashes,
    }
    order = pc.sort_indices(pa.table(keys), [(name, "ascending") for name in keys]).to_numpy().astype(np.intp)
    return PhotoShard(compute_indptr(np.bincount(owners)), photos.take(order))


def _select_counted_photos(
    batch: TagSetBatch, photos: Photos, owners: np.ndarray, user_count: int
) -> np.ndarray:
    """Sample the public photos for the context table: one of each tag set, and equally many of each user."""
    rows = np.flatnonzero(photos.public)
    hashes, starts = photos.id_hashes[rows], find_run_starts(photos.set_indices[rows])
    rows = rows[hashes == np.minimum.reduceat(hashes, starts).repeat(np.diff(starts, append=len(rows)))]
    rows = rows[find_run_starts(photos.set_indices[rows])]
    rows = rows[np.lexsort((batch.digests[photos.set_indices[rows]], owners[rows]))]
    quotas = np.array([get_photo_quota(user_id, user_count) for user_id in batch.user_ids.to_pylist()])
    is_counted = np.zeros(len(owners), bool)
    is_counted[rows] = rank_within_runs(owners[rows]) < quotas[owners[rows]]
    return is_counted


def build_vector_shard(components: SharedArray, rows: pa.Table) -> VectorShard:
    """`rows` are of `schemas.UNIT_VECTORS`, and `components` is V: (tag_count, rank) float32."""
    basis = components.value
    matrix = decode_unit_vectors(rows, len(basis))
    by_tag, projections = matrix.tocsc(), multiply_sparse(matrix, basis)
    entity_ids, norms = rows["entity_id"].to_pylist(), np.linalg.norm(projections, axis=1)
    return VectorShard(entity_ids, by_tag.indptr, by_tag.indices, by_tag.data, projections, norms)
