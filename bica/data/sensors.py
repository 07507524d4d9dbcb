"""Faults of a sensor that ICA would take for a source: sticking, and coarse rounding.

Both put many rows on one plane, and no real source is as far from Gaussian as that.
"""

import numpy as np

from bica.data.rank import grid_step, spread_sample
from bica.gaps.within_rows import gaussian_completion

# Times the channel's mean run of equal values. By chance a run is that long once in e^20.
_STUCK_RUN = 20
# Of the sd that the other channels leave unexplained. No mixture's kernels resolve a finer grid.
_COARSE_STEP = 0.1
_DITHER_SEED = 0xD17E4  # not a small number, or it could repeat a user's simulated sources


def stuck_cells(X: np.ndarray) -> np.ndarray:
    """Marks the cells where a channel holds one value for far longer than it usually does, while
    some other channel goes on. Where all stand still, that may be a true silence."""
    stuck = np.zeros(X.shape, bool)
    for column, marks in zip(X.T, stuck.T, strict=True):
        seen = np.flatnonzero(~np.isnan(column))
        lengths = np.diff(np.flatnonzero(np.diff(column[seen], prepend=np.nan, append=np.nan)))
        marks[seen] = np.repeat(lengths * len(lengths) >= _STUCK_RUN * len(seen), lengths)
    rows = np.flatnonzero(stuck.any(axis=1))
    still = stuck[rows] | np.isnan(X[rows])
    still |= np.fmax.reduce(X) == np.fmin.reduce(X) if len(rows) else False
    stuck[rows[still.all(axis=1)]] = False
    return stuck


def unrounded(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The table with each coarsely rounded cell moved to a random place in the interval that it
    stands for, always the same place. Also each channel's step, or 0 if it is left as it is."""
    sample = values[spread_sample(np.arange(len(values)), 4096)]
    if (steps := grid_step(sample)).any():
        covariance = gaussian_completion(values)[2]
        steps[steps**2 * np.diag(np.linalg.inv(covariance)) < _COARSE_STEP**2] = 0
    if not steps.any():
        return values, steps
    offsets = np.random.default_rng(_DITHER_SEED).uniform(-0.5, 0.5, values.shape)
    return values + steps * offsets, steps
