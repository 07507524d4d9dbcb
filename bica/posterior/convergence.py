"""Whether the chains agree and have drawn enough."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from bica.posterior.containers import az

# Beyond this many quantities the largest R-hat passes 1.01 by chance long after the draws suffice.
_MANY = 250
_MOST_DIVERGENT = 0.01


@dataclass(frozen=True)
class Convergence:
    """R-hat and bulk ESS of A and sigma, against their goals.

    Sources in a near-Gaussian subspace are left out: no number of draws would pin them down.
    """

    rhat: xr.Dataset
    ess: xr.Dataset
    judged: list[int]
    divergent_share: float

    def _judged(self, statistic: xr.Dataset) -> np.ndarray:
        return np.append(statistic["A"].to_numpy()[self.judged], statistic["sigma"])

    @property
    def many(self) -> bool:
        return self.ess["A"].size > _MANY

    @property
    def goals(self) -> tuple[float, int]:
        return (1.05, 100) if self.many else (1.01, 400)

    @property
    def worst_rhat(self) -> float:
        return float(self._judged(self.rhat).max())

    @property
    def least_ess(self) -> float:
        return float(self._judged(self.ess).min())

    @property
    def shortfall(self) -> float:
        """Roughly how many times more draws the goals need; at most 1 once they are met."""
        rhat, ess = self.goals
        return max((self.worst_rhat - 1) / (rhat - 1), ess / self.least_ess)

    @property
    def converged(self) -> bool:
        return self.shortfall <= 1 and self.divergent_share <= _MOST_DIVERGENT

    def stalled(self, draws: int, budget: int) -> bool:
        """Whether the chains lie in different modes, so that the budget would be spent in vain."""
        enough, hopeless = (budget / 4, 3) if self.many else (1000, 10)
        clear = draws >= enough or np.median(self._judged(self.rhat)) > 1.5
        return bool(clear and draws * self.shortfall > hopeless * budget)

    def source_converged(self) -> np.ndarray:
        rhat, ess = self.goals
        return ((self.rhat["A"] <= rhat) & (self.ess["A"] >= ess)).all("channel").to_numpy()


def first_round(entries: int) -> int:
    """The fewest draws in a chain with which that many entries of A often meet their goals."""
    return 150 if entries > _MANY else 400


def assess(posterior: xr.Dataset, diverging: np.ndarray, near_gaussian: list[int]) -> Convergence:
    draws = posterior[["A", "sigma"]]
    # ArviZ takes a range below 1e-15 for a constant, whatever the units, and calls it perfect.
    # A power of two rescales exactly. Other factors would break the tie about the median in the
    # folded R-hat by rounding, so that a loaded fit's R-hat could differ from the original's.
    spread = draws.std(("chain", "draw"))
    unit: Any = 2 ** np.rint(np.log2(spread.where(spread > 0)))
    draws = (draws / unit).fillna(0)
    count = draws.sizes["draw"]
    if count < 8:
        rhat, ess = xr.full_like(spread, np.inf), xr.ones_like(spread)
    else:
        # A single chain is judged by its quarters.
        halves = [draws.isel(draw=slice(at, at + count // 2)) for at in (0, count // 2)]
        chains = draws if draws.sizes["chain"] > 1 else xr.concat(halves, "chain", join="override")
        with np.errstate(all="ignore"):
            rhat, ess = az.rhat(chains), az.ess(draws, method="bulk")
        stuck = (draws.max("draw") == draws.min("draw")).any("chain")
        rhat, ess = rhat.where(~stuck).fillna(np.inf), ess.where(~stuck).fillna(1)
    judged = [j for j in range(posterior.sizes["source"]) if j not in near_gaussian]
    return Convergence(rhat, ess, judged, float(np.mean(diverging)))
