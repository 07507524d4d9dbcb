"""Missing cells, as part of a chain's state."""

import numpy as np

from bica.model.gaps import Gaps
from bica.sampler.likelihood import Rows


class Imputer:
    """Metropolis on each row's missing cells, given u and the parameters.

    Proposals leave a Gaussian stand-in invariant: the one for Gaussian sources, at parameters
    fixed during warm-up. Only the sources' departure from that decides acceptance.
    """

    def __init__(self, gaps: Gaps, basis: np.ndarray, rows: Rows) -> None:
        self.gaps, self.basis, self.rows = gaps, basis, rows
        self.inverse_basis = np.linalg.inv(basis)
        self.tile, self.within = np.divmod(gaps.rows, rows.tiles.shape[2])
        self.x = rows.tiles[self.tile, : len(basis), self.within] @ basis

    def fit(self, B: np.ndarray, offset: np.ndarray, psi: np.ndarray) -> None:
        self.offset, self.precision = offset, np.linalg.inv(B.T @ B + np.diag(psi))
        shift, covariance = self.gaps.conditional(self.x - offset, self.precision)
        self.centres, self.roots = offset[self.gaps.channels] + shift, np.linalg.cholesky(covariance)

    def propose(self, rng: np.random.Generator, afresh: bool = False) -> np.ndarray:
        noise = np.einsum("rij,rj->ri", self.roots, rng.standard_normal(self.centres.shape))
        # Half the rows are proposed afresh. Short steps serve those that sit in a sharp mode.
        step = 1.0 if afresh else np.minimum(np.exp(rng.uniform(-3, 3, (len(noise), 1))), 1)
        current = self.gaps.gathered(self.x) - self.centres
        return self.gaps.filled(self.x, self.centres + np.sqrt(1 - step**2) * current + step * noise)

    def place(self, x: np.ndarray) -> None:
        """Put these values in the tiles, and bring the cross-products up to date."""
        tiles, cross = self.rows.tiles, self.rows.cross
        before = tiles[self.tile, : len(cross), self.within].astype(float)
        after = before.copy()
        after[:, : len(self.basis)] = (x @ self.inverse_basis).astype(np.float32)
        tiles[self.tile, : len(cross), self.within] = after
        cross += after.T @ after - before.T @ before
        self.x = x

    def log_ratios(self, B: np.ndarray, offset: np.ndarray, psi: np.ndarray) -> np.ndarray:
        """Each row's log density over the stand-in's, just after the likelihood was evaluated.

        The factors of p(x) outside the expectation are N(x; offset + a B, B'(V - lambda)B + Psi).
        """
        rows, m = self.rows, len(B)
        covariance = B.T * (rows.guide_variance - rows.moved) @ B + np.diag(psi)
        guided = self.x - offset - rows.tiles[self.tile, -2 * m : -m, self.within] @ B
        plain = self.x - self.offset
        squares = (guided @ np.linalg.inv(covariance)) * guided - (plain @ self.precision) * plain
        return rows.log_weights[self.tile, self.within] - 0.5 * squares.sum(axis=1)
