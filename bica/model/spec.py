"""The one description of a model, from which its PyMC graph and its kernels are both made.

The pilot writes it, and a saved fit holds it. Nothing here needs PyMC.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bica.autoregression import RowOrder
from bica.covariates import Regression
from bica.data.sensors import Gauges
from bica.gaps.across_rows import Predictor
from bica.gaps.within_rows import gaussian_completion
from bica.identify import matching_order
from bica.model.settings import Hyperparameters

# A built-in prior's name, or a function of a name and a shape that makes a PyMC distribution.
Prior = str | Callable[[str, tuple[int, int]], Any]
# Entries of A. With more, their largest R-hat would pass 1.01 by chance long after the draws
# suffice, and their posterior is close enough to normal for a short warm-up.
LARGE = 250
# Of a refit's leak, that stands for the error of the whole fit. A refit is one rough search, where
# the fit takes the best of four. docs/benchmarks.md checks this on EEG.
REFIT_SHARE = 0.7
# Of any correction, in the white basis. A map with this sd is anywhere already, and more would only
# stretch A. A noise sd whose logarithm has it is known only as a bound.
WIDEST_SD = 0.35
MIXTURE = ("theta", "knots", "bandwidth")
# The variables that have an entry for each source.
BY_SOURCE = {"A", "A_raw", "smoothing", "filter", "innovation_scale", *MIXTURE}
BY_SOURCE |= {f"block_{name}" for name in ("tilt", "log_scale", "variance", *MIXTURE)}


@dataclass(frozen=True)
class FittedRows:
    values: np.ndarray  # NaN where a cell is missing
    positions: np.ndarray  # in the user's table
    channels: list[str]
    block: np.ndarray  # each row's, numbered from 0
    guessed: np.ndarray | None = None  # the values less `trend`, with the pilot's guess in each gap
    gauges: Gauges | None = None  # if some cells stand for an interval
    regression: Regression | None = None  # if there are covariates
    covariates: np.ndarray | None = None

    @cached_property
    def design(self) -> np.ndarray:
        """It has no columns if there are no covariates."""
        if self.regression is None or self.covariates is None:
            return np.zeros((len(self.block), 0))
        return self.regression.design(self.covariates)

    @property
    def trend(self) -> np.ndarray:
        """What the covariates add to each cell, by least squares."""
        if self.regression is None:
            return np.broadcast_to(0.0, self.values.shape)
        return self.design @ self.regression.effects

    @cached_property
    def latent(self) -> np.ndarray:
        """Marks the cells whose exact value is not known."""
        missing, gauges = np.isnan(self.values), self.gauges
        return missing | gauges.clipped(self.values) | (gauges.step > 0) if gauges else missing

    def bounds(self) -> np.ndarray:
        """(2, cell): the interval in which each of those lies."""
        if self.gauges is None:
            return np.repeat([[-np.inf], [np.inf]], self.latent.sum(), axis=1)
        return self.gauges.bounds(self.values)[:, self.latent]

    @cached_property
    def completed(self) -> np.ndarray:
        if self.guessed is None:
            return gaussian_completion(self.values - self.trend)[0]
        return self.guessed

    @cached_property
    def shares(self) -> np.ndarray:
        """Each block's share of the rows."""
        return np.bincount(self.block) / len(self.block)


@dataclass(frozen=True)
class Pilot:
    """All in the data's units. `(x - centre) @ unmixing.T` has unit variance, noise included."""

    centre: np.ndarray
    scale: np.ndarray
    mixing: np.ndarray  # (source, channel)
    unmixing: np.ndarray  # (source, channel)
    sigma: np.ndarray  # of each channel
    # (search, source, source): where each independent search ended, as an unmixing of the pilot's
    # sources. The first is the pilot's own.
    searches: np.ndarray
    filters: np.ndarray  # (search, source, lag)

    def sources(self, values: np.ndarray) -> np.ndarray:
        return values @ self.unmixing.T - self.unmixing @ self.centre

    def white_basis(self, covariance: np.ndarray) -> np.ndarray:
        """The unmixing's transpose, completed to a square by columns that give white series
        uncorrelated with the sources. It and `covariance` are for channels divided by `scale`."""
        unmixing, root = (self.unmixing * self.scale).T, np.linalg.cholesky(covariance)
        rest = np.linalg.qr(root.T @ unmixing, mode="complete").Q[:, unmixing.shape[1] :]
        return np.hstack([unmixing, np.linalg.solve(root.T, rest)])

    def relabelled(self, order: np.ndarray, signs: np.ndarray) -> Pilot:
        mixing, unmixing = (x[order] * signs[:, None] for x in (self.mixing, self.unmixing))
        searches = self.searches[:, order][:, :, order] * np.outer(signs, signs)
        filters = self.filters[:, order]
        return replace(self, mixing=mixing, unmixing=unmixing, searches=searches, filters=filters)

    def blended(self, blend: np.ndarray, covariance: np.ndarray) -> Pilot:
        """With the mixing `blend @ mixing`, rescaled for sources of unit variance."""
        unmixing = np.linalg.solve(blend.T, self.unmixing)
        sd = np.sqrt((unmixing @ covariance * unmixing).sum(axis=1, keepdims=True))
        return replace(self, mixing=blend @ self.mixing * sd, unmixing=unmixing / sd)

    def joined(self, others: list[Pilot], covariance: np.ndarray) -> Pilot:
        """This pilot with other searches' results, each in its order and signs."""
        searches, filters = [self.searches[0]], [self.filters[0]]
        for other in others:
            order, signs = matching_order(other.unmixing @ covariance @ self.unmixing.T)
            searches.append(other.unmixing[order] * signs[:, None] @ self.mixing.T)
            filters.append(other.filters[0, order])
        return replace(self, searches=np.array(searches), filters=np.array(filters))


@dataclass(frozen=True)
class MixtureConstants:
    """Each source's Gaussian kernels, on the raw scale on which the pilot saw the source."""

    raw_knots: np.ndarray  # (source, knot)
    raw_bandwidth: np.ndarray
    concentration: Any  # of the Dirichlet prior on the weights
    start_theta: np.ndarray  # (search, source, knot)
    start_log_scale: np.ndarray  # (block, source)


@dataclass(frozen=True)
class ExactConstants:
    """What the pilot fixes in the model with memory, or without noise.

    The white basis has the pilot's sources first, and then the leftover: what they leave of a row.
    """

    to_white: np.ndarray  # (coordinate, channel)
    white_covariance: np.ndarray  # of the record
    row_stretch: np.ndarray  # numbers the runs of consecutive rows
    heights: np.ndarray  # their sum, weighted by theta, is zero at the pilot's stretch
    filter_sd: np.ndarray
    frame_sd: np.ndarray  # (tie, source)
    level_sd: np.ndarray  # (coordinate,)
    outside_sd: np.ndarray  # (source, leftover)
    leftover_filter: np.ndarray  # (lags,): without noise, one for all of the leftover
    leftover_root: np.ndarray  # whitens its innovations
    opening_weight: Any  # their variance over that of the leftover itself
    start_scale: np.ndarray  # (search, source)

    def predictor(
        self, unmixing: np.ndarray, filters: np.ndarray, sd: np.ndarray, leftover: np.ndarray
    ) -> Predictor:
        """The model with Gaussian innovations, and no noise. `unmixing` (source, coordinate) gives
        sources whose innovations have unit variance, and `leftover` the leftover's likewise."""
        both = np.vstack([unmixing, leftover]) @ self.to_white
        every = np.vstack([filters, np.tile(self.leftover_filter, (len(leftover), 1))])
        weights = np.r_[1 / sd, np.full(len(leftover), self.opening_weight**0.5)]
        return Predictor.from_filters(both.T, every, both.T * weights)

    @property
    def covariance(self) -> np.ndarray:
        """The record's, between the channels."""
        basis = np.linalg.inv(self.to_white)
        return basis @ self.white_covariance @ basis.T

    @property
    def leftover_map(self) -> np.ndarray:
        """(leftover, coordinate): without noise, it gives series with white innovations."""
        count, n = len(self.leftover_root), len(self.to_white)
        return self.leftover_root.T @ np.eye(count, n, n - count)


class Inflation(NamedTuple):
    """Factors on variances, in a white basis whose first coordinates are the sources."""

    mixing: np.ndarray  # (source, coordinate)
    mean: np.ndarray  # (coordinate,)
    typical: float


class Departure(NamedTuple):
    """How far a record departs from one assumption."""

    leak: np.ndarray  # (source, source): see `pilot.refits`
    channels: list[int]  # those most concerned, if any are


@dataclass(frozen=True)
class Findings:
    """What the pilot learned about the data, for the verdicts and the summary."""

    notes: list[str] = field(default_factory=list)
    stride: int = 1
    inflation: Inflation | None = None
    evidence: dict[int, float] = field(default_factory=dict)  # of each source count tried
    near_gaussian: list[int] = field(default_factory=list)
    scatter: np.ndarray | None = None  # the mean leak of refits to halves of the record
    departures: dict[str, Departure] = field(default_factory=dict)  # by assumption
    reasons: list[str] = field(default_factory=list)  # for the automatic choices, as sentences

    def reordered(self, order: np.ndarray) -> Findings:
        """The same for the sources in that order."""
        pairs, inflation = np.ix_(order, order), self.inflation
        if inflation:
            every = np.r_[order, len(order) : len(inflation.mean)]
            inflation = Inflation(
                inflation.mixing[order][:, every], inflation.mean[every], inflation.typical
            )
        return replace(
            self,
            inflation=inflation,
            near_gaussian=np.flatnonzero(np.isin(order, self.near_gaussian)).tolist(),
            scatter=None if self.scatter is None else self.scatter[pairs],
            departures={k: x._replace(leak=x.leak[pairs]) for k, x in self.departures.items()},
        )


@dataclass(frozen=True)
class ModelSpec:
    rows: FittedRows
    pilot: Pilot
    prior: Prior
    hyper: Hyperparameters
    mixtures: MixtureConstants
    noise_groups: np.ndarray | None  # the number of each channel's noise sd; None without noise
    exact: ExactConstants | None  # None for the noisy model of independent rows
    findings: Findings
    restrictions: np.ndarray | None = None  # as bounds: see `model.restrictions`

    @property
    def average(self) -> str:
        """The name of the mean row at the covariates' own mean."""
        return "mean" if self.rows.regression is None else "average"

    @property
    def lags(self) -> int:
        return self.pilot.filters.shape[2]

    @property
    def noise_unit(self) -> np.ndarray:
        """The scale of each noise sd."""
        groups = self.noise_groups
        return np.zeros(0) if groups is None else group_scale(self.pilot.scale, groups)

    @property
    def pooling_floor(self) -> float:
        """The level, as a share of the channels' sds, below which noise sds are no longer drawn
        together. It is 0 if they are not pooled at all."""
        several = len(self.noise_unit) > 1 and self.hyper.noise_variance is None
        level = np.sqrt(np.mean((self.pilot.sigma / self.pilot.scale) ** 2))
        return 0.5 * float(level) * (several and self.hyper.pool_noise)

    @property
    def large(self) -> bool:
        return self.pilot.mixing.size > LARGE

    @cached_property
    def order(self) -> RowOrder:
        stretch = self.rows.block if self.exact is None else self.exact.row_stretch
        return RowOrder(stretch, self.rows.block, self.lags)


def group_scale(scale: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The least of `scale` in each noise group: noise cannot exceed the quietest channel's sd."""
    return np.array([scale[groups == group].min() for group in range(groups.max() + 1)])
