"""Serial dependence, which would make the intervals of a model of independent rows too narrow.

An estimate's error is a sum over rows of products such as psi_i(s_i) s_j, so its variance grows by
their autocorrelation time. That differs from entry to entry, and the draws are widened by it.
"""

import numpy as np

from bica.model.spec import Inflation

_MOST_ROWS = 100_000  # enough to measure an autocorrelation to 0.003
_SIGNIFICANT = 4.5  # standard errors of a lag-one autocorrelation


def is_serial(series: np.ndarray) -> bool:
    """Whether any column is correlated with its own last value, beyond chance."""
    bounded = np.tanh(series[:_MOST_ROWS] / series[:_MOST_ROWS].std(axis=0))
    bounded -= bounded.mean(axis=0)
    products = bounded[1:] * bounded[:-1]
    return bool((products.sum(axis=0) ** 2 > _SIGNIFICANT**2 * (products**2).sum(axis=0)).any())


def inflation(series: np.ndarray, sources: int) -> Inflation:
    """Autocorrelation times by batch means, with batches several times as long as the typical."""
    w = series[:_MOST_ROWS] - series[:_MOST_ROWS].mean(axis=0)
    w /= w.std(axis=0)
    s, scores = w[:, :sources], np.tanh(w)
    across = ~np.eye(sources, w.shape[1], dtype=bool) if w.shape[1] > 1 else np.ones((1, 1), bool)
    length = int(2 * len(w) ** (1 / 3))
    for _ in range(3):
        mixing = _times(s, scores, length)
        mixing[:, :sources] = (mixing[:, :sources] + mixing[:, :sources].T) / 2
        typical = float(np.median(mixing[across]))
        length = int(min(max(length, 6 * typical), max(len(w) // 12, 1)))
    ones = np.ones((len(w), 1))
    np.fill_diagonal(mixing, _times(ones, s * s, length)[0])  # a source's scale
    return Inflation(mixing.clip(1), _times(ones, w, length)[0].clip(1), max(typical, 1.0))


def _times(left: np.ndarray, right: np.ndarray, length: int) -> np.ndarray:
    """The autocorrelation time of each column of `left` times each column of `right`."""
    count = len(left) // length
    left, right = left[: count * length], right[: count * length]
    variance = (left**2).T @ right**2 / len(left) - (left.T @ right / len(left)) ** 2
    sums = left.reshape(count, length, -1).swapaxes(1, 2) @ right.reshape(count, length, -1)
    return sums.var(axis=0, ddof=1) / length / variance.clip(1e-12)
