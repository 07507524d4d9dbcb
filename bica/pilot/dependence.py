"""Dependence between pairs of sources, at one time and across time, as leaks: see `refits`."""

from itertools import combinations

import numpy as np
from scipy.stats import chi2, norm

from bica import autoregression as ar
from bica.data.rank import spread_sample
from bica.mica.search import best_turn

LEVEL = 0.002  # of each test
_MOST_ROWS = 20_000
_LONGEST_DELAY = 64  # rows
# Log-likelihoods that a turn must gain: in all, and in each row. The second is about what two
# Laplace sources lose when they are turned by 10 degrees.
_CHANCE_GAIN, _LEAST_GAIN = 12.0, 0.02
_ANY_ANGLE = 0.5  # the leak of a pair that may as well be turned by 45 degrees


def dependence(z: np.ndarray, spectra: np.ndarray) -> np.ndarray:
    """`z` (source, row) holds standardised innovations, and `spectra` the autocovariances.

    Sizes that rise and fall together bias nothing. But they give a pair heavy tails in every
    direction, in which a fit finds axes where there are none. And where spectra have decided a
    pair's axes, its shapes may show others.
    """
    m, rows = z.shape
    z = z[:, spread_sample(np.arange(rows), _MOST_ROWS)]
    together = np.atleast_2d(np.corrcoef(np.log1p(np.abs(z))))
    # Such sizes also make a chance difference between two spectra so many times as large.
    distances = ar.spectral_distances(spectra, rows) / (z**2 @ z.T**2 / z.shape[1]).clip(1)
    leak = np.zeros((m, m))
    for i, j in combinations(range(m), 2):
        linked = together[i, j] * z.shape[1] ** 0.5 > norm.isf(10 * LEVEL)
        if linked and distances[i, j] < ar.STRONG_EVIDENCE and _is_round(z[i] + 1j * z[j]):
            leak[i, j] = _ANY_ANGLE
        elif spectra.shape[1] > 1:
            angle, gain = best_turn(z[i], z[j])
            leak[i, j] = np.sin(angle) ** 2 * (gain > _LEAST_GAIN + _CHANCE_GAIN / z.shape[1])
    return leak + leak.T


def _is_round(points: np.ndarray) -> bool:
    """Whether complex points could be alike in every direction, judging by the first four
    harmonics of their angles: the odd ones show skewness, and the even ones kurtosis."""
    for _ in range(4):  # Tyler's whitening, which a few far points do not sway
        points = points - (np.sign(points) ** 2).mean() * points.conj()
    radius = np.abs(points).clip(max=3)
    harmonics = np.sign(points) ** np.arange(1, 5)[:, None] * radius
    # The mean and the covariance have fixed the first two, but for how they vary with the radius.
    harmonics[0] *= radius - 1.5
    harmonics[1] -= np.sign(points) ** 2 * radius.mean()
    squares = 2 * np.abs(harmonics.sum(axis=1)) ** 2 / (np.abs(harmonics) ** 2).sum(axis=1)
    return bool(squares.sum() < chi2.isf(LEVEL, 8))


def delays(z: np.ndarray, noisy: bool) -> np.ndarray:
    """The share of each series (source, row) that is an earlier or later copy of each other one.

    Filtered noise correlates the innovations alike in both directions of time. So if it is
    `noisy`, only the difference between those counts.
    """
    (m, rows), z = z.shape, (z / z.std(axis=1, keepdims=True)).astype(np.float32)
    lags, squares = range(1, min(_LONGEST_DELAY, rows // 10) + 1), z**2
    if not lags:
        return np.zeros((m, m))
    cross, spread = (np.array([x[:, k:] @ x[:, :-k].T for k in lags]) / rows for x in (z, squares))
    own = np.einsum("kii->ik", cross)
    overlap = (1 + 2 * own @ own.T).clip(1)  # Bartlett's factor, for series that have a memory
    if noisy:
        cross = (cross - cross.mT) / 2**0.5
    real = cross**2 > chi2.isf(LEVEL / len(lags) / m, 1) * overlap * spread.clip(1) / rows
    shares = (cross**2 * real).sum(axis=0) / overlap * (1 - np.eye(m))
    return np.maximum(shares, shares.T)
