"""The posterior of one population source, given the recordings that hold it.

Each member's map is divided by its size, and is then the population's map plus a deviation plus its
own error, both normal and at right angles to the population's map. Given the spread that is a
linear model, so the spread is integrated on a grid and the draws are independent.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from bica.group.channels import View
from bica.group.sketch import FOLDED

_SPREADS = np.geomspace(0.002, 2, 72)
_SPREAD_PRIOR = np.log(_SPREADS) - 0.5 * (_SPREADS / 0.5) ** 2  # half-normal, on that grid
_SIZE_SDS = np.geomspace(0.01, 3, 40)  # equally likely
_STEPS = 4  # of moving the map about which the model is linear
# Sources are pooled one at a time, but two that turn into each other share one error. Their priors
# would count the knowledge of it twice.
_SHARED_ERROR = 2


class Deviation(NamedTuple):
    """One member's map about the population's, along the principal axes of its error."""

    axes: np.ndarray  # (channel, axis)
    variances: np.ndarray
    values: np.ndarray
    size: float  # signed


class Terms(NamedTuple):
    """For each spread, the log density of a step x from the centre is
    constant + slope x - x precision x / 2."""

    precision: np.ndarray
    slope: np.ndarray
    constant: np.ndarray


class Steps(NamedTuple):
    """The posterior of that step for each spread, and the spreads' probabilities."""

    mean: np.ndarray
    covariance: np.ndarray
    weights: np.ndarray


def deviation(view: View, source: int, centre: np.ndarray) -> Deviation:
    seen, own = view.projector @ centre, view.maps[source]
    size = own @ seen / (seen @ seen)
    values, vectors = np.linalg.eigh(view.projector - np.outer(seen, seen) / (seen @ seen))
    across = vectors[:, values > 0.5]
    variances, turn = np.linalg.eigh(across.T @ view.covariance(source) @ across / size**2)
    axes = across @ turn
    return Deviation(axes, variances.clip(0), own @ axes / size, float(size))


class PooledSource:
    """`members` pairs each recording with the number of its source. `centre` is roughly the map."""

    def __init__(self, members: Sequence[tuple[View, int]], centre: np.ndarray) -> None:
        self.members, self.centre = members, centre
        unseen = sum(view.projector.diagonal() for view, _ in members) == 0
        # A channel that no member has is as large as any other. Nothing else is assumed.
        self._prior = np.diag(np.where(unseen, len(centre), 1.0))
        self.sphericity = 1.0
        self._steps: Steps
        for step in range(_STEPS):
            if step:
                moved = self.centre + self._steps.weights @ self._steps.mean
                self.centre = moved / np.linalg.norm(moved)
            self.deviations = [deviation(*member, self.centre) for member in members]
            self._total = Terms(self._prior, np.zeros(1), np.zeros(1))
            for found in self.deviations:
                self._total = Terms(*map(np.add, self._total, self._terms(found), strict=True))
            self._steps = self._solved(self._total)
        self.sphericity = self._sphericity()
        self._steps = self._solved(self._total)

    def _variances(self, found: Deviation, spread: np.ndarray = _SPREADS) -> np.ndarray:
        return found.variances + spread[..., None] ** 2 / len(self.centre)

    def _terms(self, found: Deviation) -> Terms:
        variances = self._variances(found)
        weighted = found.axes / variances[:, None]
        constant = -0.5 * (np.log(variances) + found.values**2 / variances).sum(axis=1)
        return Terms(weighted @ found.axes.T, weighted @ found.values, constant)

    def _solved(self, terms: Terms) -> Steps:
        # The size takes up whatever lies along the map, so the step has no part there.
        across = np.eye(len(self.centre)) - np.outer(self.centre, self.centre)
        precision = across @ terms.precision @ across + np.outer(self.centre, self.centre)
        covariance = across @ np.linalg.inv(precision) @ across
        mean = np.matvec(covariance, terms.slope)
        evidence = terms.constant + 0.5 * np.vecdot(mean, terms.slope)
        evidence -= 0.5 * np.linalg.slogdet(precision).logabsdet
        return Steps(mean, covariance, softmax(self.sphericity * evidence + _SPREAD_PRIOR))

    def _without(self, member: int | None) -> Steps:
        if member is None:
            return self._steps
        own = self._terms(self.deviations[member])
        return self._solved(Terms(*map(np.subtract, self._total, own, strict=True)))

    def _sphericity(self) -> float:
        """Huynh and Feldt's epsilon of the standardised deviations: the share of their directions
        that vary independently. Neighbouring sensors move together, which makes it small."""
        spread = np.array(self._steps.weights @ _SPREADS)
        z = np.array(
            [x.axes @ (x.values / self._variances(x, spread) ** 0.5) for x in self.deviations]
        )
        count, directions = len(z), np.mean([len(x.values) for x in self.deviations])
        if count < 3:  # too few to tell, so they may all move together
            return float(1 / directions)
        products = (z - z.mean(axis=0)) @ (z - z.mean(axis=0)).T
        seen = np.trace(products) ** 2 / (products**2).sum().clip(1e-300)
        estimate = (count * seen - 2) / max(count - 1 - seen, 1e-9)
        return float(np.clip(estimate, 1, directions) / directions)

    @cached_property
    def _jackknife(self) -> np.ndarray:
        """(member, channel): how far the map moves when each member is left out."""
        steps = map(self._without, range(len(self.members)))
        moves = np.array([x.weights @ x.mean for x in steps])
        return moves - moves.mean(axis=0)

    def draw(self, count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """The map, at a length of about 1, its log size and the spread."""
        mean, covariance, weights = self._steps
        at, members = rng.choice(len(weights), count, p=weights), len(self.members)
        normal = rng.standard_normal((count, len(self.centre)))
        errors = np.zeros_like(normal)
        for place in np.unique(at):
            values, vectors = np.linalg.eigh(covariance[place])
            errors[at == place] = normal[at == place] @ (
                vectors * values.clip(0) ** 0.5 @ vectors.T
            )
        if members > 1:
            # As far as the deviations are not spherical, the jackknife gives the error instead.
            robust = rng.standard_normal((count, members)) @ self._jackknife
            robust *= (members - 1) / np.sqrt(members * rng.chisquare(members - 1, (count, 1)))
            typical = np.tensordot(weights, covariance, 1)
            robust += rng.standard_normal(normal.shape) @ self._prior**0.5 @ typical
            errors = self.sphericity**0.5 * errors + (1 - self.sphericity) ** 0.5 * robust
        spread = _SPREADS[at] * (_SPREADS[1] / _SPREADS[0]) ** rng.uniform(-0.5, 0.5, count)
        maps = self.centre + mean[at] + errors
        return {"map": maps, "log_size": self._log_sizes(count, rng), "spread": spread}

    def _log_sizes(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Sizes vary by the deviations' part along the map, and by a further sd that is learned."""
        sizes, errors = [], []
        for (view, source), found in zip(self.members, self.deviations, strict=True):
            seen = view.projector @ self.centre
            errors.append(
                seen @ view.covariance(source, FOLDED) @ seen / (found.size * (seen @ seen)) ** 2
            )
            # The log of an sd whose square is unbiased is too low by about its own variance.
            sizes.append(np.log(abs(found.size)) + errors[-1] - view.log_gain)
        along = self._steps.weights @ _SPREADS**2 / len(self.centre)
        weights = 1 / (_SIZE_SDS[:, None] ** 2 + along + errors)
        total = weights.sum(axis=1)
        mean = weights @ sizes / total
        misfit = (weights * (sizes - mean[:, None]) ** 2 - np.log(weights)).sum(axis=1)
        at = rng.choice(len(total), count, p=softmax(-0.5 * (misfit + np.log(total))))
        return rng.normal(mean[at], total[at] ** -0.5)

    def prediction(self, found: Deviation, member: int | None) -> tuple[np.ndarray, np.ndarray]:
        """The mean and covariance of a recording's map, at a size of 1, from the other recordings.

        `found` is its own estimate. That only widens the prediction, if it lies far outside it.
        """
        means, covariances, weights = self._without(member)
        mean, n = weights @ means, len(self.centre)
        error = np.tensordot(weights, covariances, 1) + (means - mean).T * weights @ (means - mean)
        variance = weights @ _SPREADS**2 / n / self.sphericity
        covariance = _SHARED_ERROR * error + variance * np.eye(n)
        residual = found.values - mean @ found.axes
        expected = found.axes.T @ covariance @ found.axes + np.diag(found.variances)
        surprise = residual @ np.linalg.solve(expected, residual) / len(residual)
        return self.centre + mean, covariance * max(1, surprise / 2)
