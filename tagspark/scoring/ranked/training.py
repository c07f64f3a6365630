"""Trains the ranker on a model's own profiles, without Spark."""

import logging
from contextlib import suppress
from typing import NamedTuple

import msgspec
import numpy as np
from xxhash import xxh3_64_hexdigest

from tagspark.jit import get_cache_directory, interpret_kernels
from tagspark.model.manifest import RANKER_FILE, RankerSummary
from tagspark.model.reader import Model, deserialize_record
from tagspark.model.records import serialize_record
from tagspark.model.tables import MLP
from tagspark.schemas import DEPTH
from tagspark.scoring.ranked.calibration import apply_platt_scaling, fit_platt_scaling, tabulate_reliability
from tagspark.scoring.ranked.examples import Examples, generate_examples
from tagspark.scoring.ranked.features import CANDIDATE_COUNT, FEATURE_NAMES, Candidates
from tagspark.scoring.ranked.fitting import TrainingRows, fit_mlp
from tagspark.scoring.ranked.mlp import align_features, predict_logits
from tagspark.storage.local import open_atomically

logger = logging.getLogger(__name__)

RANKED, RETRIEVAL = "ranked", "retrieval"
_MIN_TRAINING_QUERIES = 200
_VALIDATION_SHARE = 0.06
_ALWAYS_KEPT_COUNT, _DOWNSAMPLING_FACTOR = 14, 16
_RETRIEVAL_COLUMN = FEATURE_NAMES.index("retrieval.score")


class Ranker(NamedTuple):
    """Without an MLP, the retrieval score orders the candidates."""

    mlp: MLP | None
    summary: RankerSummary

    def compute_logits(self, candidates: Candidates) -> np.ndarray:
        """Return (query_count, CANDIDATE_COUNT) float64 logits, which are -inf past a query's count."""
        if self.mlp:
            logits = predict_logits(self.mlp, candidates.features, candidates.query_features)
        else:
            logits = np.log(candidates.features[:, :, _RETRIEVAL_COLUMN] + 1e-12)
        return np.where(
            np.arange(CANDIDATE_COUNT) < candidates.counts[:, None], logits.astype(np.float64), -np.inf
        )

    def serialize_mlp(self) -> bytes | None:
        return bytes(serialize_record(self.mlp)) if self.mlp else None

    def compute_probabilities(self, candidates: Candidates) -> np.ndarray:
        return apply_platt_scaling(self.compute_logits(candidates), *self.summary.platt_parameters)


class _StoredRanker(msgspec.Struct):
    mlp: bytes | None
    summary: RankerSummary


def train_ranker(model: Model, example_count: int, seed: int) -> Ranker:
    """Fit the MLP, and keep it if it beats the retrieval score on examples that it did not see."""
    rng, rows, validation = np.random.default_rng(seed % 2**64), [], []
    query_count = queries_with_misses = 0
    for examples in generate_examples(model, example_count, seed):
        is_held_out = examples.groups < _VALIDATION_SHARE
        if is_held_out.any():
            validation.append(
                (*(array[is_held_out] for array in examples.candidates), examples.labels[is_held_out])
            )
        rows.append(sample_rows(examples, ~is_held_out, rng))
        hit_counts = examples.labels[~is_held_out].sum(axis=1)
        query_count += int((hit_counts > 0).sum())
        queries_with_misses += int((hit_counts < examples.candidates.counts[~is_held_out]).sum())
    rankers, note = {RETRIEVAL: Ranker(None, RankerSummary())}, "the corpus is too small to learn from"
    if min(query_count, queries_with_misses) >= _MIN_TRAINING_QUERIES and validation:
        training = TrainingRows(*map(np.concatenate, zip(*rows, strict=True)))
        rows.clear()
        rankers[RANKED] = Ranker(fit_mlp(training, seed), RankerSummary())
        note = "the MLP was no better on held-out photos"

    top = dict.fromkeys(rankers, (np.zeros((0, DEPTH)), np.zeros((0, DEPTH), bool)))
    if validation:
        *arrays, labels = map(np.concatenate, zip(*validation, strict=True))
        for name, ranker in rankers.items():
            logits = ranker.compute_logits(Candidates(*arrays))
            order = (-logits).argsort(kind="stable")[:, :DEPTH]
            top[name] = np.take_along_axis(logits, order, 1), np.take_along_axis(labels, order, 1)
    precision = {name: float(hits[:, :5].sum() / max(5 * len(hits), 1)) for name, (_, hits) in top.items()}
    name = max(precision, key=precision.__getitem__)
    logits, hits = (array[top[name][0] > -np.inf] for array in top[name])
    # The MLP is calibrated already, on far more examples than those held out.
    scaling = (1.0, 0.0) if name == RANKED else fit_platt_scaling(logits, hits)
    calibration = tabulate_reliability(apply_platt_scaling(logits, *scaling), hits)
    notes = [] if name == RANKED else [f"ranked serves its retrieval score, since {note}"]
    summary = RankerSummary(name, notes, precision, query_count, scaling, calibration, list(FEATURE_NAMES))
    return Ranker(rankers[name].mlp, summary)


def sample_rows(examples: Examples, is_selected: np.ndarray, rng: np.random.Generator) -> TrainingRows:
    """Return the rows of the selected queries. Low-ranked negatives teach least, so they are sampled."""
    candidates, ranks = examples.candidates, np.arange(CANDIDATE_COUNT)
    is_sampled = rng.random(examples.labels.shape) < 1 / _DOWNSAMPLING_FACTOR
    weights = np.where(examples.labels | (ranks < _ALWAYS_KEPT_COUNT), 1, is_sampled * _DOWNSAMPLING_FACTOR)
    queries, ranks = np.nonzero(weights * (ranks < (candidates.counts * is_selected)[:, None]))
    features = np.hstack((candidates.features[queries, ranks], candidates.query_features[queries]))
    return TrainingRows(
        features, examples.labels[queries, ranks], weights[queries, ranks].astype(np.float32), ranks == 0
    )


def is_current(summary: RankerSummary) -> bool:
    """Return whether a stored ranker reads only features that this release computes."""
    return bool(summary.feature_names) and set(summary.feature_names) <= set(FEATURE_NAMES)


def load_ranker(model: Model) -> Ranker:
    """Return the model's ranker. One that is not current is trained again, and kept in the user's cache."""
    summary = model.manifest.ranker
    if is_current(summary):
        mlp = model.load_table(MLP, RANKER_FILE)
        return Ranker(mlp and align_features(mlp, summary.feature_names), summary)
    digest = xxh3_64_hexdigest(msgspec.json.encode([model.manifest.files, FEATURE_NAMES], order="sorted"))
    path = get_cache_directory() / "rankers" / digest
    with suppress(OSError, msgspec.DecodeError):
        stored = msgspec.msgpack.decode(path.read_bytes(), type=_StoredRanker)
        return Ranker(deserialize_record(MLP, stored.mlp) if stored.mlp else None, stored.summary)
    logger.warning(
        "the model is from an earlier release, so its ranker is trained again from its tag sets; "
        "run `build` to let it learn from titles, times and locations"
    )
    with interpret_kernels(False):
        ranker = train_ranker(model, model.settings.ranker.queries, model.settings.seed)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with open_atomically(path) as file:
            file.write(msgspec.msgpack.encode(_StoredRanker(ranker.serialize_mlp(), ranker.summary)))
    return ranker
