"""Whether the chains agree and have drawn enough."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from bica.data.wording import counted
from bica.model.spec import ModelSpec
from bica.trust.diagnostics import rhat_and_ess
from bica.trust.verdicts import Verdicts, judge

_MOST_DIVERGENT = 0.01  # a share of the draws too small to move a 90% interval


@dataclass(frozen=True)
class Convergence:
    """R-hat and bulk ESS of A and sigma, against their goals.

    The rows of A that are judged are those of the identified sources. If there are none, they
    are all but the near-Gaussian ones, which no number of draws would pin down.
    """

    rhat: xr.Dataset
    ess: xr.Dataset
    verdicts: Verdicts
    divergent_share: float
    large: bool  # see `model.spec.LARGE`

    @property
    def verdict(self) -> np.ndarray:
        return self.verdicts.sources["verdict"].to_numpy()

    @property
    def identified(self) -> np.ndarray:
        return self.verdict == "identified"

    @property
    def informative(self) -> bool:
        """Whether some source is identified, or some group that is not all of them."""
        sizes = self.verdicts.groups.query("identified")["sources"].map(len)
        return bool(self.identified.any() or (sizes < len(self.verdict)).any())

    @property
    def judged(self) -> np.ndarray:
        any_identified = self.identified.any()
        return self.identified if any_identified else self.verdict != "near-Gaussian"

    def _judged(self, statistic: xr.Dataset) -> np.ndarray:
        values = np.append(statistic["A"].to_numpy()[self.judged], statistic.get("sigma", []))
        return values if len(values) else statistic["A"].to_numpy()

    @property
    def goals(self) -> tuple[float, int]:
        return (1.05, 100) if self.large else (1.01, 400)

    @property
    def worst_rhat(self) -> float:
        return float(self._judged(self.rhat).max())

    @property
    def least_ess(self) -> float:
        return float(self._judged(self.ess).min())

    @cached_property
    def _shortfalls(self) -> xr.Dataset:
        """Roughly how many times more draws the goals need. It is at most 1 once they are met."""
        rhat, ess = self.goals
        return xr.ufuncs.maximum((self.rhat - 1) / (rhat - 1), ess / self.ess)

    def shortfalls(self, name: str) -> np.ndarray:
        """For each row of A, or each entry of sigma."""
        found = np.atleast_1d(self._shortfalls.get(name, []))
        return found.max(axis=1) if name == "A" else found

    @property
    def shortfall(self) -> float:
        return float(self._judged(self._shortfalls).max())

    @property
    def divergent(self) -> bool:
        return self.divergent_share > _MOST_DIVERGENT

    @property
    def converged(self) -> bool:
        return self.shortfall <= 1 and not self.divergent

    def figures(self, divergences: int) -> str:
        """Rounded away from their goals, so that a miss never reads as if it were met."""
        rhat, ess = np.ceil(1000 * self.worst_rhat) / 1000, np.floor(self.least_ess)
        return (
            f"worst R-hat {rhat:.3f} (goal {self.goals[0]}), least ESS {ess:.0f} "
            f"(goal {self.goals[1]}), {counted(range(divergences), 'divergence')}."
        )

    def reach(self, draws: int, budget: int) -> float:
        """The greatest shortfall that the rest of the budget might still make up. A greater one
        means that the chains lie in different modes, or all but stand still. Where nothing is
        identified, the rest of the budget could not bring convergence at all."""
        enough, hopeless = (budget / 4, 3) if self.large else (1000, 10)
        settled = draws >= enough or "unstable" not in self.verdict  # no other rests on the draws
        if draws >= budget or (settled and not self.informative):
            return 1.0
        clear = draws >= enough or np.median(self._judged(self.rhat)) > 1.5
        return hopeless * budget / draws if clear else np.inf

    def within(self, reach: float) -> tuple[float, list[int]]:
        """The shortfall once the identified sources beyond that reach are given up, and those
        sources. None is given up if that would leave none."""
        by_source = self.shortfalls("A")
        hopeful = self.identified & (by_source <= reach)
        if not hopeful.any():
            return self.shortfall, []
        shortfall = np.append(by_source[hopeful], self.shortfalls("sigma")).max()
        return float(shortfall), np.flatnonzero(self.identified & ~hopeful).tolist()

    def table(self, variance_share: np.ndarray) -> pd.DataFrame:
        """One row for each source; docs/results.md explains the columns."""
        # Draws that were turned at random look perfectly mixed, whatever the chains did.
        sampled = np.where(self.verdict == "near-Gaussian", np.nan, 1)
        columns = {
            "variance_share": variance_share,
            "r_hat": sampled * self.rhat["A"].max("channel").to_numpy(),
            "ess": sampled * self.ess["A"].min("channel").to_numpy(),
            "converged": sampled * self.shortfalls("A") <= 1,
        }
        return self.verdicts.sources.assign(**columns)


def assess(
    posterior: xr.Dataset, diverging: np.ndarray, spec: ModelSpec, unsettled: Sequence[int] = ()
) -> Convergence:
    rhat, ess = xr.Dataset(), xr.Dataset()
    for name in ("A", "sigma") if "sigma" in posterior else ("A",):
        entries = posterior[name].isel(chain=0, draw=0, drop=True)
        rhat[name], ess[name] = (entries.copy(data=x) for x in _mixing(posterior[name].to_numpy()))
    verdicts = judge(posterior, spec, unsettled)
    return Convergence(rhat, ess, verdicts, float(np.mean(diverging)), spec.large)


def _mixing(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each entry's R-hat and ESS. They are infinite and 1 where the draws cannot tell."""
    if draws.shape[1] < 8:
        return np.full(draws.shape[2:], np.inf), np.ones(draws.shape[2:])
    with np.errstate(all="ignore"):
        rhat, ess = rhat_and_ess(draws)
    stuck = (np.ptp(draws, axis=1) == 0).any(axis=0) | np.isnan(rhat + ess)
    # An entry that no chain moves, while they move others, is held by the prior.
    cases = [(np.ptp(draws, axis=(0, 1)) == 0) & ~stuck.all(), stuck]
    total = draws.shape[0] * draws.shape[1]
    return np.select(cases, [1, np.inf], rhat), np.select(cases, [total, 1], ess)
