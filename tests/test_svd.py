"""The two SVD solvers, and the signs of their components."""

import numpy as np
import pytest
from corpora import build_with_spark, make_photo
from scipy.sparse import random_array

from tagspark import InputError, schemas
from tagspark.config import Settings
from tagspark.spark.dataframes import TableStore, create_dataframe
from tagspark.training import svd
from tagspark.training.products import multiply_sparse


@pytest.fixture
def store(spark, tmp_path):
    return TableStore(spark, str(tmp_path))


def decompose(store, matrix, rank, solver, start=None, **svd_settings):
    rows = [{"entity_id": "", "tag_ids": row.nonzero()[0], "weights": row[row != 0]} for row in matrix]
    vectors = create_dataframe(store.spark, rows, schemas.UNIT_VECTORS)
    overrides = {f"svd.{key}": value for key, value in (svd_settings | {"solver": solver}).items()}
    return svd.compute_svd(store, vectors, matrix.shape, rank, Settings().with_overrides(overrides), start)


def test_one_pass_from_the_components_of_a_similar_matrix_beats_one_from_random_vectors(store):
    rng = np.random.default_rng(0)
    matrix = (rng.random((200, 150)) < 0.1) * 1.0
    _, singular_values, _ = np.linalg.svd(matrix)
    start = np.linalg.svd(matrix[4:])[2][:10].T.astype(np.float32)
    warm, cold = (
        np.sum((matrix @ decompose(store, matrix, 10, "sketch", basis, rounds=1).components) ** 2)
        / np.sum(singular_values[:10] ** 2)
        for basis in (start, None)
    )
    assert cold < 0.95 < 0.99 < warm < 1.0001


def test_the_sparse_product_equals_scipys():
    rng = np.random.default_rng(0)
    matrix, dense = random_array((30, 40), density=0.2, format="csr", rng=rng), rng.random((40, 150))
    np.testing.assert_allclose(multiply_sparse(matrix, dense), matrix @ dense, rtol=1e-5)


@pytest.mark.parametrize("solver", ["exact", "sketch"])
def test_both_solvers_agree_with_numpy(store, solver, monkeypatch):
    monkeypatch.setattr(svd, "_MAX_BLOCK_WIDTH", 8)
    rng = np.random.default_rng(0)
    topics = (rng.random((160, 4)) < 0.3) * [8, 6, 4, 3] @ (rng.random((4, 130)) < 0.2)
    matrix = topics + (rng.random((160, 130)) < 0.02) * 1.0
    _, singular_values, components = np.linalg.svd(matrix)
    actual = decompose(store, matrix, 4, solver)
    assert actual.singular_values == pytest.approx(singular_values[:4], rel=1e-5)
    expected = components[:4].T * np.sign(components[:4].sum(axis=1))
    np.testing.assert_allclose(actual.components, expected, atol=1e-4)


@pytest.mark.parametrize("solver", ["exact", "sketch"])
@pytest.mark.parametrize(
    ("matrix", "rank"),
    [(np.array([[2.0]]), 1), (np.kron(np.diag([1.0, 2.0]), np.ones((20, 15))), 2)],
    ids=["tiny", "deficient"],
)
def test_the_rank_is_clamped_to_that_of_the_matrix(store, solver, matrix, rank):
    components, _ = decompose(store, matrix, 8, solver)
    assert components.shape == (matrix.shape[1], rank)
    np.testing.assert_allclose(matrix @ components @ components.T, matrix, atol=1e-5)


@pytest.mark.parametrize("signs", [[1, 1, 1], [-1, -1, 1], [1, -1, -1]])
def test_a_solvers_signs_do_not_affect_the_components(monkeypatch, signs):
    columns = np.array([[1, 0, 3], [2, 1, -1], [-1, -1, -4]], np.float32)
    monkeypatch.setattr(svd, "_solve_by_sketch", lambda *_: (columns * signs, np.ones(3)))
    np.testing.assert_array_equal(
        svd.compute_svd(None, None, (3, 3), 3, Settings()).components, columns * [1, 1, -1]
    )


def test_too_large_a_decomposition_is_refused_before_anything_is_written(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(svd, "MAX_CELLS", 8)
    with pytest.raises(InputError, match=r"lower svd\.rank to 2"):
        build_with_spark(spark, [make_photo(user, "abc") for user in "xy"], tmp_path, ["concept-users"])
    assert not list(tmp_path.iterdir())
