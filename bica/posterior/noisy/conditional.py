"""The sources of each row given one draw of the parameters."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import xarray as xr

from bica.posterior.blocks import levels
from bica.posterior.noisy.propagation import propagate


@dataclass(frozen=True)
class Draws:
    """Parameter draws along one leading axis, or a single draw without it."""

    mixing: np.ndarray  # (source, channel)
    offset: np.ndarray  # (level, channel): see `blocks.levels`
    sigma: np.ndarray  # (channel,)
    densities: np.ndarray  # (source, 3, knot): log weights, knots and variances

    @classmethod
    def from_posterior(cls, posterior: xr.Dataset) -> Self:
        if "innovation_scale" in posterior:
            raise ValueError(
                "These draws are of the model with lags or without noise. Use BICA's own "
                "transform, source_interval, impute, remove and score, or fit with lags=0."
            )

        def flat(variable: xr.DataArray, *dims: str) -> np.ndarray:
            values = variable.transpose("chain", "draw", *dims).to_numpy()
            return np.ascontiguousarray(values.reshape(-1, *values.shape[2:]), dtype=float)

        theta, knots, bandwidth = (
            flat(posterior[name], "source", "knot") for name in ("theta", "knots", "bandwidth")
        )
        sigma = flat(posterior["sigma"].broadcast_like(posterior["mean"]), "channel")
        if not ((sigma > 0).all() and (bandwidth > 0).all()):
            raise ValueError(
                "Every draw of sigma and bandwidth must be positive. "
                "Leave channels that were not fitted out of the posterior and of X."
            )
        with np.errstate(divide="ignore"):
            densities = np.stack([np.log(theta), knots, bandwidth**2], axis=2)
        mixing = flat(posterior["A"], "source", "channel")
        offset = levels(posterior.transpose("chain", "draw", ..., "channel"))
        offset = np.ascontiguousarray(offset.reshape(-1, *offset.shape[2:]), dtype=float)
        return cls(mixing, offset, sigma, densities)

    def __len__(self) -> int:
        return len(self.mixing)

    def __getitem__(self, index: int | np.ndarray) -> Self:
        return type(self)(
            self.mixing[index], self.offset[index], self.sigma[index], self.densities[index]
        )


class PatternedRows:
    """Rows of data, grouped by which of their cells are observed."""

    def __init__(self, table: np.ndarray, draws: Draws) -> None:
        """`table` has the channels, and then the columns of any design."""
        values, design = np.hsplit(table, [draws.mixing.shape[-1]])
        self.values = np.ascontiguousarray(values, dtype=float)
        self.regressors = np.column_stack([np.ones(len(table)), design])
        self.observed = ~np.isnan(self.values)
        keys = np.ascontiguousarray(self.observed).view(f"V{values.shape[1]}").ravel()
        _, first, self.pattern = np.unique(keys, return_index=True, return_inverse=True)
        self.patterns = self.observed[first]


class Conditional(NamedTuple):
    """What expectation propagation finds for each row."""

    mean: np.ndarray
    log_likelihood: np.ndarray
    covariance: np.ndarray
    cavities: np.ndarray  # (rows, 3, sources): the mean they are written about, precision, slope
    gaussian_covariance: np.ndarray  # under N(0, 1) sources, one for each pattern


def gaussian_filter(loadings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The gain and a triangular root of the covariance of s given s @ loadings + N(0, I).

    The sources are taken as N(0, I). Forming the precision matrix would square the condition
    number, so this factors the loadings stacked on the identity.
    """
    *batch, m, n = loadings.shape
    identity = np.broadcast_to(np.eye(m), (*batch, m, m))
    q, r = np.linalg.qr(np.concatenate([loadings.swapaxes(-1, -2), identity], axis=-2))
    root = np.linalg.inv(r)
    return q[..., :n, :] @ root.swapaxes(-1, -2), root


def gaussian_start(draw: Draws, rows: PatternedRows) -> tuple[np.ndarray, ...]:
    """For N(0, 1) sources: each row's mean, the root of each pattern's covariance, and the rows'
    deviations in noise sds."""
    gain, root = gaussian_filter(draw.mixing / draw.sigma * rows.patterns[:, None, :])
    deviations = rows.values - rows.regressors @ draw.offset
    scaled = np.where(rows.observed, deviations / draw.sigma, 0.0)
    start = scaled @ gain[0] if len(gain) == 1 else (scaled[:, None] @ gain[rows.pattern])[:, 0]
    return start, root, scaled


def condition(draw: Draws, rows: PatternedRows) -> Conditional:
    """Run expectation propagation on every row, under a single draw."""
    loadings, (start, root, scaled) = draw.mixing / draw.sigma, gaussian_start(draw, rows)
    gaussian_covariance = root @ root.swapaxes(1, 2)
    residual = rows.observed * (scaled - start @ loadings)
    log_determinant = np.log(np.abs(np.diagonal(root, axis1=1, axis2=2))).sum(axis=1)
    log_scale = (rows.patterns * np.log(np.sqrt(2 * np.pi) * draw.sigma)).sum(axis=1)
    log_start = (log_determinant - log_scale)[rows.pattern] - 0.5 * (residual**2).sum(axis=1)

    m = len(loadings)
    states, mean, log_ratio = propagate(draw.densities, gaussian_covariance, rows.pattern, start)
    return Conditional(
        mean, log_start + log_ratio, states[:, :m], states[:, m : m + 3], gaussian_covariance
    )
