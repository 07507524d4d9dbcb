"""Fixing the sources' scale, sign and order: by Eloyan (2010, chapter 2), or by a reference."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment

# A skewness, or a gap between two, counts only beyond this many standard errors.
_DECISIVE = 3.0


def identifying_form(mixing: ArrayLike, sources: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Rescale, flip and reorder a solution: unit variances, and skewness positive and falling.

    Skewness cannot fix the sign of a symmetric source or the order of two equally skewed ones.
    Where it is within three standard errors of zero, the source's largest loading is made
    positive. Sources whose skewness is that close are ordered by the variance they explain.
    Both rules standardise the channels, so the form does not depend on their units.

    Parameters
    ----------
    mixing : array of shape (channels, sources)
    sources : array of shape (rows, sources)

    Returns
    -------
    mixing, sources : ndarray
        The same solution: ``sources @ mixing.T`` is unchanged.
    """
    mixing, sources = np.asarray(mixing, dtype=float), np.asarray(sources, dtype=float)
    order, factors = identifying_order(mixing, sources)
    return mixing[:, order] / factors, sources[:, order] * factors


def identifying_order(mixing: np.ndarray, sources: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The `order` and `factors` for which ``sources[:, order] * factors`` is in that form."""
    if mixing.ndim != 2 or sources.ndim != 2 or mixing.shape[1] != sources.shape[1]:
        raise ValueError(
            "mixing must be (channels, sources) and sources (rows, sources), not "
            f"{mixing.shape} and {sources.shape}."
        )
    sd = sources.std(axis=0)
    if not (np.isfinite(mixing).all() and np.isfinite(sd).all() and sd.all()):
        raise ValueError("mixing and sources must be finite, and no source may be constant.")
    skewness, error = np.array([_skewness(source) for source in sources.T]).T
    loadings = mixing * sd
    loadings /= np.linalg.norm(loadings, axis=1, keepdims=True).clip(np.finfo(float).tiny)
    largest = loadings[np.abs(loadings).argmax(axis=0), np.arange(len(sd))]
    skewed = np.abs(skewness) > _DECISIVE * error
    signs = np.where(np.where(skewed, skewness, largest) < 0, -1.0, 1.0)

    size = np.abs(skewness) * skewed
    order = np.argsort(-size, kind="stable")
    gap_error = np.hypot(error[order][1:], error[order][:-1])
    tier = np.r_[0, np.cumsum(-np.diff(size[order]) > _DECISIVE * gap_error)]
    order = order[np.lexsort((-(loadings**2).sum(axis=0)[order], tier, ~skewed[order]))]
    return order, (signs / sd)[order]


def matching_order(gain: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The order and signs that put one solution's sources in the places of a reference's.

    `gain` (source, reference source) says how much each has of the other.
    """
    places, order = linear_sum_assignment(np.abs(gain.T), maximize=True)
    return order, np.where(gain[order, places] < 0, -1, 1)


def correlations(first: np.ndarray, second: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Between the sources that two unmixings, each (source, channel), give on the same rows."""
    sd, other_sd = (np.sqrt((x @ covariance * x).sum(axis=1)) for x in (first, second))
    return first @ covariance @ second.T / np.outer(sd, other_sd)


def _skewness(source: np.ndarray) -> tuple[float, float]:
    """The sample skewness, and its standard error from the influence function."""
    z = (source - source.mean()) / source.std()
    squares = z * z
    skewness = squares @ z / len(z)
    influence = (squares - 3) * z - 1.5 * skewness * squares
    return skewness, influence.std() / np.sqrt(len(z))
