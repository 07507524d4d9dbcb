"""Moves the pilot within bounds on A, and says what they mean for the verdicts."""

from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment, minimize
from scipy.stats import norm, ortho_group

from bica.data.wording import listed
from bica.identify import matching_order
from bica.model.spec import Departure, Findings, Pilot
from bica.pilot.dependence import LEVEL

_STARTS = 12  # random rotations from which the search is repeated
_MOST_TURNED = 8  # sources. Among more, a random rotation is no use as a start
_CLEAR = 4.0  # standard errors, by which a loading must differ from zero for a zero to tell
_FIRM = 0.02  # the leak of refits that agree to 8 degrees


class BoundedPilot:
    """The nearest to a pilot, by a rough likelihood, whose mixing lies within the bounds.

    For a mixing G @ pilot.mixing, that likelihood asks for the same covariance, and loses the
    `gains` of the sources that G blends. What lies outside the bounds must be clipped off, and
    counts in standard errors of its channel given the others. So Gaussian sources turn freely.
    """

    def __init__(
        self, pilot: Pilot, bounds: np.ndarray, covariance: np.ndarray, gains: np.ndarray, rows: int
    ) -> None:
        self.free, self.bounds, self.covariance = pilot, bounds, covariance
        self.gains, self.rows = gains.clip(0.5), rows
        self.error = (rows * np.diag(np.linalg.inv(covariance))) ** -0.5
        G, m = self._search(), len(gains)
        self.order, signs = matching_order(G.T)
        self.free, G = pilot.relabelled(self.order, signs), G[:, self.order] * signs
        blended = self.free.blended(G, covariance)
        self.pilot = replace(
            blended,
            mixing=blended.mixing.clip(*bounds),
            searches=np.eye(m)[None],
            filters=self.free.filters[:1],
        )

    def _excess(self, A: np.ndarray) -> np.ndarray:
        return A - A.clip(*self.bounds)

    def _cost(self, flat: np.ndarray) -> tuple[float, np.ndarray]:
        G = flat.reshape(len(self.gains), -1)
        gram, z = G.T @ G, self._excess(G @ self.free.mixing) / self.error
        misfit, sizes, fourths = gram - np.eye(len(G)), np.diag(gram), (G**4).sum(axis=0)
        cost = self.rows / 4 * (misfit**2).sum() + 0.5 * (z**2).sum()
        slopes = self.rows * G @ misfit + (z / self.error) @ self.free.mixing.T
        slopes -= 4 * self.gains * (G**3 - G * fourths / sizes) / sizes**2
        return cost + self.gains @ (1 - fourths / sizes**2), slopes.ravel()

    def _placing_costs(self, rows: np.ndarray) -> np.ndarray:
        """(row, place). Of the places where a row meets the bounds, the best leaves it most room,
        so that a sign which only names a source does not fall on a loading near zero."""
        lower, upper = self.bounds
        room = (np.minimum(rows - lower, upper - rows) / self.free.scale).clip(0, 1)
        excess = self._excess(rows) / self.error
        return (0.5 * excess**2 - np.log(room + self.rows**-0.5)).sum(axis=2)

    def _search(self) -> np.ndarray:
        m = len(self.gains)
        costs = np.array(
            [self._placing_costs(sign * self.free.mixing[:, None]) for sign in (1, -1)]
        )
        places, order = linear_sum_assignment(costs.min(axis=0).T - 1e-9 * np.eye(m))
        starts = [np.eye(m)[order] * (1 - 2 * costs.argmin(axis=0)[order, places, None])]
        if 1 < m <= _MOST_TURNED:
            starts += [*ortho_group.rvs(m, _STARTS, random_state=0)]
        found = [minimize(self._cost, G.ravel(), method="L-BFGS-B", jac=True) for G in starts]
        # The first start keeps the pilot's own labels where the bounds leave a choice.
        return min(found, key=lambda x: x.fun - (x is found[0])).x.reshape(m, m)

    def judged(self, findings: Findings, channels: list[str]) -> Findings:
        """From the findings about the free pilot, in its first order, to those within bounds."""
        findings, m = findings.reordered(self.order), len(self.gains)
        scatter = np.zeros((m, m)) if findings.scatter is None else findings.scatter
        gaussian = np.isin(range(m), findings.near_gaussian)
        dependence = findings.departures["independence"]
        turning = scatter + dependence.leak + np.outer(gaussian, gaussian)
        departure, notes = self._rejection(np.maximum(turning, turning.T), channels)
        loose = ~self._pinned(gaussian | (turning.sum(axis=1) > _FIRM))
        stays = np.outer(loose, loose) | np.eye(m, dtype=bool)
        departures = {"independence": dependence._replace(leak=dependence.leak * stays)}
        return replace(
            findings,
            notes=findings.notes + notes,
            near_gaussian=np.flatnonzero(gaussian & loose).tolist(),
            scatter=scatter * stays,
            departures=findings.departures | departures | {"restrictions": departure},
        )

    def _rejection(self, leak: np.ndarray, channels: list[str]) -> tuple[Departure, list[str]]:
        """Tests each entry of the free pilot against its bounds, with the refits' errors."""
        A, bounded = self.free.mixing, np.isfinite(self.bounds).any(axis=0)
        error = np.sqrt((leak + 1 / self.rows) @ A**2 + self.error**2)
        limit = norm.isf(LEVEL / 2 / bounded.sum().clip(1))
        rejected = np.abs(self._excess(A)) > limit * error
        free, held = (
            x @ np.linalg.inv(np.linalg.cholesky(self.covariance)).T for x in (A, self.pilot.mixing)
        )
        lost = 1 - (free * held).sum(axis=1) ** 2 / (free**2).sum(axis=1) / (held**2).sum(axis=1)
        entries = [
            f"source {j} in '{channels[i]}' ({A[j, i]:.3g} without them, give or take "
            f"{error[j, i]:.2g})"
            for j, i in np.argwhere(rejected)
        ]
        where = np.flatnonzero(rejected.any(axis=0)).tolist()
        notes = [f"The data reject the restrictions on {listed(entries, '{}')}."] * bool(entries)
        return Departure(np.diag(lost * bool(entries)), where), notes

    def _pinned(self, weak: np.ndarray) -> np.ndarray:
        """Marks those of the weak sources that the zeros keep from turning into the others: the
        rank condition of Rubio-Ramirez, Waggoner and Zha (2010)."""
        zero, loose = np.equal(*self.bounds), weak.copy()
        loadings = self.pilot.mixing / self.pilot.scale * self.rows**0.5
        for j in np.tile(np.flatnonzero(weak), weak.sum()):
            others = loadings[loose & (np.arange(len(weak)) != j)][:, zero[j]]
            alone = not len(others) and (zero[j].any() or (loose != weak).any())
            if alone or (others.size and np.linalg.matrix_rank(others, _CLEAR) == len(others)):
                loose[j] = False
        return weak & ~loose
