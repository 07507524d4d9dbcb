"""A quick point estimate, which scales the priors, places the knots and starts the chains."""

import numpy as np
import pandas as pd

from bica import autoregression as ar
from bica.covariates import Regression
from bica.data.rank import spread_sample
from bica.data.screened import Screened
from bica.data.sensors import read_gauges, restored
from bica.gaps.across_rows import draw_completion
from bica.gaps.within_rows import gaussian_completion
from bica.identify import correlations
from bica.mica.fit import cost
from bica.model.spec import Pilot, group_scale
from bica.pilot.factors import Factors, fit_factors, noise_groups
from bica.pilot.separate import moment_gains, separate, source_gains

SEARCHES = 4  # one for each chain, by default
_MOST_ROWS = 60_000  # more would cost time, and the chains see every row anyway
_ROWS_PER_SOURCE = 60  # about the fewest from which a density can be learned
_SAME_OPTIMUM = 0.98  # the least correlation between two estimates of one source
# Log odds beyond which an optimum holds none of the posterior, even allowing for a search's slack.
_NEGLIGIBLE = 10.0

Rows = slice | np.ndarray


class PilotFitter:
    """Fits pilots to one table, which may have gaps. With `lags`, its `runs` of consecutive rows
    are series with memory. Where `noise` is "none", sources lie in the principal components."""

    def __init__(
        self,
        data: Screened,
        block: np.ndarray,
        noise: str,
        rng: np.random.Generator,
        covariates: pd.DataFrame | None = None,
    ) -> None:
        """`covariates` are for all the user's rows. The pilot is fitted to what they leave."""
        self.block, self.noise, self.rng = block, noise, rng
        self.gauges = read_gauges(data.values)
        self.values = self.restored = restored(data.values, self.gauges)
        self.regression, self.covariates = None, None
        if covariates is not None:
            given = covariates.iloc[data.rows]
            self.regression = found = Regression.fit(given, self.restored, data.kept_names)
            self.covariates = given.to_numpy()
            self.values = self.restored - found.design(self.covariates) @ found.effects
        self.data, self.referenced = data, data.referenced
        self.runs = ar.stretches(data.rows, data.epochs, block)
        self.missing = np.isnan(self.values).sum(axis=1)
        self.completed, self.centre, self.covariance = gaussian_completion(self.values)
        self.expansion = data.expansion
        self.scale = np.sqrt(np.diag(self.covariance))
        self.correlation = self.covariance / np.outer(self.scale, self.scale)
        self.lags = 0
        self.observed = 1 - np.isnan(self.values).mean(axis=0)  # each channel's share of rows
        self.spanning = np.ones(len(self.scale), bool)  # the channels that sources are made from
        self._pilots: dict[tuple[int, int, bool], Pilot] = {}

    def draw_gaps(self) -> None:
        """Fill the gaps with values that vary as the record's do, in place of expected ones."""
        if self.missing.any():
            self.completed = draw_completion(self.values, self.runs, self.rng)
            self.centre, self.missing = self.completed.mean(axis=0), 0 * self.missing
            self.covariance = np.atleast_2d(np.cov(self.completed.T, bias=True))
            self._pilots.clear()

    def noise_groups(self, sources: int) -> np.ndarray:
        return noise_groups(self.noise, len(self.scale), sources, self.referenced)

    def factors(self, sources: int) -> Factors:
        return fit_factors(self.covariance, sources, self.noise_groups(sources))

    def fullest(self, sources: int, rows: Rows) -> np.ndarray:
        """The positions of enough of those rows, first the ones with fewest gaps to fill."""
        missing = self.missing[rows]
        allowed = np.sort(missing)[min(_ROWS_PER_SOURCE * sources, len(missing) - 1)]
        chosen = np.flatnonzero(missing <= max(allowed, (len(self.scale) - sources) // 2))
        return np.arange(len(self.missing))[rows][spread_sample(chosen, _MOST_ROWS)]

    def gains(self, pilot: Pilot, rows: Rows) -> np.ndarray:
        """Each pilot source's log-likelihood on those rows, over that of steady Gaussian noise."""
        chosen = self.fullest(len(pilot.mixing), rows)
        if not self.lags:
            found = source_gains(pilot.sources(self.completed[chosen]), self.block[chosen])
            if not self.gauges.step.any():
                return found
            # The noise that hides a grid also hides shapes. Moments see shapes and no grid.
            dither = np.nan_to_num(self.restored - self.data.values) * (self.gauges.step > 0)
            sources = pilot.sources((self.completed - dither)[chosen])
            return np.maximum(found, moment_gains(sources))
        shapes, autocovariance = self.innovation_gains(pilot)
        memory = ar.lag_evidence(autocovariance, len(self.block)).max(axis=1)
        return (shapes + memory) * len(chosen) / len(self.block)

    def sources(self, pilot: Pilot) -> np.ndarray:
        """The pilot's, as (source, row)."""
        return pilot.unmixing @ (self.completed - pilot.centre).T

    def autocovariances(self, pilot: Pilot) -> np.ndarray:
        return ar.own_autocovariances(self.sources(pilot), self.runs, self.lags)

    def level_gains(self, pilot: Pilot) -> np.ndarray:
        """The gains of the sources' own values over Gaussian ones, for as many independent rows as
        the record is worth. The sum of the squared autocorrelations gives that number."""
        sources = self.sources(pilot)
        power = np.abs(np.fft.fft(sources)) ** 2
        worth = 2 * power.mean(axis=1) ** 2 / (power**2).mean(axis=1)
        return source_gains(sources.T, self.block) * worth.clip(max=1)

    def innovation_gains(self, pilot: Pilot) -> tuple[np.ndarray, np.ndarray]:
        """The gains of the sources' innovations over Gaussian ones, and their autocovariances."""
        sources, autocovariance = self.sources(pilot), self.autocovariances(pilot)
        spans = ar.spans_of(self.runs, self.lags)
        z = ar.innovations(sources, ar.yule_walker(autocovariance)[0], spans)
        return source_gains(z.T, self.block[ar.rows_in(spans)]), autocovariance

    def pilot(self, sources: int) -> Pilot:
        """The fit to all the rows, made once for each count."""
        key = sources, self.lags, self.noise == "none" or sources == len(self.scale)
        if key not in self._pilots:
            self._pilots[key] = self._fit(sources, slice(None))
        return self._pilots[key]

    def _fit(self, sources: int, rows: Rows, again: bool = False) -> Pilot:
        chosen = slice(None) if self.lags else self.fullest(sources, rows)
        values, block, scale = self.completed[chosen], self.block[chosen], self.scale
        how = self.lags, self.runs, self.rng, again
        if sources == len(scale) or self.noise == "none":
            spanning = values if self.spanning.all() else values[:, self.spanning]
            _, found, filters = separate(spanning, block, sources, *how)
            unmixing = np.zeros((sources, len(scale)))
            unmixing[:, self.spanning] = found
            mixing = np.linalg.solve(
                unmixing @ self.covariance @ unmixing.T, unmixing @ self.covariance
            ).T
            # The data only bound sigma here. Start where it blurs no source by more than a tenth.
            groups = self.noise_groups(sources)
            sigma = group_scale(scale, groups)[groups]
            mixing, sigma = mixing.T, 0.1 * sigma / np.linalg.norm(unmixing * sigma, axis=1).max()
        else:
            loadings, noise, _ = self.factors(sources)
            weighted = loadings / noise
            to_factors = np.linalg.solve(weighted @ loadings.T, weighted)
            factors = (values - self.centre) @ to_factors.T
            mixing, unmixing, filters = separate(factors, block, sources, *how)
            mixing, unmixing, sigma = mixing.T @ loadings, unmixing @ to_factors, np.sqrt(noise)
        return Pilot(
            self.centre, scale, mixing, unmixing, sigma, np.eye(sources)[None], filters[None]
        )

    def searched(self, sources: int) -> Pilot:
        """The pilot, with a search from a random start for each chain.

        Independent rows are searched on nine tenths of them. A chain does not start at an optimum
        that holds none of the posterior: it would stay there, and shift every source a little.
        """
        chosen, found = self.fullest(sources, slice(None)), [self.pilot(sources)]
        while len(found) < SEARCHES:
            rows = np.sort(self.rng.permutation(chosen)[len(chosen) // 10 :])
            found.append(self._fit(sources, rows, again=True))

        def same_as(pilot: Pilot) -> np.ndarray:
            both = [correlations(x.unmixing, pilot.unmixing, self.covariance) for x in found]
            return np.abs(both).max(axis=1).min(axis=1) > _SAME_OPTIMUM

        costs = np.zeros(SEARCHES)
        if not same_as(found[0]).all():
            costs = np.array([self._cost(search, chosen) for search in found])
        pilot = found[best := int(costs.argmin()) if self.lags else 0]
        plausible = same_as(pilot) | (costs < costs[best] + _NEGLIGIBLE)
        starts = [found[at] if plausible[at] else pilot for at in range(SEARCHES) if at != best]
        return pilot.joined(starts, self.covariance)

    def _cost(self, pilot: Pilot, rows: np.ndarray) -> float:
        """Minus the log-likelihood, for comparing pilots with one count of sources."""
        sources, spans = self.sources(pilot), ar.spans_of(self.runs, self.lags)
        if self.lags:
            return sources.shape[1] * cost(sources, pilot.filters[0], spans)
        volume = 0.5 * np.linalg.slogdet(np.atleast_2d(np.corrcoef(sources))).logabsdet
        return -self.gains(pilot, rows).sum() - len(rows) * volume
