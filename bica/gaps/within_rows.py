"""Missing cells under a Gaussian stand-in for the data, for the pilot fit and for proposals."""

import numpy as np

from bica.data.limits import require_memory


class Gaps:
    """The missing cells of a table, listed by row and padded to the longest list."""

    def __init__(self, missing: np.ndarray) -> None:
        self.rows = np.flatnonzero(missing.any(axis=1))
        self.missing = missing[self.rows]
        packed = np.packbits(self.missing, axis=1)
        _, first, self._pattern = np.unique(packed, axis=0, return_index=True, return_inverse=True)
        patterns = self.missing[first]
        longest = patterns.sum(axis=1).max(initial=0)
        self.covariance_bytes = 8 * len(self.rows) * int(longest) ** 2
        cure = "Use fewer rows, or drop the rows or channels with the most gaps."
        require_memory(5 * self.covariance_bytes, "Fitting the missing cells", cure)
        self._channels = np.argsort(~patterns, axis=1, kind="stable")[:, :longest]
        self._real = np.take_along_axis(patterns, self._channels, axis=1)
        self.channels, self.real = self._channels[self._pattern], self._real[self._pattern]

    def conditional(self, deviations: np.ndarray, precision: np.ndarray) -> tuple[np.ndarray, ...]:
        """The mean and covariance of each row's missing cells given its others, for N(0, .).

        `deviations` has one row for each of `rows`; what it holds in the gaps is ignored.
        """
        both = self._real[:, :, None] & self._real[:, None, :]
        blocks = precision[self._channels[:, :, None], self._channels[:, None, :]]
        covariance = np.linalg.inv(np.where(both, blocks, np.eye(both.shape[1])))[self._pattern]
        pull = self.gathered(np.where(self.missing, 0, deviations) @ precision)
        return -np.einsum("rij,rj->ri", covariance, pull), covariance

    def gathered(self, table: np.ndarray) -> np.ndarray:
        return np.take_along_axis(table, self.channels, axis=1) * self.real

    def filled(self, table: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """A copy of `table`, which has one row for each of `rows`, with `cells` in its gaps."""
        result = table.copy()
        result[self.missing] = cells[self.real]
        return result


def gaussian_completion(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The table with expected values in its gaps, and its mean and covariance, by EM."""
    if not np.isnan(values).any():
        mean = values.mean(axis=0)
        return values, mean, np.atleast_2d(np.cov(values.T, bias=True))
    centre, scale = np.nanmean(values, axis=0), np.nanstd(values, axis=0)
    gaps, table = Gaps(np.isnan(values)), np.nan_to_num((values - centre) / scale)
    mean, covariance = np.zeros(len(scale)), np.eye(len(scale))
    both = gaps.real[:, :, None] & gaps.real[:, None, :]
    pairs = (gaps.channels[:, :, None] * len(scale) + gaps.channels[:, None, :])[both]
    for _ in range(100):
        precision = np.linalg.inv(covariance)
        cells, spread = gaps.conditional(table[gaps.rows] - mean, precision)
        table[gaps.rows] = gaps.filled(table[gaps.rows], cells + mean[gaps.channels])
        mean = table.mean(axis=0)
        unseen = np.bincount(pairs, spread[both], covariance.size).reshape(covariance.shape)
        covariance = np.cov(table.T, bias=True) + (unseen + 1e-9 * np.eye(len(scale))) / len(table)
        if np.abs(np.linalg.eigvals(precision @ covariance) - 1).max() < 3e-3:
            break
    return centre + table * scale, centre + mean * scale, covariance * np.outer(scale, scale)
