"""The numbers on a card: the map, the spectrum and the activity of a source or of a group.

A group's are those of what its sources add up to in the channels, and so do not depend on how the
group is divided among them.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import signal, stats

from bica.autoregression import stretches
from bica.data.rank import spread_sample
from bica.data.tables import epoch_numbers
from bica.plots.panels import is_bayesian, literal
from bica.plots.series import channel_values, own_covariates

_DRAWS = 100  # they give an sd to 7%
_SEGMENT_SECONDS = 2  # for a resolution of half a hertz, which parts the rhythms of EEG
_SEGMENT_ROWS = 8, 512  # the least, and the most if the sampling rate is not known
_MOST_COEFFICIENTS = 20_000_000  # of the segments' Fourier transforms, for all sources
_OVERLAP_INFLATION = 1 + 2 / 36  # of a mean's variance: neighbouring Hann windows correlate at 1/6
_DAY = 86_400


class Profiles:
    """Those numbers for one fit, from the rows of X or from the fit's own."""

    def __init__(self, fit: Any, X: Any = None) -> None:
        self.fit, self._X = fit, X
        sd = np.sqrt(fit.channel_variance_)
        self._weights = np.divide(1, sd, out=np.zeros_like(sd), where=sd > 0) / len(sd) ** 0.5

    @cached_property
    def _draws(self) -> np.ndarray:
        """Of the mixing, (draw, source, channel). A point estimate is its one draw."""
        if not is_bayesian(self.fit):
            return self.fit.mixing_.T[None]
        A = self.fit.posterior_["A"].to_numpy()
        A = A.reshape(-1, *A.shape[2:])
        return self.fit.data_.expanded(A[spread_sample(np.arange(len(A)), _DRAWS)])

    def map(self, sources: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """A source's weight in each channel, or a group's amplitude there, and the sd of that.

        The sd is the posterior's, together with what the refits to halves of the record show of
        the other sources' maps entering this one.
        """
        mixing, draws = self.fit.mixing_, self._draws[:, sources]
        if len(sources) == 1:
            values, variance = mixing[:, sources[0]], draws[:, 0].var(axis=0)
        else:
            values = np.linalg.norm(mixing[:, sources], axis=1)
            variance = np.linalg.norm(draws, axis=1).var(axis=0)
        if is_bayesian(self.fit) and (leak := self.fit.spec_.findings.scatter) is not None:
            others = np.setdiff1d(range(len(leak)), sources)
            variance += mixing[:, others] ** 2 @ leak[np.ix_(others, sources)].mean(axis=1)
        return values, np.sqrt(variance)

    @cached_property
    def _table(self) -> tuple[np.ndarray, pd.Index]:
        """The sources, (row, source), with NaN where a row has no data, and the rows' labels."""
        fit, (values, index) = self.fit, channel_values(self.fit, self._X, slice(None))
        kept = fit.kept_channels_
        unmixed = (values[:, kept] - fit.mean_[kept]) @ fit.components_[:, kept].T
        gaps = np.isnan(values[:, kept])
        # The linear unmixing is quick, but knows nothing of missing cells or of covariates.
        if is_bayesian(fit):
            needed = (gaps.any(axis=1) | bool(fit.coefficients_.size)) & ~gaps.all(axis=1)
            if needed.any():
                found = fit.transform(values, covariates=own_covariates(fit, self._X))
                unmixed[needed] = np.asarray(found)[needed]
        return unmixed, index

    @property
    def index(self) -> pd.Index:
        return self._table[1]

    def activity(self, sources: Sequence[int]) -> np.ndarray:
        """A source's value in each row, or a group's root mean square over the scaled channels."""
        series = self._table[0][:, sources]
        if len(sources) == 1:
            return series[:, 0]
        root = np.linalg.qr(self.fit.mixing_[:, sources] * self._weights[:, None], mode="r")
        return np.linalg.norm(series @ root.T, axis=1)

    @cached_property
    def rate(self) -> tuple[float, str]:
        """The rows in a unit of time, and the name of the matching unit of frequency."""
        if self.fit.info_ is not None and self._X is None:
            return self.fit.info_["sfreq"], "Hz"
        times = self.index.get_level_values(-1)
        if times.dtype.kind not in "fiuMm" or (times.name is None and times.dtype.kind in "iu"):
            return 1, "cycles per row"
        is_dated = times.dtype.kind in "Mm"
        steps = np.diff((times - times[0]).total_seconds() if is_dated else times.astype(float))
        step = np.median(steps)
        # Months differ by a tenth, and a few steps may be gaps or the starts of epochs.
        if not step > 0 or np.isclose(steps, step, rtol=0.1, atol=0).mean() < 0.9:
            return 1, "cycles per row"
        step = steps[np.isclose(steps, step, rtol=0.1, atol=0)].mean()
        if self.fit.info_ is not None or (is_dated and step <= 1):
            return 1 / step, "Hz"
        if not is_dated:
            return 1 / step, f"cycles per unit of {literal(times.name or 'the index')}"
        unit, seconds = ("day", _DAY) if step <= _DAY else ("year", 365.25 * _DAY)
        return seconds / step, f"cycles per {unit}"

    @cached_property
    def _segments(self) -> np.ndarray:
        """(segment, row): half-overlapping runs of rows that span no gap and no two epochs."""
        series, index = self._table
        rows = np.flatnonzero(~np.isnan(series).any(axis=1))
        runs = [rows[start:stop] for start, stop in stretches(rows, epoch_numbers(index)[rows])]
        lengths = np.array([*map(len, runs)])
        least, most = _SEGMENT_ROWS
        if self.fit.info_ is not None:
            most = max(most // 4, round(_SEGMENT_SECONDS * self.rate[0]))
        typical = np.median(lengths.repeat(lengths)) if len(rows) else 0
        length = int(max(least, min(most, typical, len(rows) // 8)))
        starts = [run[: len(run) - length + 1 : length // 2] for run in runs if len(run) >= length]
        first = np.concatenate([np.zeros(0, int), *starts])
        affordable = max(16, _MOST_COEFFICIENTS // (length * series.shape[1]))
        return spread_sample(first, affordable)[:, None] + np.arange(length)

    @property
    def has_spectrum(self) -> bool:
        return len(self._segments) > 1

    @cached_property
    def _coefficients(self) -> np.ndarray:
        """(frequency, segment, source), scaled so that their squares are one-sided densities."""
        pieces, length = self._table[0][self._segments], self._segments.shape[1]
        window = signal.get_window("hann", length)[:, None]
        found = np.fft.rfft((pieces - pieces.mean(axis=1, keepdims=True)) * window, axis=1)
        scale = np.sqrt(2 / self.rate[0] / (window**2).sum())
        return scale * found[:, 1 : (length + 1) // 2].transpose(1, 0, 2)

    @cached_property
    def _cross_spectra(self) -> np.ndarray:
        found = self._coefficients
        return (found.conj().mT @ found).real.reshape(len(found), -1) / found.shape[1]

    @cached_property
    def _redrawn(self) -> np.ndarray:
        """(draw, source, source): from the estimated sources to those of each draw."""
        return np.linalg.pinv(self._draws @ self.fit.components_.T)

    def spectrum(self, sources: Sequence[int], prob: float) -> tuple[np.ndarray, np.ndarray]:
        """The frequencies, and Welch's estimate in decibels stacked on the ends of its band.

        The band allows for the scatter between segments and for the posterior of the unmixing.
        """
        if not self.has_spectrum:
            raise ValueError(
                f"A spectrum needs runs of at least {_SEGMENT_ROWS[0]} consecutive rows with data."
            )
        found, to_sources = self._coefficients[:, :, sources], self._redrawn[:, :, sources]
        if len(sources) > 1:
            found = found @ np.linalg.qr(self.fit.mixing_[:, sources] * self._weights[:, None]).R.T
            to_sources = (
                to_sources @ np.linalg.qr((self._draws[:, sources] * self._weights).mT).R.mT
            )
        powers = (np.abs(found) ** 2).sum(axis=2).clip(1e-300)
        mean, count = powers.mean(axis=1), powers.shape[1]
        variance = _OVERLAP_INFLATION * (powers / mean[:, None]).var(axis=1, ddof=1) / count
        drawn = (to_sources @ to_sources.mT).reshape(len(to_sources), -1) @ self._cross_spectra.T
        drawn = drawn.clip(1e-300)
        variance += np.log(drawn / drawn.sum(axis=1, keepdims=True)).var(axis=0)
        reach = stats.t.ppf((1 + prob) / 2, count - 1) * np.sqrt(variance)
        frequencies = np.arange(1, len(mean) + 1) * self.rate[0] / self._segments.shape[1]
        return frequencies, 10 / np.log(10) * (np.log(mean) + np.outer([0, -1, 1], reach))
