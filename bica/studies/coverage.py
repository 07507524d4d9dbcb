"""How often a method's 90% intervals for the mixing hold the truth, and how wide they are."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import stats

from bica.studies.metrics import matched
from bica.studies.simulate import Mixture

_TAILS = 0.05, 0.95


def interval_scores(
    fit: Any, refit: Callable[[np.ndarray], Any], mixture: Mixture, bootstrap: int, seed: int
) -> dict[str, float]:
    """From the fit's posterior if it has one, and otherwise from that many refits."""
    if hasattr(fit, "mixing_draws"):
        estimate = fit.mixing_
        ends = fit.mixing_draws().quantile(_TAILS, ("chain", "draw")).to_numpy().mT
    elif bootstrap:
        estimate, rng = _for_unit_sources(fit, mixture.X), np.random.default_rng(seed)
        tables = (mixture.X[_resampled(len(mixture.X), rng)] for _ in range(bootstrap))
        found = [_like(_for_unit_sources(refit(X), X), estimate) for X in tables]
        half = stats.t.ppf(_TAILS[1], bootstrap - 1) * np.std(found, axis=0, ddof=1)
        ends = np.array([estimate - half, estimate + half])
    else:
        return {}
    order, signs = matched(estimate, mixture.mixing)
    lower, upper = np.sort(ends[..., order] * signs, axis=0)
    covered = (lower <= mixture.mixing) & (mixture.mixing <= upper)
    return {"coverage": covered.mean(), "width": (upper - lower).mean()}


def _resampled(rows: int, rng: np.random.Generator) -> np.ndarray:
    """A circular block bootstrap. Its stretches stay in order of time, so that a method which needs
    the sources' memory or their changes of scale still has them."""
    length = round(rows ** (1 / 3))
    starts = np.sort(rng.integers(rows, size=-(-rows // length)))
    return (starts[:, None] + np.arange(length)).ravel()[:rows] % rows


def _for_unit_sources(fit: Any, X: np.ndarray) -> np.ndarray:
    return fit.mixing_ * (X @ np.linalg.pinv(fit.mixing_).T).std(axis=0)


def _like(mixing: np.ndarray, reference: np.ndarray) -> np.ndarray:
    order, signs = matched(mixing, reference)
    return mixing[:, order] * signs
