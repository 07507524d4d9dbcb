"""A group's results in words and tables."""

import textwrap
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from bica.arguments import check_probability
from bica.data.wording import counted, listed


@dataclass(frozen=True, repr=False)
class GroupSummary:
    """Print it, or take its tables. `mixing` has the population's maps with their intervals."""

    verdict: list[str]
    sources: pd.DataFrame
    recordings: pd.DataFrame
    presence: pd.DataFrame
    mixing: pd.DataFrame

    def __repr__(self) -> str:
        parts = ["\n".join(textwrap.fill(sentence, 100) for sentence in self.verdict)]
        if len(self.sources):
            parts.append(self.sources.round({"log_evidence": 0, "angle": 1}).round(2).to_string())
            parts.append(f"Chance of being present\n{self.presence.round(2).to_string()}")
        return "\n\n".join(parts)


def summarise_group(
    A: xr.DataArray,
    sources: pd.DataFrame,
    recordings: pd.DataFrame,
    presence: np.ndarray,
    prob: float,
) -> GroupSummary:
    check_probability("prob", prob)
    pooled = counted(recordings["shared"].dropna(), "recording")
    verdict = [f"The {pooled} share {counted(sources, 'source')}."]
    if not len(sources):
        verdict = [f"The {pooled} share no source beyond chance, so each was fitted by itself."]
    for name, some in sources.groupby("verdict", sort=False):
        named = f"source{'s' * (len(some) > 1)} {listed(some.index, '{}')}"
        verdict.append(f"{str(name).capitalize()}: {named}.")
    if len(slow := recordings.index[~recordings["converged"].fillna(True)]):
        verdict.append(f"The chains have not converged for {listed(slow)}.")
    verdict += [f"'{name}' failed: {why}" for name, why in recordings["failure"].dropna().items()]

    draws = np.concatenate(A.to_numpy()).reshape(A.sizes["chain"] * A.sizes["draw"], -1)
    lower, upper = np.quantile(draws, [(1 - prob) / 2, (1 + prob) / 2], axis=0)
    entries = pd.MultiIndex.from_product([A.indexes["source"], A.indexes["channel"]])
    mixing = pd.DataFrame({"mean": draws.mean(axis=0), "lower": lower, "upper": upper}, entries)
    chances = pd.DataFrame(presence, recordings.index, sources.index)
    return GroupSummary(verdict, sources, recordings, chances, mixing)
