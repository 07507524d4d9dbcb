"""Sketches whose errors are exactly normal, so that the population stage is tested without fits."""

import numpy as np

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
