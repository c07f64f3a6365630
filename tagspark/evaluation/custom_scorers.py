"""Scorers that users write, which an evaluation fits and scores beside the built-in systems."""

import math
import pkgutil
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import deepcopy
from numbers import Real
from typing import Any, Protocol, runtime_checkable

import pandas as pd
from pyspark.sql import DataFrame

from tagspark.cleaning import Cleaning
from tagspark.errors import InputError
from tagspark.evaluation.protocols import LabelledRow, remove_labels
from tagspark.evaluation.run_metrics import normalize_run
from tagspark.scoring.registry import ALL_SYSTEM_NAMES

SYSTEM_NAME = re.compile(r"[^\W_][\w.+-]{0,29}")
_MAX_RANKING_LENGTH = 500  # far more than normalisation keeps; a scorer may score every tag


@runtime_checkable
class CustomScorer(Protocol):
    """Runs on the driver. See docs/evaluation.md."""

    def fit(self, photos: DataFrame) -> None:
        """Learn from the training photos (`schemas.PHOTOS`), replacing any earlier fit."""

    def score(self, queries: list[dict[str, Any]]) -> Iterable[Mapping[str, float]]:
        """Return each query's scores by tag, in the order of `queries`. Higher is better."""


def check_system_name(name: str, other_names: Collection[str]) -> None:
    """Validate the name of an external system. It becomes a file name, so case does not distinguish it."""
    if not SYSTEM_NAME.fullmatch(name):
        raise InputError(f"a system needs a short alphanumeric name, such as mine, not {name!r}")
    if name.casefold() in (*ALL_SYSTEM_NAMES, *map(str.casefold, other_names)):
        raise InputError(f"there is a system named {name!r} already; choose another name")


def load_scorers(import_paths: Sequence[str], instances: Mapping[str, Any]) -> dict[str, CustomScorer]:
    """Return `instances`, and an instance of each `module:Class`, named by its `name` or else its class."""
    named_scorers = list(instances.items())
    for path in import_paths:
        try:
            scorer_type = pkgutil.resolve_name(path)
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(f"cannot import {path}: {error}; is its module on PYTHONPATH?") from None
        if not (isinstance(scorer_type, type) and issubclass(scorer_type, CustomScorer)):
            raise InputError(f"{path} must be a class with the methods fit(photos) and score(queries)")
        named_scorers.append((getattr(scorer_type, "name", scorer_type.__name__), scorer_type()))
    scorers: dict[str, CustomScorer] = {}
    for name, scorer in named_scorers:
        check_system_name(name, scorers)
        if isinstance(scorer, type) or not isinstance(scorer, CustomScorer):
            raise InputError(f"{name} must be an object with the methods fit(photos) and score(queries)")
        scorers[name] = scorer
    return scorers


def run_scorer(
    name: str, scorer: CustomScorer, queries: Sequence[LabelledRow], cleaning: Cleaning
) -> pd.DataFrame:
    """Return the normalised run: system, query_id, rank, tag, label, score. Ties go by code point."""
    answers = list(scorer.score(deepcopy(list(map(remove_labels, queries)))))
    if len(answers) != len(queries):
        raise InputError(f"{name}.score returned {len(answers):,} answers to {len(queries):,} queries")
    rows = []
    for query, scores in zip(queries, answers, strict=True):
        if not (isinstance(scores, Mapping) and all(map(_is_valid_score, scores.items()))):
            raise InputError(f"{name}.score must return mappings of tags to numbers, not {scores!r:.100}")
        ranking = sorted(scores.items(), key=lambda item: (-item[1], item[0]))
        rows += [(query["query_id"], *item) for item in ranking[:_MAX_RANKING_LENGTH]]
    table = pd.DataFrame(rows, columns=["query_id", "tag", "score"]).astype({"tag": "str", "score": float})
    run, _ = normalize_run(pd.DataFrame(queries), table, cleaning)
    return run.assign(system=name, label=run["tag"])


def _is_valid_score(item: tuple[object, object]) -> bool:
    return isinstance(item[0], str) and isinstance(item[1], Real) and not math.isnan(item[1])
