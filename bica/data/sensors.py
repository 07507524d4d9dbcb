"""Faults of a sensor that ICA would take for a source: sticking, clipping and coarse rounding.

Each puts many rows on one plane, and no real source is as far from Gaussian as that.
"""

from typing import NamedTuple

import numpy as np
from scipy.stats import truncnorm

from bica.data.rank import grid_step, spread_sample
from bica.data.wording import listed
from bica.gaps.within_rows import gaussian_completion

# Times the channel's mean run of equal values. By chance a run is that long once in e^20.
_STUCK_RUN = 20
_LEAST_VISITS = 3  # to a limit. A sensor that goes there once and stays is stuck
_NEIGHBOURS = 10  # distinct values next to a limit, with which it is compared
# Of the sd that the other channels leave unexplained. No mixture's kernels resolve a finer grid.
_COARSE_STEP = 0.1
_DITHER = 0.45  # sd, in steps: the grid's ripple in a density is then exp(-2 pi^2 sd^2), or 2%
_ROUNDS = 12  # of stochastic EM, whose result only has to be plausible
_SEED = 0xD17E4  # not a small number, or it could repeat a user's simulated sources


class Gauges(NamedTuple):
    """How each channel was recorded: the limits at which it is clipped, which are infinite if it
    is not, and the step to which it is coarsely rounded, or 0."""

    low: np.ndarray
    high: np.ndarray
    step: np.ndarray

    @property
    def exact(self) -> bool:
        return not (np.isfinite([self.low, self.high]).any() or self.step.any())

    def clipped(self, values: np.ndarray) -> np.ndarray:
        return (values <= self.low) | (values >= self.high)

    def bounds(self, values: np.ndarray) -> np.ndarray:
        """(2, rows, channels): the interval for which each cell stands."""
        lower, upper = values - self.step / 2, values + self.step / 2
        lower[~(values > self.low)], upper[~(values < self.high)] = -np.inf, np.inf
        return np.array([lower, upper])

    def notes(self, names: list[str], fitted: Gauges | None = None) -> list[str]:
        """`fitted` are the gauges that the model itself allows for."""
        clipped = np.isfinite([self.low, self.high]).any(axis=0)
        rounded = "each stands for an interval"
        if fitted is None or not fitted.step.any():
            rounded = "they were fitted with enough noise added to hide the grid"
        kinds = {
            "clipped, so a value at the limit counts as lying somewhere beyond it": clipped,
            f"coarsely rounded, so {rounded}": self.step > 0,
        }
        return [
            f"The values of {listed(np.array(names)[which].tolist())} are {kind}."
            for kind, which in kinds.items()
            if which.any()
        ]


def stuck_cells(X: np.ndarray) -> np.ndarray:
    """Marks the cells where a channel holds one value for far longer than it usually does, while
    some other channel goes on. Where all stand still, that may be a true silence."""
    stuck = np.zeros(X.shape, bool)
    # A run that long holds two successive rows of these.
    moving = (np.abs(np.diff(X[:: _STUCK_RUN // 2], axis=0)) > 0).all(axis=0)
    if moving.all():
        return stuck
    for column, marks in ((X[:, at], stuck[:, at]) for at in np.flatnonzero(~moving)):
        seen = np.flatnonzero(~np.isnan(column))
        lengths = np.diff(np.flatnonzero(np.diff(column[seen], prepend=np.nan, append=np.nan)))
        marks[seen] = np.repeat(lengths * len(lengths) >= _STUCK_RUN * len(seen), lengths)
        if marks.any():
            marks &= (column > -_ceiling(-column)) & (column < _ceiling(column))
    rows = np.flatnonzero(stuck.any(axis=1))
    still = stuck[rows] | np.isnan(X[rows])
    still |= np.fmax.reduce(X) == np.fmin.reduce(X) if len(rows) else False
    stuck[rows[still.all(axis=1)]] = False
    return stuck


def _ceiling(column: np.ndarray) -> float:
    """The value at which a channel is clipped from above, or infinity.

    It is the greatest value, if the channel keeps coming back to it, far more often than to the
    values just below, and those lead right up to it. A code for missing cells stands apart.
    """
    at_top = column == np.fmax.reduce(column)
    if (at_top[1:] & ~at_top[:-1]).sum() < _LEAST_VISITS:
        return np.inf
    values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    gaps, below = np.diff(values[-_NEIGHBOURS - 2 :]), counts[-_NEIGHBOURS - 1 : -1]
    if len(gaps) < 3 or gaps[-1] > 2 * gaps[:-1].sum():
        return np.inf
    return values[-1] if 3 * below[-3:].max() < counts[-1] < counts.sum() / 2 else np.inf


def read_gauges(values: np.ndarray) -> Gauges:
    low, high = (sign * np.array([_ceiling(sign * x) for x in values.T]) for sign in (-1, 1))
    # Sources that cannot be negative, and are silent together, put every channel at its least.
    if (
        np.isfinite(low).all()
        and 2 * (values == low).all(axis=1).sum() > (values == low).any(axis=1).sum()
    ):
        low[:] = -np.inf
    sample = values[spread_sample(np.arange(len(values)), 4096)]
    if (step := grid_step(sample)).any():
        covariance = gaussian_completion(values)[2]
        step[step**2 * np.diag(np.linalg.inv(covariance)) < _COARSE_STEP**2] = 0
    return Gauges(low, high, step)


def restored(values: np.ndarray, gauges: Gauges) -> np.ndarray:
    """The table as it might have been before it was clipped and rounded, always the same.

    A clipped cell is drawn from a normal law beyond its limit, given the other cells of its own
    row and of the rows on either side. Rounded cells get enough noise to hide the grid.
    """
    if gauges.exact:
        return values
    rng, clipped = np.random.default_rng(_SEED), gauges.clipped(values)
    blurred = values + _DITHER * gauges.step * rng.standard_normal(values.shape)
    if not clipped.any():
        return blurred
    table, centre, covariance = gaussian_completion(blurred)
    scale, n = np.diag(covariance) ** 0.5, len(centre)
    padded = np.pad((table - centre) / scale, [(1, 1), (0, 0)])
    bounds = (gauges.bounds(values) - centre) / scale

    def windows(rows: np.ndarray) -> np.ndarray:
        return np.hstack(
            [padded[rows + 1], padded[rows], padded[rows + 2], np.ones((len(rows), 1))]
        )

    for _ in range(_ROUNDS):
        sample = windows(spread_sample(np.arange(len(values)), 20_000))
        ridge = (1e-9 + (3 * n / len(sample)) ** 2) * np.eye(3 * n + 1)
        precision = np.linalg.inv(sample.T @ sample / len(sample) + ridge)
        for channel in np.flatnonzero(clipped.any(axis=0)):
            at, sd = np.flatnonzero(clipped[:, channel]), precision[channel, channel] ** -0.5
            for rows in (at[at % 2 == 0], at[at % 2 == 1]):  # neighbours take turns
                mean = padded[rows + 1, channel] - sd**2 * windows(rows) @ precision[channel]
                ends = (bounds[:, rows, channel] - mean) / sd
                padded[rows + 1, channel] = truncnorm.ppf(rng.random(len(rows)), *ends, mean, sd)
    return np.where(clipped, centre + scale * padded[1:-1], blurred)
