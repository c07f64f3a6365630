"""External baselines, as custom scorers: `implicit`'s item-kNN and ALS, MLlib's ALS, and a text kNN.

For the first three, a "user" is a tag set and an item is a tag. A query is a new row: the input tags, mixed
with the user's history. All may use every tag, also those that the privacy rule keeps from tagspark.
"""

import itertools
import logging
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache, partial
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from scipy.sparse import csr_matrix, diags, vstack
from sklearn.feature_extraction.text import TfidfVectorizer
from threadpoolctl import threadpool_limits
lazy from implicit.cpu.als import AlternatingLeastSquares
lazy from implicit.nearest_neighbours import CosineRecommender, TFIDFRecommender
lazy from pyspark.ml.recommendation import ALS

from tagspark.config import Settings
from tagspark.corpus.tag_sets import store_corpus
from tagspark.evaluation.protocols import build_test_queries, sample_test_photos
from tagspark.schemas import DEPTH
from tagspark.spark.dataframes import TableStore
from tagspark.training.holdout import remove_photos

logger = logging.getLogger(__name__)

type Hyperparameters = dict[str, Any]
type Queries = Sequence[dict[str, Any]]
type Scorer = Callable[..., np.ndarray]
"""Maps queries, and a mix as keyword arguments, to (query_count, tag_count) scores."""

_TUNING_CUTOFF = 5
_HISTORY_MIXES = [
    {"history": weight, "power": power} for weight in (0.05, 0.15, 0.4, 1, 3) for power in (1, 2)
]
_TEXT_MIXES = [
    {"tag_weight": tag_weight, "own_weight": own_weight, "power": power}
    for tag_weight, own_weight, power in itertools.product((0.3, 1), (0.15, 0.5), (3, 6))
]
_PROFILE_WEIGHTS = (0, 0.3, 1, 3)
_TEXT_NEIGHBOUR_COUNT = 50
_IMPLICIT_FACTOR_COUNT = 192
_MLLIB_FACTOR_COUNT = 64  # MLlib solves each row exactly, in time that is cubic in this
_ITERATION_COUNT = 6
_MIN_SETS_TO_FACTORIZE = 3  # a rarer tag costs ALS as much as any other, and its factors are noise


class TrainingData:
    """Photos (user_id, tags, title, description), and their distinct tag sets as a binary matrix.

    It has an empty column for each tag that only a history in `queries` has, so that it can be suggested.
    """

    def __init__(self, photos: pd.DataFrame, queries: Queries) -> None:
        photos = photos.assign(tags=photos["tags"].map(lambda tags: tuple(sorted(tags))))
        self.photos = photos.drop_duplicates().sort_values(list(photos.columns))
        sets = self.photos.drop_duplicates(["user_id", "tags"])
        history_tags = (photo["tags"] for query in queries for photo in query.get("history", ()))
        self.tags = pd.Index(sorted(set().union(*sets["tags"], *history_tags)))
        self.users = pd.Index(sets["user_id"].unique())
        self.sets = self.encode_tags(sets["tags"])
        self._user_counts = (
            _build_binary_matrix([[user] for user in sets["user_id"]], self.users).T @ self.sets
        )

    def encode_tags(self, tag_lists: Iterable[Sequence[str]]) -> csr_matrix:
        """Return a row for each list, which counts its known tags."""
        return _build_binary_matrix(list(tag_lists), self.tags)

    def compute_own_shares(self, queries: Queries) -> csr_matrix:
        """Return the number of the query user's sets with each tag, divided by the row's maximum."""
        counts = (
            _build_binary_matrix([[query["user_id"]] for query in queries], self.users) @ self._user_counts
        )
        new_sets = ({frozenset(photo["tags"]) for photo in query.get("history", ())} for query in queries)
        counts += self.encode_tags(list(itertools.chain(*tag_sets)) for tag_sets in new_sets)
        return diags(1 / np.maximum(counts.max(axis=1).toarray().ravel(), 1)) @ counts

    def encode_queries(self, queries: Queries, history: float, power: float) -> csr_matrix:
        rows = self.encode_tags(query["tags"] for query in queries)
        return (rows + history * self.compute_own_shares(queries).power(power)).astype(np.float32)

    def select_top_tags(
        self, queries: Queries, scores: np.ndarray, profile_weight: float, top: int
    ) -> list[dict[str, float]]:
        """Return each query's `top` positive scores by tag, without its input tags.

        The user's own shares are added with `profile_weight`: the models cannot score a rare or new tag.
        """
        shares = self.compute_own_shares(queries).tocoo()
        scores = scores / np.maximum(scores.max(axis=1, keepdims=True), 1e-30)
        scores[shares.row, shares.col] += profile_weight * shares.data
        scores[self.encode_tags(query["tags"] for query in queries).nonzero()] = 0
        indices = np.argpartition(-scores, min(top, len(self.tags)) - 1, axis=1)[:, :top]
        tags = self.tags.to_numpy()
        return [
            {tags[i]: float(row[i]) for i in top_indices if row[i] > 0}
            for row, top_indices in zip(scores, indices, strict=True)
        ]


class Baseline(NamedTuple):
    fit: Callable[..., Scorer]
    """Takes `TrainingData`, and an entry of `grid` as keyword arguments."""
    grid: list[Hyperparameters]
    mixes: list[Hyperparameters] = _HISTORY_MIXES


class TunedScorer:
    """A `CustomScorer` that tunes a baseline on queries sampled from the training photos under `settings`."""

    def __init__(self, name: str, settings: Settings) -> None:
        self.name, self.settings = name, settings

    def fit(self, photos: DataFrame) -> None:
        self.tune(*_collect_tables(photos, self.settings))

    def tune(self, photos: pd.DataFrame, tuning_photos: pd.DataFrame, validation_queries: Queries) -> None:
        """Choose by P@5 and coordinate ascent (mix, grid, mix) on `tuning_photos`; `score` fits `photos`."""
        tuning, baseline = TrainingData(tuning_photos, validation_queries), BASELINES[self.name]

        def compute_precision(scores: np.ndarray, profile_weight: float) -> float:
            answers = tuning.select_top_tags(validation_queries, scores, profile_weight, _TUNING_CUTOFF)
            pairs = zip(answers, validation_queries, strict=True)
            return (
                float(np.mean([len(tags.keys() & query["hidden"]) for tags, query in pairs])) / _TUNING_CUTOFF
            )

        @cache
        def tune_profile_weight(grid_index: int, mix_index: int) -> tuple[float, float]:
            scores = scorers[grid_index](validation_queries, **baseline.mixes[mix_index])
            return max((compute_precision(scores, weight), weight) for weight in _PROFILE_WEIGHTS)

        with _configure_implicit():
            scorers = [baseline.fit(tuning, **hyperparameters) for hyperparameters in baseline.grid]
            mix_index = max(range(len(baseline.mixes)), key=partial(tune_profile_weight, 0))
            grid_index = max(range(len(scorers)), key=lambda index: tune_profile_weight(index, mix_index))
            mix_index = max(range(len(baseline.mixes)), key=partial(tune_profile_weight, grid_index))
        self._photos, self._hyperparameters, self._mix = (
            photos,
            baseline.grid[grid_index],
            baseline.mixes[mix_index],
        )
        self._profile_weight = tune_profile_weight(grid_index, mix_index)[1]
        logger.info(
            f"{self.name}: {self._hyperparameters | self._mix | {'profile_weight': self._profile_weight}}"
        )

    def score(self, queries: Queries) -> list[dict[str, float]]:
        data = TrainingData(self._photos, queries)
        with _configure_implicit():
            scorer = BASELINES[self.name].fit(data, **self._hyperparameters)
            return data.select_top_tags(queries, scorer(queries, **self._mix), self._profile_weight, DEPTH)


@contextmanager
def _configure_implicit() -> Iterator[None]:
    """`implicit` runs its own threads, asks that BLAS run none, and warns about its own conversions."""
    with threadpool_limits(1, "blas"), warnings.catch_warnings(action="ignore"):
        yield


@lru_cache(1)
def _collect_tables(photos: DataFrame, settings: Settings) -> tuple[pd.DataFrame, pd.DataFrame, Queries]:
    """Return the arguments of `tune`, which all baselines share."""
    options, settings = settings.evaluate, settings.with_overrides({"seed": (settings.seed + 1) % 2**31})
    with tempfile.TemporaryDirectory() as directory:
        sample = sample_test_photos(
            store_corpus(TableStore(photos.sparkSession, directory), photos), settings
        )
    cutoff_sets = sample.tag_sets if options.protocol == "temporal" else ()
    tuning_photos = sample.earlier_photos or remove_photos(photos, sample.tag_sets, cutoff_sets)
    training, tuning = (
        frame.select("user_id", "tags", "title", "description").toArrow().to_pandas()
        for frame in (photos, tuning_photos)
    )
    return training, tuning, build_test_queries(sample, options.given, options.context)


def _fit_item_knn(data: TrainingData, weighting: str, neighbour_count: int) -> Scorer:
    model = {"cosine": CosineRecommender, "tfidf": TFIDFRecommender}[weighting](K=neighbour_count)
    model.fit(data.sets, show_progress=False)
    similarity = model.similarity.astype(np.float32)
    # The sum that `model.recommend` makes, for all queries at once.
    return lambda queries, **mix: (data.encode_queries(queries, **mix) @ similarity).toarray()


def _fit_implicit_als(data: TrainingData, alpha: float, regularization: float) -> Scorer:
    tag_ids = _select_frequent_tags(data.sets)
    model = AlternatingLeastSquares(
        _IMPLICIT_FACTOR_COUNT,
        regularization=regularization,
        alpha=alpha,
        iterations=_ITERATION_COUNT,
        random_state=0,
    )
    model.fit(data.sets[:, tag_ids], show_progress=False)
    return partial(_fold_in_queries, data, model, tag_ids)


def _fit_mllib_als(data: TrainingData, alpha: float, regularization: float) -> Scorer:
    spark, tag_ids = SparkSession.active(), _select_frequent_tags(data.sets)
    cells = data.sets[:, tag_ids].tocoo()
    ratings = spark.createDataFrame(pa.table({"user": cells.row, "item": cells.col, "rating": cells.data}))
    als = ALS(
        rank=_MLLIB_FACTOR_COUNT,
        maxIter=_ITERATION_COUNT,
        regParam=regularization,
        alpha=alpha,
        implicitPrefs=True,
        seed=0,
    )
    fitted = als.setNumBlocks(spark.sparkContext.defaultParallelism).fit(ratings)
    # MLlib cannot score a new row, so `implicit` solves for it. MLlib regularises per rating in a row.
    row_regularization = regularization * cells.nnz / data.sets.shape[0]
    solver = AlternatingLeastSquares(_MLLIB_FACTOR_COUNT, regularization=row_regularization, alpha=alpha)
    solver.item_factors = np.array([row.features for row in sorted(fitted.itemFactors.collect())], np.float32)
    return partial(_fold_in_queries, data, solver, tag_ids)


def _fit_text_knn(data: TrainingData, fields: tuple[str, ...]) -> Scorer:
    """The most similar photos vote for their tags, by TF-IDF cosine of text and tags, and by owner."""
    photos = data.photos.to_dict("records")

    def list_texts(rows: Queries) -> list[str]:
        return [" ".join(row[name] for name in fields if isinstance(row.get(name), str)) for row in rows]

    text_vectorizer = TfidfVectorizer(sublinear_tf=True, dtype=np.float32)
    tag_vectorizer = TfidfVectorizer(analyzer=itemgetter("tags"), dtype=np.float32)
    texts, tags = text_vectorizer.fit_transform(list_texts(photos)), tag_vectorizer.fit_transform(photos)
    photo_tags = data.encode_tags(data.photos["tags"])
    owners = _build_binary_matrix([[photo["user_id"]] for photo in photos], data.users)

    def score(queries: Queries, tag_weight: float, own_weight: float, power: float) -> np.ndarray:
        query_texts, query_tags = (
            text_vectorizer.transform(list_texts(queries)),
            tag_weight * tag_vectorizer.transform(queries),
        )
        users = _build_binary_matrix([[query["user_id"]] for query in queries], data.users)
        similarities = csr_matrix(query_texts @ texts.T + query_tags @ tags.T + own_weight * users @ owners.T)
        scores = np.zeros((len(queries), len(data.tags)), np.float32)
        for index, query in enumerate(queries):
            values, voters = similarities[index].data, photo_tags[similarities[index].indices]
            if history := query.get("history"):
                cosines = (
                    text_vectorizer.transform(list_texts(history)) @ query_texts[index].T
                    + tag_vectorizer.transform(history) @ query_tags[index].T
                )
                values = np.append(values, cosines.toarray().ravel() + own_weight)
                voters = vstack((voters, data.encode_tags(photo["tags"] for photo in history)), "csr")
            nearest = values.argsort(kind="stable")[-_TEXT_NEIGHBOUR_COUNT:]
            scores[index] = values[nearest] ** power @ voters[nearest]
        return scores

    return score


def _select_frequent_tags(sets: csr_matrix) -> np.ndarray:
    return np.flatnonzero(sets.getnnz(axis=0) >= _MIN_SETS_TO_FACTORIZE)


def _fold_in_queries(
    data: TrainingData, model: AlternatingLeastSquares, tag_ids: np.ndarray, queries: Queries, **mix: float
) -> np.ndarray:
    rows = model.recalculate_user(np.arange(len(queries)), data.encode_queries(queries, **mix)[:, tag_ids])
    scores = np.zeros((len(queries), len(data.tags)), np.float32)
    scores[:, tag_ids] = rows @ model.item_factors.T
    return scores


def _build_binary_matrix(rows: Sequence[Sequence[str]], names: pd.Index) -> csr_matrix:
    columns = names.get_indexer(list(itertools.chain.from_iterable(rows)))
    row = np.repeat(np.arange(len(rows)), list(map(len, rows)))[columns >= 0]
    return csr_matrix((np.ones(len(row), np.float32), (row, columns[columns >= 0])), (len(rows), len(names)))


TEXT_BASELINE = "text-knn"
BASELINES = {
    TEXT_BASELINE: Baseline(
        _fit_text_knn, [{"fields": ("title",)}, {"fields": ("title", "description")}], _TEXT_MIXES
    ),
    # BM25 weighting is left out: it was far behind the other two on every corpus.
    "implicit-knn": Baseline(
        _fit_item_knn,
        [{"weighting": name, "neighbour_count": k} for name in ("cosine", "tfidf") for k in (20, 100, 500)],
    ),
    "implicit-als": Baseline(
        _fit_implicit_als,
        [{"alpha": a, "regularization": r} for a, r in ((40, 30), (40, 100), (150, 100), (500, 300))],
    ),
    "mllib-als": Baseline(_fit_mllib_als, [{"alpha": 100, "regularization": r} for r in (2, 8)]),
}
