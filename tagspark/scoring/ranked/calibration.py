"""Platt scaling, and how closely its probabilities match the observed frequencies."""

import numpy as np
lazy from scipy.optimize import minimize

from tagspark.model.manifest import CalibrationBin

# With few examples, the fit stays near this slope and intercept.
_PRIOR = np.array([1.0, -1.0])
# A positive slope keeps the order of the suggestions.
_MIN_SLOPE = 0.05
_BIN_EDGES = np.array([0, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9])


def apply_platt_scaling(logits: np.ndarray, slope: float, intercept: float) -> np.ndarray:
    return 1 / (1 + np.exp(np.minimum(-(slope * logits + intercept), 500)))


def fit_platt_scaling(logits: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """Return the slope and the intercept."""

    def compute_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        scaled, deviations = parameters[0] * logits + parameters[1], parameters - _PRIOR
        errors = apply_platt_scaling(logits, *parameters) - labels
        loss = (np.logaddexp(0, scaled) - labels * scaled).sum() + deviations @ deviations / 2
        return loss, np.array([errors @ logits, errors.sum()]) + deviations

    result = minimize(compute_loss, _PRIOR, jac=True, bounds=[(_MIN_SLOPE, None), (None, None)])
    return tuple(result.x.round(6).tolist())


def tabulate_reliability(probabilities: np.ndarray, labels: np.ndarray) -> list[CalibrationBin]:
    bins = _BIN_EDGES.searchsorted(probabilities, "right")
    return [
        CalibrationBin(float(probabilities[rows].mean()), float(labels[rows].mean()), int(rows.sum()))
        for rows in (bins == index for index in np.unique(bins))
    ]
