"""Missing cells, as part of a chain's state."""

import numpy as np

from bica.model.gaps import Gaps
from bica.sampler.likelihood import Rows
from bica.sampler.tiles import Layout


class Imputer:
    """Metropolis on each row's missing cells, given u and the parameters.

    Proposals leave a Gaussian stand-in invariant: the one for Gaussian sources, at parameters
    fixed during warm-up. Only the sources' departure from that decides acceptance.
    """

    def __init__(self, gaps: Gaps, basis: np.ndarray, rows: Rows, layout: Layout) -> None:
        self.gaps, self.basis, self.rows = gaps, basis, rows
        self.inverse_basis = np.linalg.inv(basis)
        self.tile, self.within = layout.tile[gaps.rows], layout.within[gaps.rows]
        block = rows.blocks[self.tile]
        self.members = [np.flatnonzero(block == at) for at in range(len(rows.cross))]
        self.x = rows.tiles[self.tile, : len(basis), self.within] @ basis

    def fit(self, B: np.ndarray, offset: np.ndarray, psi: np.ndarray) -> None:
        self.offset, self.precision = offset, np.linalg.inv(B.T @ B + np.diag(psi))
        shift, covariance = self.gaps.conditional(self.x - offset, self.precision)
        self.centres, self.roots = (
            offset[self.gaps.channels] + shift,
            np.linalg.cholesky(covariance),
        )

    def propose(self, rng: np.random.Generator, afresh: bool = False) -> np.ndarray:
        noise = np.einsum("rij,rj->ri", self.roots, rng.standard_normal(self.centres.shape))
        # Half the rows are proposed afresh. Short steps serve those that sit in a sharp mode.
        step = 1.0 if afresh else np.minimum(np.exp(rng.uniform(-3, 3, (len(noise), 1))), 1)
        current = self.gaps.gathered(self.x) - self.centres
        return self.gaps.filled(
            self.x, self.centres + np.sqrt(1 - step**2) * current + step * noise
        )

    def place(self, x: np.ndarray) -> None:
        """Put these values in the tiles, and bring the cross-products up to date."""
        tiles, cross = self.rows.tiles, self.rows.cross
        before = tiles[self.tile, : cross.shape[1], self.within].astype(float)
        after = before.copy()
        after[:, : len(self.basis)] = (x @ self.inverse_basis).astype(np.float32)
        tiles[self.tile, : cross.shape[1], self.within] = after
        for block, members in enumerate(self.members):
            new, old = after[members], before[members]
            cross[block] += new.T @ new - old.T @ old
        self.x = x

    def log_ratios(self, B: np.ndarray, offset: np.ndarray, psi: np.ndarray) -> np.ndarray:
        """Each row's log density over the stand-in's, just after the likelihood was evaluated.

        The factors of p(x) outside the expectation are N(x; offset + a B, B'(V - lambda)B + Psi).
        """
        rows, m = self.rows, len(B)
        guided = self.x - offset - rows.tiles[self.tile, -2 * m : -m, self.within] @ B
        plain = self.x - self.offset
        squares = -(plain @ self.precision) * plain
        for V, members in zip(rows.guide_variance, self.members, strict=True):
            precision = np.linalg.inv(B.T * (V - rows.moved) @ B + np.diag(psi))
            squares[members] += (guided[members] @ precision) * guided[members]
        return rows.log_weights[self.tile, self.within] - 0.5 * squares.sum(axis=1)
