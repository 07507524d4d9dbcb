"""A quick point estimate, which scales the priors, places the knots and starts the chains."""

from dataclasses import dataclass, replace

import numpy as np

from bica.blockica import fit_blocks
from bica.data.screened import Screened
from bica.densities.table import TabulatedDensity
from bica.mica import fit_mica
from bica.model.factors import Factors, fit_factors
from bica.model.gaps import gaussian_completion
from bica.model.noise import group_scale, is_unequal, noise_groups

_MOST_ROWS = 60_000
_ROWS_PER_SOURCE = 60
_MOST_RESTARTS = 12
_SAME_OPTIMUM = 0.98  # the least correlation between two estimates of one source

Rows = slice | np.ndarray


@dataclass(frozen=True)
class Pilot:
    """All in the data's units. `(x - centre) @ unmixing.T` has unit variance, noise included."""

    centre: np.ndarray
    scale: np.ndarray
    mixing: np.ndarray  # (source, channel)
    unmixing: np.ndarray  # (source, channel)
    sigma: np.ndarray  # of each channel

    def sources(self, values: np.ndarray) -> np.ndarray:
        return values @ self.unmixing.T - self.unmixing @ self.centre

    def white_basis(self, covariance: np.ndarray) -> np.ndarray:
        """The unmixing's transpose, completed to a square by columns that give white series
        uncorrelated with the sources. It and `covariance` are for channels divided by `scale`."""
        unmixing, root = (self.unmixing * self.scale).T, np.linalg.cholesky(covariance)
        rest = np.linalg.qr(root.T @ unmixing, mode="complete").Q[:, unmixing.shape[1] :]
        return np.hstack([unmixing, np.linalg.solve(root.T, rest)])

    def relabelled(self, order: np.ndarray, signs: np.ndarray) -> "Pilot":
        mixing, unmixing = (x[order] * signs[:, None] for x in (self.mixing, self.unmixing))
        return replace(self, mixing=mixing, unmixing=unmixing)


class PilotFitter:
    """Fits pilots to one table, which may have gaps."""

    def __init__(
        self, data: Screened, block: np.ndarray, noise: str, rng: np.random.Generator
    ) -> None:
        self.block, self.noise, self.rng = block, noise, rng
        values, self.referenced = data.values, data.referenced
        self._pilots: dict[int, Pilot] = {}
        self.missing = np.isnan(values).sum(axis=1)
        self.completed, self.centre, self.covariance = gaussian_completion(values)
        self.scale = np.sqrt(np.diag(self.covariance))
        self.correlation = self.covariance / np.outer(self.scale, self.scale)

    def noise_groups(self, sources: int) -> np.ndarray:
        return noise_groups(self.noise, self.scale, sources, self.referenced)

    def tested_groups(self, pilot: Pilot, rows: Rows) -> np.ndarray:
        """`noise_groups`, unless the choice is automatic and those rows speak against them."""
        m, n = pilot.unmixing.shape
        groups = self.noise_groups(m)
        if self.noise != "auto" or m < n:
            return groups
        sources = pilot.sources(self.completed[self.fullest(m, rows)])
        return np.arange(n) if is_unequal(sources, pilot.unmixing, groups) else groups

    def factors(self, sources: int) -> Factors:
        return fit_factors(self.covariance, sources, self.noise_groups(sources))

    def fullest(self, sources: int, rows: Rows) -> np.ndarray:
        """The positions of enough of those rows, first the ones with fewest gaps to fill."""
        missing = self.missing[rows]
        allowed = np.sort(missing)[min(_ROWS_PER_SOURCE * sources, len(missing) - 1)]
        chosen = np.flatnonzero(missing <= max(allowed, (len(self.scale) - sources) // 2))
        return np.arange(len(self.missing))[rows][chosen[:: -(-len(chosen) // _MOST_ROWS)]]

    def gains(self, pilot: Pilot, rows: Rows) -> np.ndarray:
        """Each pilot source's log-likelihood on those rows, over that of a steady Gaussian."""
        chosen = self.fullest(len(pilot.mixing), rows)
        return _gains(pilot.sources(self.completed[chosen]), self.block[chosen])

    def _separate(self, values: np.ndarray, block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """MICA's mixing and unmixing, unless a method that uses the blocks fits better."""
        m = values.shape[1]
        fits = [fit_mica(values, m, self.rng)]
        enough = np.bincount(block)[block] >= 5 * m
        names, labels = np.unique(block[enough], return_inverse=True)
        if len(names) < 2:
            return fits[0]
        fits += [fit_blocks(values[enough], labels, method=x) for x in ("covariance", "fisher")]

        def log_likelihood(fit: tuple[np.ndarray, np.ndarray]) -> float:
            sources = values @ fit[1].T
            volume = np.linalg.slogdet(fit[1] / sources.std(axis=0)[:, None]).logabsdet
            return _gains(sources, block).sum() + len(values) * volume

        mixing, unmixing = max(fits, key=log_likelihood)
        sd = (values @ unmixing.T).std(axis=0)
        return mixing * sd, unmixing / sd[:, None]

    def pilot(self, sources: int) -> Pilot:
        """The fit to all the rows, made once for each count."""
        if sources not in self._pilots:
            self._pilots[sources] = self._fit(sources, slice(None))
        return self._pilots[sources]

    def _fit(self, sources: int, rows: Rows) -> Pilot:
        chosen, centre, scale = self.fullest(sources, rows), self.centre, self.scale
        values, block = self.completed[chosen], self.block[chosen]
        if sources == len(scale):
            mixing, unmixing = self._separate(values, block)
            # The data only bound sigma here. Start where it blurs no source by more than a tenth.
            groups = self.noise_groups(sources)
            sigma = group_scale(scale, groups)[groups]
            sigma = 0.1 * sigma / np.linalg.norm(unmixing * sigma, axis=1).max()
            return Pilot(centre, scale, mixing.T, unmixing, sigma)
        loadings, noise, _ = self.factors(sources)
        weighted = loadings / noise
        to_factors = np.linalg.solve(weighted @ loadings.T, weighted)
        mixing, unmixing = self._separate((values - centre) @ to_factors.T, block)
        return Pilot(centre, scale, mixing.T @ loadings, unmixing @ to_factors, np.sqrt(noise))

    def repeatability(self, pilot: Pilot) -> np.ndarray:
        """Each source's least correlation with its match in more fits, from other starts and on
        nine tenths of the rows. Chains start near the pilot, so they alone would not reveal a
        second optimum. Where the first two fits show that there are some, more look for the rest.
        """
        m = len(pilot.mixing)
        least, chosen = np.ones(m), self.fullest(m, slice(None))
        for done in range(_MOST_RESTARTS if m > 2 else 0):
            if done >= 2 and least.min() > _SAME_OPTIMUM:
                break
            rows = np.sort(self.rng.permutation(chosen)[len(chosen) // 10 :])
            other = self._fit(m, rows).unmixing
            both = np.vstack([pilot.unmixing, other])
            covariance = both @ self.covariance @ both.T
            sd = np.sqrt(np.diag(covariance))
            least = np.minimum(least, np.abs(covariance / sd / sd[:, None])[:m, m:].max(axis=1))
        return least


def _gains(sources: np.ndarray, block: np.ndarray) -> np.ndarray:
    """How much better than one Gaussian each column is fitted, after AIC, by one mixture or by a
    scale and a density for each block."""

    def by_mixture(part: np.ndarray) -> np.ndarray:
        standard = np.ascontiguousarray(((part - part.mean(axis=0)) / part.std(axis=0)).T)
        costs = np.array([TabulatedDensity(source).cost for source in standard])
        return len(part) * (np.log(2 * np.pi * np.e) / 2 - costs)

    if not np.ptp(block):
        return by_mixture(sources)
    parts = [sources[block == at] for at in np.flatnonzero(np.bincount(block) >= 10)]
    scales = sum(len(x) * np.log(sources.std(axis=0) / x.std(axis=0)) - 1 for x in parts)
    return np.maximum(by_mixture(sources), scales + sum(by_mixture(x).clip(0) for x in parts))


def near_gaussian(gains: np.ndarray) -> list[int]:
    """The sources of a subspace that looks Gaussian, where any rotation fits as well.

    ICA finds the least Gaussian directions, so chance gains grow with the subspace's dimension.
    """
    sizes = np.arange(1, len(gains) + 1)
    size = sizes[np.sort(gains) < 3 + 1.5 * sizes].max(initial=0)
    return sorted(np.argsort(gains)[:size].tolist()) if size > 1 else []
