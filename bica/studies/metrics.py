"""Scores for a separation, and for one method against others."""

from itertools import combinations

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.stats import kendalltau

from bica.arguments import check_choice
from bica.densities import MixtureDensity
from bica.identify import matching_order
from bica.studies.laws import Law

SCALINGS = ("variance", "thesis")


def amari_error(
    estimated_mixing: ArrayLike, true_mixing: ArrayLike, *, scaling: str = "variance"
) -> float:
    """The Amari error: 0 for a perfect separation of m sources, and at most m - 1.

    With P the absolute gain from true to estimated sources, it is the sum over P's rows and
    columns of (sum / maximum - 1), divided by 2m. The order and signs of either matrix's
    columns, and the scales of the estimate's, make no difference.

    Parameters
    ----------
    estimated_mixing, true_mixing : array of shape (channels, sources)
        With more channels than sources, the estimate unmixes by its pseudo-inverse.
    scaling : {"variance", "thesis"}
        "variance" takes `true_mixing` to be for sources of unit variance, as `Mixture.mixing`
        and every `mixing_` are, and brings the estimated sources to unit variance. "thesis"
        gives each unmixing vector unit length, which reproduces the figures of Eloyan (2010)
        when `true_mixing` is `Mixture.raw_mixing`. Do not compare figures across scalings.

    Examples
    --------
    >>> amari_error([[0, -3], [2, 0]], [[1, 0], [0, 1]])
    0.0
    """
    gain = np.abs(_gain(estimated_mixing, true_mixing, scaling))
    excess = sum((gain.sum(axis) / gain.max(axis) - 1).sum() for axis in (0, 1))
    return float(excess / (2 * len(gain)))


def matched(estimated_mixing: ArrayLike, true_mixing: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The order and signs with which ``estimated_mixing[:, order] * signs`` matches the truth."""
    return matching_order(_gain(estimated_mixing, true_mixing, "variance"))


def signal_to_interference(estimated_mixing: ArrayLike, true_mixing: ArrayLike) -> np.ndarray:
    """For each true source, its power in its estimate over that of the other sources, in dB.

    Both matrices have shape (channels, sources); `true_mixing` is for unit-variance sources.
    """
    power = _gain(estimated_mixing, true_mixing, "variance").T ** 2
    true, order = np.arange(len(power)), matching_order(power.T)[0]
    signal = power[true, order]
    power[true, order] = 0
    with np.errstate(divide="ignore"):
        return 10 * np.log10(signal / power.sum(axis=0)[order])


def log_efficiency(errors: pd.DataFrame, reference: str) -> pd.DataFrame:
    """Equation 4.6: the log of each other method's error over the reference's, run by run.

    `errors` has a row for each run and a column for each method. Positive values favour the
    reference.
    """
    check_choice("reference", reference, [*errors])
    return np.log(errors.drop(columns=reference).div(errors[reference], axis=0))


def mean_rank(errors: pd.DataFrame) -> pd.DataFrame:
    """The mean and sd over runs (rows) of each method's (column's) rank; 1 is the least error.

    A missing error, from a fit that failed, ranks last.
    """
    ranks = errors.rank(axis=1, na_option="bottom")
    return pd.DataFrame({"mean rank": ranks.mean(), "rank sd": ranks.std()})


def kendall_tau(sources: ArrayLike) -> np.ndarray:
    """Kendall's tau between each pair of columns of (rows, sources), as a symmetric matrix."""
    columns = np.asarray(sources, dtype=float).T
    if columns.ndim != 2:
        raise ValueError("sources must have shape (rows, sources).")
    tau = np.eye(len(columns))
    for i, j in combinations(range(len(columns)), 2):
        tau[i, j] = tau[j, i] = kendalltau(columns[i], columns[j]).statistic
    return tau


def density_errors(law: Law, density: MixtureDensity) -> tuple[float, float]:
    """The Kullback-Leibler divergence and integrated squared error of a fitted density."""
    grid, step = np.linspace(law.mean - 20 * law.sd, law.mean + 20 * law.sd, 4001, retstep=True)
    true, log_fitted = law.pdf(grid), density.score_samples(grid)
    inside = true > 0
    divergence = true[inside] @ (np.log(true[inside]) - log_fitted[inside])
    return float(divergence * step), float(np.sum((true - np.exp(log_fitted)) ** 2) * step)


def _gain(estimated_mixing: ArrayLike, true_mixing: ArrayLike, scaling: str) -> np.ndarray:
    """How much of each true source (column) is in each estimated source (row)."""
    check_choice("scaling", scaling, SCALINGS)
    estimated, true = (np.asarray(m, dtype=float) for m in (estimated_mixing, true_mixing))
    if estimated.shape != true.shape or true.ndim != 2 or not 0 < true.shape[1] <= len(true):
        raise ValueError(
            "Both mixing matrices must have one shape (channels, sources), with no more sources "
            f"than channels, not {estimated.shape} and {true.shape}. Is one transposed?"
        )
    unmixing = _unmixing(estimated, "estimated_mixing")
    _unmixing(true, "true_mixing")
    gain = unmixing @ true
    lengths = np.linalg.norm(gain if scaling == "variance" else unmixing, axis=1, keepdims=True)
    return gain / lengths


def _unmixing(mixing: np.ndarray, name: str) -> np.ndarray:
    """The pseudo-inverse, computed so that small units are not mistaken for a lost rank."""
    if not np.isfinite(mixing).all():
        raise ValueError(f"{name} holds NaN or infinity.")
    tiny = np.finfo(float).tiny
    channel_units = np.ones((len(mixing), 1))
    if len(mixing) == mixing.shape[1]:
        channel_units = np.abs(mixing).max(axis=1, keepdims=True).clip(tiny)
    source_units = np.abs(mixing / channel_units).max(axis=0).clip(tiny)
    balanced = mixing / channel_units / source_units
    if np.linalg.matrix_rank(balanced) < mixing.shape[1]:
        raise ValueError(f"The columns of {name} are linearly dependent, so it cannot be unmixed.")
    return np.linalg.pinv(balanced) / source_units[:, None] / channel_units.T
