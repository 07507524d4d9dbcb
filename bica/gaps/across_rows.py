"""A Gaussian vector autoregression as a stand-in for a record with memory.

It predicts a row from the rows before it, and a missing cell from the rows around it. Tables are
(rows, channels), less their centre.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import blas, cho_solve_banded, cholesky_banded, lapack

from bica.autoregression import innovations, joint_covariance, lagged_covariances, rows_in, spans_of
from bica.data.limits import require_memory
from bica.gaps.within_rows import Gaps, gaussian_completion

_COMPLETION_LAGS, _COMPLETION_ROUNDS = 3, 8  # few, as the result only starts the pilot and chains


class Predictor(NamedTuple):
    """sum_k x_(t-k) taps[k] is standard normal, and so is x_t opening in an opening row."""

    taps: np.ndarray  # (lags + 1, channel, channel)
    opening: np.ndarray
    filters: np.ndarray | None = None  # (series, lag), if each series of x taps[0] predicts itself

    @classmethod
    def from_filters(cls, unmixing: np.ndarray, filters: np.ndarray, opening: np.ndarray) -> Self:
        """For independent autoregressions x `unmixing`, whose innovations have unit variance."""
        return cls(np.c_[np.ones(len(filters)), -filters].T[:, None] * unmixing, opening, filters)

    @classmethod
    def from_covariances(cls, covariances: np.ndarray) -> Self:
        """By Yule and Walker's equations, from E x_t' x_(t-k) for k = 0, 1, ..."""
        count, n = covariances.shape[:2]
        opening = np.linalg.inv(np.linalg.cholesky(covariances[0])).T
        joint = joint_covariance(opening.T @ covariances @ opening)
        first = np.linalg.solve(joint + 1e-9 * np.eye(len(joint)), np.eye(len(joint), n))
        taps = np.linalg.solve(np.linalg.cholesky(first[:n]), first.T).T
        return cls(opening @ taps.reshape(count, n, n), opening)

    def residuals(self, table: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Of those rows, which must rise."""
        if self.filters is None:
            return np.asarray(sum(table[rows - lag] @ taps for lag, taps in enumerate(self.taps)))
        edges = np.diff(np.isin(np.arange(len(table)), rows), prepend=False, append=False)
        spans = np.flatnonzero(edges).reshape(-1, 2)
        return innovations(self.taps[0].T @ table.T, self.filters, spans).T


class MissingCells:
    """The joint normal law of a table's missing cells, given the rest. Cells go in order of row.

    Two cells interact only if they are at most `lags` rows apart, so their precision is banded.
    `root` is its Cholesky factor in LAPACK's lower banded form, and `widths` counts the entries
    in each of that factor's rows.
    """

    def __init__(self, predictor: Predictor, table: np.ndarray, runs: np.ndarray) -> None:
        lags = len(predictor.taps) - 1
        self.rows, self.channels = map(np.ascontiguousarray, np.nonzero(np.isnan(table)))
        run = np.searchsorted(runs[:, 1], self.rows, side="right")
        spans = spans_of(runs, lags)
        first = np.searchsorted(self.rows, np.maximum(self.rows - lags, runs[run, 0]))
        self.widths = np.arange(len(run)) + 1 - first
        cure = "Use fewer rows or lags, or drop the channels with the most gaps."
        require_memory(32 * len(run) * self.widths.max(), "Fitting the missing cells", cure)
        self.root = cholesky_banded(self._precision(predictor, spans[run]), lower=True)

        known, later = np.nan_to_num(table), rows_in(spans)
        pull = known @ predictor.opening @ predictor.opening.T
        pull[later] = 0
        residuals = predictor.residuals(known, later)
        for lag, taps in enumerate(predictor.taps):
            pull[later - lag] += residuals @ taps.T
        self.mean = -cho_solve_banded((self.root, True), pull[self.rows, self.channels])

    def _precision(self, predictor: Predictor, spans: np.ndarray) -> np.ndarray:
        taps, count = predictor.taps, len(predictor.taps)
        # totals[d, k] sums, over the k residuals from the later cell's row on, the products of
        # the weights of two cells d rows apart.
        totals = np.zeros((count, count + 1, *predictor.opening.shape))
        for d in range(count):
            totals[d, 1 : count - d + 1] = taps[d:] @ taps[: count - d].swapaxes(1, 2)
        totals = totals.cumsum(axis=1)
        start, stop = (spans - self.rows[:, None]).clip(0, count).T
        opening = predictor.opening @ predictor.opening.T
        band = np.zeros((self.widths.max(), len(self.rows)))
        for offset in range(len(band)):
            at = np.flatnonzero(self.widths > offset)
            apart = self.rows[at] - self.rows[at - offset]
            pair = self.channels[at - offset], self.channels[at]
            entries = totals[apart, stop[at], *pair] - totals[apart, start[at], *pair]
            band[offset, at - offset] = entries + opening[pair] * (apart == 0) * (start[at] > 0)
        return band

    def shifts(self, normals: np.ndarray) -> np.ndarray:
        """Departures from the mean that have the cells' law, from standard normals (cell, ...)."""
        return lapack.dtbtrs(self.root, normals, uplo="L", trans="T")[0]

    def normals(self, shifts: np.ndarray) -> np.ndarray:
        """The reverse of `shifts`."""
        return blas.dtbmv(len(self.root) - 1, self.root, shifts, lower=True, trans=True)

    def packed_root(self) -> tuple[np.ndarray, np.ndarray]:
        """The factor's rows end to end, without their leading zeros, and where each starts."""
        ends = np.r_[0, np.cumsum(self.widths)]
        row = np.repeat(np.arange(len(self.widths)), self.widths)
        offset = ends[row + 1] - 1 - np.arange(len(row))
        return self.root[offset, row - offset], ends


def filtered_log_densities(
    predictors: Sequence[Predictor], table: np.ndarray, rows: np.ndarray, places: np.ndarray
) -> np.ndarray:
    """(predictor, row): the log density of each row's observed cells, given the earlier ones.

    `places` counts the rows before each in its stretch. `rows` must rise, and include every row
    that has a gap in itself or in its lags. This is Kalman's filter on the missing cells u of the
    last few rows alone: their log density is -|[u, 1] root|^2 / 2, and since `root` is lower
    triangular, dropping its first rows and columns integrates the oldest cells out.
    """
    taps = np.array([predictor.taps for predictor in predictors])
    opening, (count, depth, n) = np.zeros_like(taps), taps.shape[:3]
    opening[:, 0] = [predictor.opening for predictor in predictors]
    volumes = [np.linalg.slogdet(weights[:, 0]).logabsdet for weights in (opening, taps)]
    missing, known = np.isnan(table), np.nan_to_num(table)
    cells, root = np.zeros(0, int), np.zeros((count, 1, 0))  # cells are positions in table.flat
    result = np.empty((count, len(rows)))
    for at, (row, place) in enumerate(zip(rows, places, strict=True)):
        past = np.searchsorted(cells, n * (row - min(place, depth - 1)))
        cells, root = (
            np.r_[cells[past:], n * row + missing[row].nonzero()[0]],
            root[:, past:, past:],
        )
        later, old = int(place >= depth - 1), root.shape[2]
        weights, window = (opening, taps)[later], known.take(row - np.arange(depth), 0, mode="clip")
        factor = np.zeros((count, len(cells) + 1, old + n))
        factor[:, :old, :old], factor[:, -1, :old] = root[:, :-1], root[:, -1]
        factor[:, :-1, old:] = weights[:, row - cells // n, cells % n]
        factor[:, -1, old:] = window.ravel() @ weights.reshape(count, -1, n)
        square = factor @ factor.mT
        square[:, -1, -1] += 1  # the squared error of prediction, which may be zero, is left here
        whole = np.linalg.cholesky(square)
        result[:, at] = volumes[later] - 0.5 * (whole[:, -1, -1] ** 2 - 1) + _log_volume(root)
        root = whole[:, :, :-1]
        result[:, at] -= _log_volume(root)
    return result - 0.5 * np.log(2 * np.pi) * (~missing[rows]).sum(axis=1)


def _log_volume(roots: np.ndarray) -> np.ndarray:
    return np.log(roots.diagonal(axis1=1, axis2=2)).sum(axis=1)


def draw_completion(values: np.ndarray, runs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The table with plausible values in its gaps, by stochastic EM.

    Expected values would not do: a channel that is mostly missing would follow the others exactly.
    """
    missing = np.isnan(values)
    if not missing.any():
        return values
    table, centre, covariance = gaussian_completion(values)
    gaps, table = Gaps(missing), table - centre
    cells, spread = gaps.conditional(table[gaps.rows], np.linalg.inv(covariance))
    cells += np.matvec(np.linalg.cholesky(spread), rng.standard_normal(cells.shape))
    table[gaps.rows] = gaps.filled(table[gaps.rows], cells)
    for _ in range(_COMPLETION_ROUNDS):
        predictor = Predictor.from_covariances(lagged_covariances(table.T, runs, _COMPLETION_LAGS))
        law = MissingCells(predictor, values - centre, runs)
        table[missing] = law.mean + law.shifts(rng.standard_normal(len(law.mean)))
    return np.where(missing, centre + table, values)
