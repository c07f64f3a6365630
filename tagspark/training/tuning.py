"""Tunes each blend's λ on held-out queries, and trains the ranker."""

import itertools
import logging
from collections.abc import Sequence

import msgspec
import numpy as np
from msgspec import Struct, field

from tagspark import progress
from tagspark.config import Settings
from tagspark.model.manifest import (
    CONTEXT_FILE,
    COOCCURRENCE_FILE,
    RANKER_FILE,
    VOCABULARY_FILE,
    BlendCurve,
    RankerSummary,
)
from tagspark.schemas import DEPTH
from tagspark.scoring.ranked.training import is_current, train_ranker
from tagspark.scoring.registry import RANKED, System
from tagspark.spark.model_files import StoredModel
from tagspark.storage.workspace import Artifact
from tagspark.training.examples import RankingExample

logger = logging.getLogger(__name__)

_DEFAULT_NEIGHBOUR_WEIGHT = 0.3
_FILE_NAME = "tuned.json"


class Tuned(Struct, frozen=True):
    """The result of tuning. It names no tag and no user, so it carries over from one fit to another."""

    blend_weights: dict[str, float] = field(name="weights")
    validation_curves: dict[str, BlendCurve] = field(name="curves")
    mlp: bytes | None = field(name="network", default=None)
    """The content of the model file."""
    summary: RankerSummary = field(default_factory=RankerSummary)

    @classmethod
    def load(cls, evaluation: Artifact) -> Tuned:
        return msgspec.json.decode(evaluation.files.read(evaluation.path(_FILE_NAME)), type=cls)

    def save(self, evaluation: Artifact) -> None:
        evaluation.files.write(evaluation.path(_FILE_NAME), msgspec.json.encode(self))

    def write_to(self, model: StoredModel) -> None:
        model.manifest.blend_weights, model.manifest.ranker = self.blend_weights, self.summary
        if self.mlp:
            model.write_file(RANKER_FILE, self.mlp)


def get_weight_grid(settings: Settings) -> list[float]:
    return sorted({step / 10 for step in range(11)} | {settings.blend.weight or 0.0})


def compute_blend_curves(examples: Sequence[RankingExample], grid: list[float]) -> dict[str, BlendCurve]:
    curves = {}
    for name in examples[0].blend_hits if examples else ():
        hit_counts = np.array([example.blend_hits[name] for example in examples]).cumsum(axis=2)
        curves[name] = BlendCurve(grid, (hit_counts / np.arange(1, DEPTH + 1)).mean(axis=0).tolist())
    return curves


def tune_blends(systems: Sequence[System], settings: Settings, validation: Sequence[RankingExample]) -> Tuned:
    """There may be no `validation` queries."""
    curves, fixed_weight = compute_blend_curves(validation, get_weight_grid(settings)), settings.blend.weight
    if fixed_weight is None and curves:
        return Tuned({name: _find_best_weight(curve) for name, curve in curves.items()}, curves)
    names = [system.name for system in systems if system.is_blend]
    if fixed_weight is None and names:
        logger.warning(f"the corpus is too small to tune λ on, so the blends use {_DEFAULT_NEIGHBOUR_WEIGHT}")
    return Tuned(
        dict.fromkeys(names, _DEFAULT_NEIGHBOUR_WEIGHT if fixed_weight is None else fixed_weight), curves
    )


def add_ranker(tuned: Tuned, model: StoredModel) -> Tuned:
    """Return `tuned` with a ranker, if `model` needs one and `tuned` has none that this release can read."""
    if RANKED not in model.manifest.systems:
        return Tuned(tuned.blend_weights, tuned.validation_curves)
    if is_current(tuned.summary):
        return tuned
    with progress.track_stage("Training the ranker"):
        shards = itertools.chain.from_iterable(model.manifest.list_sampled_files().values())
        files = model.ship([VOCABULARY_FILE, COOCCURRENCE_FILE, CONTEXT_FILE, *shards])
        ranker = train_ranker(files.open(), model.settings.ranker.queries, model.settings.seed)
    if ranker.summary.notes:
        logger.warning(" ".join(ranker.summary.notes))
    return Tuned(tuned.blend_weights, tuned.validation_curves, ranker.serialize_mlp(), ranker.summary)


def _find_best_weight(curve: BlendCurve) -> float:
    """Maximise the mean of P@1 to P@10, which is less noisy than any one of them. Ties go to the default."""
    precision = np.array(curve.precision)[:, :10].mean(axis=1)
    distances = np.abs(np.array(curve.weights) - _DEFAULT_NEIGHBOUR_WEIGHT)
    return curve.weights[np.lexsort((distances, -precision))[0]]
