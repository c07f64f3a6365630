"""Student's t confidence intervals, paired t-tests and Holm's correction, over per-query values.

`user_ids`, where a function takes it, has each query's user. One user's queries are not independent, so the
standard error is clustered by user. With one query per user, or a single user, it is the ordinary one.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from msgspec import Struct
from scipy.special import stdtr, stdtrit

from tagspark.evaluation.metrics import Values

SIGNIFICANCE_LEVEL = 0.05

type UserIds = pd.Series | None


class Comparison(Struct, frozen=True):
    """A system's paired comparison with a baseline. `margin`, of `difference`, is not corrected."""

    difference: float
    margin: float | None
    p: float
    p_holm: float

    @property
    def is_significant(self) -> bool:
        return self.p_holm < SIGNIFICANCE_LEVEL


def compute_standard_error(values: Values, user_ids: UserIds = None) -> Values:
    """Return the standard error of the mean along the first axis, or 0 for a single row."""
    clusters = _get_clusters(user_ids, len(values))
    residual_sums = np.zeros((clusters.max() + 1, *values.shape[1:]))
    np.add.at(residual_sums, clusters, values - values.mean(axis=0))
    correction = len(residual_sums) / max(len(residual_sums) - 1, 1)
    return np.sqrt(correction * (residual_sums**2).sum(axis=0)) / len(values)


def compute_margin(standard_error: float | Values, query_count: int) -> float | None:
    """Return the half-width of a mean's 95% confidence interval, or None for a single query."""
    if query_count < 2:
        return None
    return float(stdtrit(query_count - 1, 1 - SIGNIFICANCE_LEVEL / 2) * standard_error)


def compute_interval(mean: float, margin: float | None) -> tuple[float, float] | None:
    """Return mean ± margin, clipped to [0, 1]."""
    return None if margin is None else (max(0.0, mean - margin), min(1.0, mean + margin))


def compute_paired_p_value(differences: Values, user_ids: UserIds = None) -> float:
    """Return the two-sided p-value of a paired t-test on two systems' per-query `differences`."""
    cluster_count = int(_get_clusters(user_ids, len(differences)).max()) + 1
    error = compute_standard_error(differences, user_ids)
    if np.isclose(error, 0):
        # With zero variance t is infinite for any query count, so use the sign test.
        return 1.0 if np.isclose(differences.mean(), 0) else min(1.0, 2.0 ** (1 - cluster_count))
    return float(2 * stdtr(cluster_count - 1, -abs(differences.mean()) / error))


def apply_holm_correction(p_values: Values) -> Values:
    order = np.argsort(p_values)
    corrected = np.empty(len(order))
    corrected[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return corrected.clip(max=1)


def compare_systems(
    values: Mapping[str, Values], baseline: str, user_ids: UserIds = None
) -> dict[str, Comparison]:
    """Compare each other system's per-query `values` with those of `baseline`."""
    differences = {name: values[name] - values[baseline] for name in values if name != baseline}
    p_values = np.array([compute_paired_p_value(row, user_ids) for row in differences.values()])
    corrected = apply_holm_correction(p_values)
    return {
        name: Comparison(
            float(row.mean()),
            compute_margin(compute_standard_error(row, user_ids), len(row)),
            float(p),
            float(p_holm),
        )
        for (name, row), p, p_holm in zip(differences.items(), p_values, corrected, strict=True)
    }


def format_p_value(p_value: float) -> str:
    return "< 0.001" if p_value < 0.001 else f"{p_value:.3f}"


def _get_clusters(user_ids: UserIds, query_count: int) -> np.ndarray:
    """Return each query's cluster, numbered from 0."""
    return np.arange(query_count) if user_ids is None or user_ids.nunique() < 2 else pd.factorize(user_ids)[0]
