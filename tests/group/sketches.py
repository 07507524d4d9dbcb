"""Sketches whose errors are exactly normal, so that the population stage is tested without fits."""

import numpy as np
from scipy.stats import ortho_group

from bica.group.sketch import Sketch


def unit_maps(rng, sources=3, channels=6):
    """(source, channel), well conditioned, and with entries whose mean square is 1."""
    while np.linalg.cond(maps := rng.standard_normal((sources, channels))) > 4:
        pass
    return maps / np.sqrt((maps**2).mean(axis=1, keepdims=True))


def sketch(rng, maps, error=0.05, *, channels=None, referenced=False, gain=1.0):
    """Of those true maps on the channels numbered in `channels`, in a random order and signs."""
    channels = np.arange(maps.shape[1]) if channels is None else np.array(channels)
    m, n = len(maps), len(channels)
    seen = gain * (np.eye(n) - referenced / n)
    found = (maps[:, channels] + error * rng.standard_normal((m, n))) @ seen
    found = rng.permutation(found) * rng.choice([-1, 1], (m, 1))
    return Sketch(
        channels=np.array([f"c{channel}" for channel in channels]),
        kept=np.arange(n) < n - referenced,
        sd=np.sqrt((found**2).sum(axis=0) + (0.3 * gain) ** 2),
        referenced=referenced,
        unnamed_width=0,
        maps=found,
        covariance=np.array(m * [error**2 * seen @ seen]),
        doubt=np.zeros((m, m)),
        verdicts=np.array(m * ["identified"]),
        gaussian=np.zeros(0, int),
        series=np.zeros((0, 0)),
    )


def gaussian_sketch(rng, maps, sources, noise=0.5):
    """Of a recording whose fit found its covariance but, as if they were Gaussian, not the turn of
    its `sources` (row, source). Only that turn is in doubt."""
    (m, n), rows = maps.shape, len(sources)
    X = sources @ maps + noise * rng.standard_normal((rows, n))
    series = np.linalg.pinv(maps).T @ (X - X.mean(axis=0)).T
    signal = np.cov(series) - noise**2 * np.linalg.inv(maps @ maps.T)
    root = np.linalg.cholesky(signal) @ ortho_group.rvs(m, random_state=rng)
    return sketch(rng, maps, error=noise / rows**0.5)._replace(
        maps=root.T @ maps + noise / rows**0.5 * rng.standard_normal((m, n)),
        doubt=1e3 * (1 - np.eye(m)),
        gaussian=np.arange(m),
        series=np.linalg.solve(root, series),
    )
