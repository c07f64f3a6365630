"""The truncated SVD of a space's matrix A, on Spark's `RowMatrix`."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.ml.functions import array_to_vector
from pyspark.mllib.linalg import SparseVector, VectorUDT
from pyspark.mllib.linalg.distributed import RowMatrix
from pyspark.mllib.util import MLUtils
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from tagspark.config import Settings
from tagspark.errors import InputError
from tagspark.spark.dataframes import (
    Batches,
    SharedArray,
    TableStore,
    map_batches,
    pack_lists,
    shuffle_tables,
)
from tagspark.training.products import PANEL_WIDTH, add_product, get_arrays, multiply_sparse
from tagspark.training.vectors import decode_unit_vectors

MAX_CELLS = 200_000_000
"""Of tags × rank. One such matrix is 800 MB, which fits Spark's default limit on a collected result."""

_MAX_BLOCK_WIDTH = 280
_PANELS = "panel long, float32_values binary"
_GRAMIAN_BLOCK_ROWS = 8192
# Singular values below this share of the largest are rounding noise.
_NOISE = 1e-5


class Decomposition(NamedTuple):
    components: np.ndarray
    """V: (tag_count, rank)."""
    singular_values: np.ndarray


def check_svd_size(tag_count: int, rank: int) -> None:
    if tag_count * min(rank, tag_count) > MAX_CELLS:
        raise InputError(
            f"{tag_count:,} shared tags × svd.rank {rank:,} is past the limit of {MAX_CELLS:,}; "
            f"lower svd.rank to {MAX_CELLS // tag_count:,}, or lower vocabulary.max_tags"
        )


def compute_svd(
    store: TableStore,
    unit_vectors: DataFrame,
    shape: tuple[int, int],
    rank: int,
    settings: Settings,
    start: np.ndarray | None = None,
) -> Decomposition:
    """Decompose the matrix of `schemas.UNIT_VECTORS`, into float32 components with normalised signs.

    Args:
        shape: (entity_count, tag_count).
        rank: clamped to the rank of the matrix.
        start: (tag_count, any rank): the components of nearly the same matrix, which the sketch refines.
    """
    rank = min(rank, *shape)
    if not rank:
        return Decomposition(np.zeros((shape[1], 0), np.float32), np.zeros(0))
    if settings.svd.solver == "exact":
        components, singular_values = _solve_exactly(unit_vectors, shape, rank)
    else:
        components, singular_values = _solve_by_sketch(store, unit_vectors, shape, rank, settings, start)
    rank = min(rank, int((singular_values > _NOISE * singular_values[0]).sum()))
    return Decomposition(normalize_signs(components[:, :rank].astype(np.float32)), singular_values[:rank])


def normalize_signs(components: np.ndarray) -> np.ndarray:
    """Flip columns in place so that each sum is positive or, if it is 0, the first non-zero entry."""
    sums = components.sum(axis=0, dtype=np.float64)
    for column in np.flatnonzero(np.abs(sums) < _NOISE):
        sums[column] = components[np.argmax(np.abs(components[:, column]) > _NOISE), column]
    components *= np.sign(sums).astype(components.dtype)
    return components


def _solve_exactly(unit_vectors: DataFrame, shape: tuple[int, int], rank: int) -> Decomposition:
    vectors = unit_vectors.rdd.map(lambda row: (SparseVector(shape[1], row.tag_ids, row.weights),))
    rows = unit_vectors.sparkSession.createDataFrame(vectors, StructType().add("vector", VectorUDT()))
    try:
        return _decompose_rows(rows.persist(), shape, rank)  # Lanczos reads the rows once per step.
    finally:
        rows.unpersist()


def _solve_by_sketch(
    store: TableStore,
    unit_vectors: DataFrame,
    shape: tuple[int, int],
    rank: int,
    settings: Settings,
    start: np.ndarray | None,
) -> Decomposition:
    """Subspace iteration finds an orthonormal Q that nearly spans V, and the SVD of A Q completes it."""
    width = min(rank + max(10, rank // 10), *shape)
    basis = np.random.default_rng(settings.seed).standard_normal((shape[1], width), np.float32)
    shift, round_count = 0.0, settings.svd.rounds
    if start is not None and rank <= start.shape[1] and width < min(shape):
        basis, round_count = np.hstack((start[:, :rank], orthonormalize(basis[:, rank:])[0])), 1
    for iteration in range(round_count):
        product = _multiply_by_gramian(store, unit_vectors, basis)
        product -= np.float32(shift) * basis
        basis, singular_values = orthonormalize(product)
        if iteration and (basis.shape[1] < width or width == min(shape)):
            break  # Q spans all of A's rows.
        if iteration and singular_values.min() > shift:
            # AᵀA - shift · I has the same leading vectors and a steeper spectrum, so it converges faster.
            shift = (shift + float(singular_values.min())) / 2

    # Q's columns are nearly the singular vectors, in order, so each block of them is completed on its own.
    # One SVD of them all would cost the JVM the cube of their number. Its LAPACK is not thread-safe.
    blocks = np.array_split(basis, math.ceil(basis.shape[1] / _MAX_BLOCK_WIDTH), axis=1)
    parts = [_decompose_projection(store, unit_vectors, shape[0], block) for block in blocks]
    components, singular_values = map(np.hstack, zip(*parts, strict=True))
    order = np.argsort(-singular_values, kind="stable")[:rank]
    return Decomposition(components.take(order, axis=1), singular_values[order])


def _decompose_projection(
    store: TableStore, unit_vectors: DataFrame, entity_count: int, basis: np.ndarray
) -> Decomposition:
    """Return the SVD of A within the span of the orthonormal columns of `basis`."""
    shared_basis = store.share(basis)
    projections = map_batches(unit_vectors, partial(_project_rows, shared_basis), "values array<float>")
    rows = MLUtils.convertVectorColumnsFromML(
        projections.select(array_to_vector(F.col("values")).alias("vector"))
    )
    # For less than half of the width, Spark would run Lanczos.
    rotation, singular_values = _decompose_rows(rows, (entity_count, basis.shape[1]), basis.shape[1])
    shared_basis.destroy()
    return Decomposition(basis @ rotation.astype(np.float32), singular_values)


def _decompose_rows(vectors: DataFrame, shape: tuple[int, int], rank: int) -> Decomposition:
    result = RowMatrix(vectors, *shape).computeSVD(rank)
    return Decomposition(result.V.toArray(), result.s.toArray())


def _project_rows(shared_basis: SharedArray, rows: pa.RecordBatch) -> pa.Table:
    basis = shared_basis.value
    projections = multiply_sparse(decode_unit_vectors(rows, len(basis)), basis)
    indptr = np.arange(len(rows) + 1) * projections.shape[1]
    return pa.table({"values": pack_lists(indptr, projections.ravel())})


def _multiply_by_gramian(store: TableStore, unit_vectors: DataFrame, basis: np.ndarray) -> np.ndarray:
    """Return AᵀA Q. Each task sums over its rows, and the executors add the tasks' sums, panel by panel."""
    (tag_count, width), core_count = basis.shape, store.spark.sparkContext.defaultParallelism
    padded = np.pad(basis, ((0, 0), (0, -width % PANEL_WIDTH)))
    panels = store.share(np.ascontiguousarray(padded.reshape(tag_count, -1, PANEL_WIDTH).swapaxes(0, 1)))
    sums = store.collect(
        shuffle_tables(unit_vectors, partial(_multiply_panels, panels), core_count, _add_panels, _PANELS)
    )
    panels.destroy()
    cells = (sums["float32_values"][row] for row in sums["panel"].to_numpy().argsort())
    return np.hstack([_decode_panel(cell).reshape(tag_count, -1) for cell in cells])[:, :width]


def _multiply_panels(shared: SharedArray, batches: Batches) -> Iterator[tuple[pa.Table, np.ndarray]]:
    sums = np.zeros((panels := shared.value.copy()).shape, np.float32)
    for rows in batches:
        matrix = decode_unit_vectors(rows, sums.shape[1])
        by_entity, by_tag = get_arrays(matrix), get_arrays(matrix.T.tocsr())
        for total, panel in zip(sums, panels, strict=True):
            add_product(*by_entity, panel, projections := np.zeros((len(rows), PANEL_WIDTH), np.float32))
            add_product(*by_tag, projections, total)
    return ((_encode_panel(panel, total), np.array([panel])) for panel, total in enumerate(sums))


def _add_panels(rows: pa.Table) -> pa.Table:
    return _encode_panel(rows["panel"][0].as_py(), sum(map(_decode_panel, rows["float32_values"])))


def _encode_panel(panel: int, values: Any) -> pa.Table:
    """As bytes, which the JVM copies whole: it would convert an array one value at a time."""
    return pa.table({"panel": [panel], "float32_values": [values.tobytes()]})


def _decode_panel(cell: pa.Scalar) -> np.ndarray:
    return np.frombuffer(cell.as_buffer(), np.float32)


def orthonormalize(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return an orthonormal float32 basis of the columns' span, and their singular values."""
    blocks = np.array_split(columns, len(columns) // _GRAMIAN_BLOCK_ROWS + 1)
    gramian = sum(block.T @ block for block in (block.astype(np.float64) for block in blocks))
    eigenvalues, eigenvectors = np.linalg.eigh(gramian)
    is_kept = eigenvalues > eigenvalues.max(initial=0) * 1e-12
    singular_values = np.sqrt(eigenvalues[is_kept])
    return columns @ (eigenvectors[:, is_kept] / singular_values).astype(np.float32), singular_values
