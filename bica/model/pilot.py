"""A quick point estimate, which scales the priors, places the knots and starts the chains."""

from dataclasses import dataclass, replace

import numpy as np

from bica.densities import asinh_knots
from bica.mica import fit_mica
from bica.model.factors import fit_factors
from bica.model.settings import Hyperparameters

# Channels whose sds differ by this factor, with none between, are taken to be in other units.
_UNIT_GAP = 30
# The bandwidth in the densest stretch of knots, over their gap. Learned smoothing adds to it.
# It is narrow because a source is never sharper than it, and sigma would make up the difference.
import os
_LEAST_BANDWIDTH = float(os.environ.get("GAM", 0.3))


@dataclass(frozen=True)
class Pilot:
    """All in the data's units. `(x - centre) @ unmixing` has unit variance, noise included."""

    centre: np.ndarray
    scale: np.ndarray
    mixing: np.ndarray  # (source, channel)
    unmixing: np.ndarray  # (channel, source)
    sigma: np.ndarray  # of each channel

    def sources(self, values: np.ndarray) -> np.ndarray:
        return (values - self.centre) @ self.unmixing

    def relabelled(self, order: np.ndarray, signs: np.ndarray) -> "Pilot":
        return replace(
            self,
            mixing=self.mixing[order] * signs[:, None],
            unmixing=self.unmixing[:, order] * signs,
        )


def noise_groups(noise: str, scale: np.ndarray, sources: int) -> np.ndarray:
    """For each channel, the number of the noise sd that it uses."""
    if noise not in ("auto", "shared", "channel"):
        raise ValueError(f"noise must be 'auto', 'shared' or 'channel', not {noise!r}.")
    channels = len(scale)
    if noise == "channel" or (noise == "auto" and channels > max(sources, 2)):
        return np.arange(channels)
    if noise == "shared":
        return np.zeros(channels, dtype=int)
    order = np.argsort(scale)
    groups = np.empty(channels, dtype=int)
    groups[order] = np.cumsum([0, *(scale[order][1:] > _UNIT_GAP * scale[order][:-1])])
    return groups


def group_scale(scale: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The sd of each noise group's quietest channel, which its noise cannot exceed."""
    return np.array([scale[groups == group].min() for group in range(groups.max() + 1)])


def fit_pilot(
    values: np.ndarray, sources: int, groups: np.ndarray, rng: np.random.Generator
) -> Pilot:
    centre, scale = values.mean(axis=0), values.std(axis=0)
    if sources == len(scale):
        mixing, components = fit_mica(values, sources, rng)
        # The data only bound sigma here. Start where it blurs no source by more than a tenth.
        sigma = group_scale(scale, groups)[groups]
        sigma = 0.1 * sigma / np.linalg.norm(components * sigma, axis=1).max()
        return Pilot(centre, scale, mixing.T, components.T, sigma)
    loadings, noise, _ = fit_factors(np.cov(values.T, bias=True), sources, groups)
    weighted = loadings / noise
    to_factors = np.linalg.solve(weighted @ loadings.T, weighted).T
    mixing, components = fit_mica((values - centre) @ to_factors, sources, rng)
    return Pilot(centre, scale, mixing.T @ loadings, to_factors @ components.T, np.sqrt(noise))


def place_knots(sources: np.ndarray, hyper: Hyperparameters) -> tuple[np.ndarray, np.ndarray]:
    """Each source's knots and bandwidths: the user's, or else covering every row of the pilot."""
    rows, m = sources.shape
    if np.ndim(hyper.knots) == 0:
        default = np.clip(round(2 * rows ** (1 / 3)), 12, 28)
        count = int(default if hyper.knots is None else hyper.knots)  # type: ignore[arg-type]
        if count < 2:
            raise ValueError(f"A source needs at least 2 knots, not {count}.")
        # A source that is mostly quiet needs its knots crowded towards zero.
        spreads = np.clip(3 * np.median(np.abs(sources), axis=0), 0.02, 2)
        placed = [asinh_knots(s, count, c) for s, c in zip(sources.T, spreads, strict=True)]
        knots = np.array([place for place, _ in placed])
    else:
        knots = np.array(hyper.knots, dtype=float, ndmin=2)
        if len(knots) not in (1, m) or knots.shape[1] < 2 or not (np.diff(knots) > 0).all():
            raise ValueError(f"knots must be a rising row of 2 or more for each of {m} sources.")
        knots = np.broadcast_to(knots, (m, knots.shape[1])).copy()
    if hyper.bandwidth is not None:
        bandwidth = np.asarray(hyper.bandwidth, dtype=float)
        if not (bandwidth > 0).all():
            raise ValueError("bandwidth must be positive.")
        return knots, np.broadcast_to(bandwidth, knots.shape).copy()
    gaps = np.gradient(knots, axis=1)
    if not hyper.standardize:
        return knots, 2 * gaps / 3  # section 5.1.3
    least = gaps.min(axis=1, keepdims=True)
    return knots, np.sqrt((gaps**2 - least**2) / 4 + (_LEAST_BANDWIDTH * least) ** 2)
