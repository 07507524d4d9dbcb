"""Which sources the data identify, alone or as a group.

The principle is that every other defensible answer must agree with a source: the refits to halves
of the record, the posterior's own draws, and the refits that relax an assumption. Each is measured
as a leak (see `pilot.refits`), and a leak over the most that it may be is a strain.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

from bica.model.spec import REFIT_SHARE, ModelSpec
from bica.posterior.labels import channel_units, gains, unshrinking, without_bias
from bica.trust.assumptions import ASSUMPTIONS, SAME_SOURCE

_RECURS = 1 - SAME_SOURCE**2  # the most leak that a source may have and still recur
# Of a new record's leak over the refits' mean. There are four splits, and a source seldom has more
# than a few partners. docs/benchmarks.md checks it on EEG.
_NEW_LEAK = stats.f(4, 4, scale=REFIT_SHARE)
_MOST_SCATTER = _RECURS / _NEW_LEAK.ppf(7 / 8)  # that of a source which recurs 7 times in 8
_HARMLESS = 4.0  # degrees: a departure of this size leaves a correlation of 0.998
_MOST_DRAWS = 100  # of each chain


class Verdicts(NamedTuple):
    """docs/results.md explains the three tables."""

    sources: pd.DataFrame
    groups: pd.DataFrame
    assumptions: pd.DataFrame


class _Strains(NamedTuple):
    by_verdict: dict[str, np.ndarray]  # each (source, source)
    scatter: np.ndarray  # the leak of the refits or of the draws, whichever is more

    def outwards(self, group: np.ndarray) -> np.ndarray:
        """(cause, source, source): each source's strains towards what lies outside its group.
        The last cause is scatter: the group's mean, put on each source's chief partner."""
        outside = (group[:, None] != group) | np.eye(len(group), dtype=bool)
        chief = np.eye(len(group))[(self.scatter * outside).argmax(axis=1)]
        chief *= _group_leak(self.scatter, group)[:, None] / _MOST_SCATTER
        return np.array([*self.by_verdict.values(), chief]) * outside

    def groups(self, doubted: np.ndarray) -> np.ndarray:
        """Sources that cannot stand alone join those to which they are most strongly drawn."""
        group, others = np.arange(len(doubted)), 1 - np.eye(len(doubted))
        while (joining := self.outwards(group).max(axis=0) * doubted * others).max() > 1:
            first, second = np.unravel_index(joining.argmax(), joining.shape)
            group[group == group[second]] = group[first]
        return pd.factorize(group)[0]

    def group_table(self, group: np.ndarray) -> pd.DataFrame:
        members = pd.DataFrame(
            {
                "sources": range(len(group)),
                "identified": self.outwards(group).max(axis=(0, 2)) <= 1,
                "recurrence": _recurrence(_group_leak(self.scatter, group)),
            }
        )[np.bincount(group)[group] > 1].groupby(pd.Series(group, name="group"))
        return members.agg({"sources": list, "identified": "all", "recurrence": "min"})


def judge(posterior: xr.Dataset, spec: ModelSpec, unsettled: Sequence[int]) -> Verdicts:
    """`unsettled` lists the sources whose chains were given up on."""
    findings, (drawn, angle) = spec.findings, _posterior_leak(without_bias(posterior))
    m, refitted = len(angle), 0 * drawn if findings.scatter is None else findings.scatter
    scatter = np.where((drawn.sum(axis=1) > refitted.sum(axis=1))[:, None], drawn, refitted)
    interval = np.maximum(angle, stats.norm.ppf(0.95) * _degrees(refitted.sum(axis=1)))
    by_verdict, assumptions, shift = _departures(spec, interval)
    strains = _Strains(by_verdict, scatter)
    widened = _posterior_leak(posterior)[1] if "A_bias" in posterior else 0

    alone = strains.outwards(np.arange(m))
    failing = alone.max(axis=2) > 1
    causes, doubted = np.array([*by_verdict, "unstable"], object), failing.any(axis=0)
    verdict = np.where(doubted, causes[failing.argmax(axis=0)], "identified")
    verdict[np.isin(range(m), unsettled) & ~doubted] = "slow to converge"
    group = strains.groups(doubted)
    partners = ((group[:, None] == group) | (alone.max(axis=0) > 1)) & ~np.eye(m, dtype=bool)
    sources = {
        "verdict": verdict,
        "group": group,
        "confounded_with": [np.flatnonzero(row).tolist() for row in partners],
        "angle": np.maximum(angle + shift, widened).clip(max=90),
        "recurrence": _recurrence(scatter.sum(axis=1)),
    }
    table = pd.DataFrame(sources, pd.RangeIndex(m, name="source"))
    return Verdicts(table, strains.group_table(group), assumptions)


def _departures(
    spec: ModelSpec, interval: np.ndarray
) -> tuple[dict[str, np.ndarray], pd.DataFrame, np.ndarray]:
    """The strains by verdict, the table of assumptions, and the most degrees that any departure
    moves each source. `interval` is each source's own error, in degrees."""
    findings, m = spec.findings, len(interval)
    gaussian = np.isin(range(m), findings.near_gaussian)
    strains = {"near-Gaussian": 1e6 * np.outer(gaussian, gaussian) * (1 - np.eye(m))}
    rows, shift = {}, np.zeros(m)
    for name in filter(findings.departures.__contains__, ASSUMPTIONS):
        leak, channels = findings.departures[name]
        assumption, size = ASSUMPTIONS[name], _degrees(leak.max(axis=1))
        least = max(assumption.tolerated if spec.lags else 0, _HARMLESS)
        # A departure can scatter the refits itself, so their scatter excuses only so much.
        allowed = np.minimum(interval, _degrees(_MOST_SCATTER)).clip(least)
        strain = leak / np.sin(np.radians(allowed))[:, None] ** 2
        moved = np.flatnonzero((strain.max(axis=1) > 1) & ~gaussian).tolist()
        named = [spec.rows.channels[at] for at in channels] * bool(moved)
        strains[assumption.verdict], shift = strain, np.maximum(shift, size)
        rows[name] = size.max(), bool(moved), moved, named
    index, columns = (
        pd.Index([*rows], name="assumption"),
        ["degrees", "matters", "sources", "channels"],
    )
    return strains, pd.DataFrame(rows.values(), index, columns).astype({"matters": bool}), shift


def _posterior_leak(posterior: xr.Dataset) -> tuple[np.ndarray, np.ndarray]:
    """The draws' mean leak, and the angle within which 90% of them lie. A source may turn towards
    the others, or they towards it, and the greater counts."""
    A = posterior["A"].to_numpy()[:, :: -(-posterior.sizes["draw"] // _MOST_DRAWS)]
    noise, m = channel_units(posterior), A.shape[2]
    squares = gains(A, unshrinking(A, noise, np.ones(m, bool)) @ A.mean(axis=(0, 1)), noise) ** 2
    leaks = np.array([x / x.sum(axis=-1, keepdims=True) for x in (squares, squares.mT)])
    leaks *= 1 - np.eye(m)
    angle = np.quantile(_degrees(leaks.sum(axis=-1).max(axis=0)), 0.9, axis=(0, 1))
    means = leaks.mean(axis=(1, 2))
    return means[means.sum(axis=-1).argmax(axis=0), range(m)], angle


def _group_leak(leak: np.ndarray, group: np.ndarray) -> np.ndarray:
    """For each source, the mean over its group of the leak from outside that group."""
    outside = (leak * (group[:, None] != group)).sum(axis=1) + np.diag(leak)
    return np.bincount(group, outside)[group] / np.bincount(group)[group]


def _degrees(leak: np.ndarray) -> np.ndarray:
    return np.degrees(np.arcsin(np.sqrt(leak.clip(0, 1))))


def _recurrence(leak: np.ndarray) -> np.ndarray:
    return _NEW_LEAK.cdf(_RECURS / leak.clip(1e-12))
