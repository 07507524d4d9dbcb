"""The fixed parts of the model with memory, or without noise, and draws of its series."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

import numpy as np
from scipy.signal import lfilter, lfiltic

from bica.autoregression import rows_in, spans_of, stretches
from bica.gaps.across_rows import Predictor


class RowOrder:
    """Which rows have `lags` rows before them in their stretch. The others are opening rows."""

    def __init__(self, stretch: np.ndarray, block: np.ndarray, lags: int) -> None:
        self.block, self.lags = block, lags
        self.runs = stretches(np.arange(len(stretch)), stretch)
        spans = spans_of(self.runs, lags)
        self.spans = spans[np.argsort(block[self.runs[:, 0]], kind="stable")]
        self.later = rows_in(self.spans)  # in order of block
        self.opening = np.setdiff1d(np.arange(len(stretch)), self.later)

    def run_filter(self, values: np.ndarray, filters: np.ndarray) -> np.ndarray:
        """Series (rows, series), from their opening rows and their other rows' innovations."""
        series = values.copy()
        for column, taps in zip(series.T, np.c_[np.ones(len(filters)), -filters], strict=True):
            for start, stop in self.spans[self.spans[:, 0] < self.spans[:, 1]] if self.lags else ():
                past = lfiltic([1], taps, column[start - self.lags : start][::-1])
                column[start:stop] = lfilter([1], taps, column[start:stop], zi=past)[0]
        return series


@dataclass(frozen=True)
class ExactConstants:
    """What the pilot fixes. A saved fit holds each field in its constant data, by the same name.

    The white basis has the pilot's sources first, and then the leftover: what they leave of a row.
    """

    to_white: np.ndarray  # (coordinate, channel)
    white_covariance: np.ndarray  # of the record
    row_stretch: np.ndarray  # numbers the runs of consecutive rows
    raw_knots: np.ndarray
    raw_bandwidth: np.ndarray
    concentration: Any
    heights: np.ndarray  # their sum, weighted by theta, is zero at the pilot's stretch
    filter_sd: np.ndarray
    frame_sd: np.ndarray  # (tie, source)
    level_sd: np.ndarray  # (coordinate,)
    outside_sd: np.ndarray  # (source, leftover)
    leftover_filter: np.ndarray  # (lags,): without noise, one for all of the leftover
    leftover_root: np.ndarray  # whitens its innovations
    opening_weight: Any  # their variance over that of the leftover itself
    start_theta: np.ndarray  # (search, source, knot)
    start_scale: np.ndarray  # (search, source)
    start_log_scale: np.ndarray  # (block, source)

    DIMS: ClassVar[dict[str, tuple[str, ...]]] = {
        "row_stretch": ("row",),
        "frame_sd": ("tie", "source"),
        "filter_sd": ("source",),
        **dict.fromkeys(("raw_knots", "raw_bandwidth", "heights"), ("source", "knot")),
    }

    @classmethod
    def stored(cls, constants: Mapping[str, Any]) -> Self:
        return cls(**{item.name: np.asarray(constants[item.name]) for item in fields(cls)})

    def draw_leftover(self, order: RowOrder, rng: np.random.Generator) -> np.ndarray:
        count = len(self.leftover_root)
        values = rng.standard_normal((len(order.block), count)) @ np.linalg.inv(self.leftover_root)
        values[order.opening] /= self.opening_weight**0.5
        return order.run_filter(values, np.tile(self.leftover_filter, (count, 1)))

    def predictor(
        self, unmixing: np.ndarray, filters: np.ndarray, sd: np.ndarray, leftover: np.ndarray
    ) -> Predictor:
        """The model with Gaussian innovations, and no noise. `unmixing` (source, coordinate) gives
        sources whose innovations have unit variance, and `leftover` the leftover's likewise."""
        both = np.vstack([unmixing, leftover]) @ self.to_white
        every = np.vstack([filters, np.tile(self.leftover_filter, (len(leftover), 1))])
        taps = np.c_[np.ones(len(both)), -every].T[:, None, :] * both.T
        weights = np.r_[1 / sd, np.full(len(leftover), self.opening_weight**0.5)]
        return Predictor(taps, both.T * weights)

    @property
    def leftover_map(self) -> np.ndarray:
        """(leftover, coordinate): without noise, it gives series with white innovations."""
        count, n = len(self.leftover_root), len(self.to_white)
        return self.leftover_root.T @ np.eye(count, n, n - count)


def draw_mixture(
    block: np.ndarray, theta: np.ndarray, knots: np.ndarray, bandwidth: np.ndarray, rng: Any
) -> np.ndarray:
    """(rows, sources), from mixtures of shape (block, source, knot)."""
    m = theta.shape[1]
    levels = rng.random((len(block), m, 1))
    at = block[:, None], range(m), (theta.cumsum(axis=2)[block, :, :-1] < levels).sum(axis=2)
    return rng.normal(knots[at], bandwidth[at])


def draw_sources(
    order: RowOrder,
    theta: np.ndarray,
    knots: np.ndarray,
    bandwidth: np.ndarray,
    filters: np.ndarray,
    variance: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    values = draw_mixture(order.block, theta, knots, bandwidth, rng)
    values[order.opening] = rng.standard_normal((len(order.opening), len(variance))) * variance**0.5
    return order.run_filter(values, filters)
